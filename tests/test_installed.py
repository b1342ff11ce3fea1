"""The installed wheel contains the notebooks, and studies a user's log outside the checkout."""

import os
import re
import shutil
import subprocess
import sys

import pandas as pd
import pytest

from seqrec_lib.datasets.synthetic import simulate_clicks
from seqrec_lib.runtime.paths import PROJECT

MARKUP_TITLE = "<script>alert(1)</script> $x^$ =1+1"


def install_package(source, directory):
    """Install `source`. Return a function that runs its command, and its empty working directory."""
    site, cwd = directory / "site", directory / "cwd"
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, source], check=True
    )
    cwd.mkdir()
    for cached in (PROJECT / "seqrec_lib").rglob("*.nb[ic]"):  # Numba's cache, which is keyed by content
        (site / cached.parent.relative_to(PROJECT)).mkdir(exist_ok=True)
        shutil.copy(cached, site / cached.relative_to(PROJECT))

    def seqrec(*arguments):
        before = set(site.rglob("*"))
        env = os.environ | {"PYTHONPATH": str(site)}
        process = subprocess.run(
            [site / "bin" / "seqrec", *arguments], cwd=cwd, env=env, capture_output=True, text=True
        )
        assert process.returncode == 0, process.stderr
        # The installation may be read-only.
        assert all("__pycache__" in path.parts for path in set(site.rglob("*")) - before)
        return process

    return seqrec, cwd


@pytest.mark.slow
def test_wheel_studies_log_without_ratings(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, PROJECT], check=True
    )
    seqrec, cwd = install_package(*tmp_path.glob("*.whl"), tmp_path)
    clicks = simulate_clicks(sessions=700, shelves=3)
    clicks.to_csv(cwd / "<b>clicks.csv", sep=";", index=False)
    pd.DataFrame({"item": range(60), "title": [f"{MARKUP_TITLE} {n}" for n in range(60)]}).to_csv(
        cwd / "t.csv", index=False
    )
    process = seqrec(
        "study", "--data", "<b>clicks.csv", "--titles", "t.csv", "--jobs", "1"
    )  # one compilation
    assert "Order matters in this log" in process.stdout and "Use Popularity" not in process.stdout
    assert "semicolons" in process.stderr
    (output_directory,) = (cwd / "out").iterdir()
    page = (output_directory / "report.html").read_text()
    assert len(list(output_directory.glob("notebooks/*.ipynb"))) == page.count("<section") == 8
    assert "It has no ratings" in page and "protocol is <code>time</code>" in page and "<math" in page
    assert (
        "<script" not in page
        and "<b>clicks" not in page
        and "&lt;script&gt;alert(1)&lt;/script&gt; $x^$" in page
    )
    assert not re.findall(r'(?:src|href)="(?!#|data:)', page)


@pytest.mark.skipif(not (PROJECT / ".git").exists(), reason="Requires a git checkout.")
def test_git_install_redraws_committed_results_without_data(tmp_path):
    seqrec, cwd = install_package(f"git+{PROJECT.as_uri()}", tmp_path)
    seqrec("study", "--redraw")
    for name in ("table1.md", "claims.md"):
        committed = tmp_path / "site" / "seqrec_lib" / "study" / "data" / "results" / name
        assert (cwd / "out" / "redrawn" / "data" / "results" / name).read_text() == committed.read_text()
    assert not (tmp_path / "cache" / "runs").exists()
