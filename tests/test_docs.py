"""The docs' examples run, their tables are the committed ones, and their links resolve."""

import re
import shlex
import subprocess
import sys

import pandas as pd
import pytest

from seqrec_lib.datasets.synthetic import simulate_clicks
from seqrec_lib.runtime.paths import COMMITTED_RESULTS, PROJECT


@pytest.mark.parametrize("page", ["own-data.md", "library.md", "protocols.md"])
def test_docs_examples_run(page, seqrec, tmp_path, monkeypatch):
    """Slow commands get extra arguments that limit their run time."""
    monkeypatch.chdir(tmp_path)
    simulate_clicks(sessions=700, shelves=3).to_csv("clicks.csv", index=False)
    pd.DataFrame({"item": [12], "title": ["Twelve"]}).to_csv("items.csv", index=False)
    extra_arguments = {"study": ["--only", "01", "--out", "out"], "tune": ["--minutes", "0.01"]}
    examples, namespace = (
        re.findall(r"```(\w+)\n(.*?)```", (PROJECT / "docs" / page).read_text(), re.DOTALL),
        {},
    )
    assert examples
    for language, code in examples:
        if language == "python":
            exec(code, namespace)
        for _, command, *arguments in map(shlex.split, code.splitlines() * (language == "sh")):
            assert seqrec(command, *arguments, *extra_arguments.get(command, []))[0] == 0, arguments


@pytest.mark.parametrize(
    ("table", "page"),
    [("table1.md", "README.md"), ("leaderboard.md", "docs/accuracy.md")],
)
def test_docs_contain_committed_tables(table, page):
    assert (COMMITTED_RESULTS / table).read_text() in (PROJECT / page).read_text()


def test_readme_has_the_committed_verdicts():
    rows = (COMMITTED_RESULTS / "claims.md").read_text().splitlines()
    assert (
        "\n".join("|".join(row.split("|")[:4]) + "|" for row in rows) in (PROJECT / "README.md").read_text()
    )


def test_docs_links_resolve():
    for page in [PROJECT / "README.md", PROJECT / "data" / "README.md", *(PROJECT / "docs").glob("*.md")]:
        for target, heading in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name} links to {target}"
            if heading:
                titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
                assert heading in [title.lower().replace(" ", "-") for title in titles], (
                    f"{page.name}: {heading}"
                )


def test_own_model_page_runs_as_a_users_module(tmp_path):
    """Its definitions go into my_models.py, as the page says, and its examples into a script and a shell."""
    simulate_clicks(sessions=300, shelves=2).to_csv(tmp_path / "clicks.csv", index=False)
    blocks = re.findall(r"```\w+\n(.*?)```", (PROJECT / "docs" / "own-model.md").read_text(), re.DOTALL)
    encoder, loss, usage, commands, markov = blocks
    (tmp_path / "my_models.py").write_text("\n".join([encoder, loss, markov]))
    script = f"from my_models import *\n{usage}\nassert sr.evaluate(Markov(), log).metrics['ndcg@10'] > 0.3\n"
    for _, *arguments in map(shlex.split, commands.splitlines()):
        script += f"from seqrec_lib.cli.commands import app; app({arguments}, standalone_mode=False)\n"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "rank" in done.stdout, done.stderr
