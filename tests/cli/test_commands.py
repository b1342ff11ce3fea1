import json
import os
import re
import subprocess
import sys
from functools import partial

import pandas as pd
import pytest
import torch

import seqrec_lib as sr
from seqrec_lib.runtime.paths import PROJECT


def test_evaluate_json_has_the_library_metrics(seqrec, file, ratings):
    models, settings = (
        ["--model", "popularity", "--model", "lfm"],
        ["--set", "factors=4", "--set", "epochs=2"],
    )
    code, stdout = seqrec("evaluate", file, *models, *settings, "--json")
    popularity, lfm = json.loads(stdout)
    assert code == 0
    assert popularity["model"] == "popularity" and "rmse" not in popularity
    assert lfm["fit_seconds"] > 0
    assert sr.evaluate(sr.LFM(factors=4, epochs=2), ratings).metrics.items() <= lfm.items()


def test_evaluate_table_names_the_data_and_the_protocol(seqrec, file):
    code, stdout = seqrec(
        "evaluate", file, "--model", "rules", "--protocol", "leave-one-out", "--ties", "file"
    )
    assert code == 0
    assert (
        "ratings.csv" in stdout and "leave-one-out, file ties: 200 targets" in stdout and "ndcg@10" in stdout
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--model", "svd"], "no model svd"),
        (["--model", "lfm", "--set", "factor=4"], "factors"),
        (["--model", "lfm", "--set", "factors=many"], "factors=many: Input should be a valid integer"),
        (["--model", "lfm", "--protocol", "loo"], "leave-one-out"),
        (["--model", "lfm", "--device", "cpu:x"], "device must be"),
        (["--model", "lfm", "--encoding", "utf-9"], "encoding must"),
        (["--model", "lfm", "--ties", "random"], "shuffle"),
    ],
)
def test_evaluate_reports_an_invalid_argument_on_one_line(seqrec, file, arguments, message):
    code, stdout = seqrec("evaluate", file, *arguments)
    assert message in code and "\n" not in code and not stdout


def test_study_rejects_the_project_directory_and_an_unknown_notebook(seqrec):
    assert "Choose another --out" in seqrec("study", "--out", PROJECT)[0]
    assert "no notebook 99" in seqrec("study", "--only", "99")[0]


def test_commands_module_imports_no_numerical_library():
    code = (
        "import sys, seqrec_lib.cli.commands; print(sorted({'torch', 'pandas', 'numpy'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_tune_prints_settings_that_evaluate_accepts(seqrec, file):
    code, stdout = seqrec("tune", file, "--model", "item-knn", "--minutes", 0.01, "--set", "shrink=20.0")
    flags = stdout.partition("Best settings:")[2].split()
    assert code == 0 and "Validation ndcg@10" in stdout and stdout.count("shrink") == 1
    assert seqrec("evaluate", file, "--model", "item-knn", *flags)[0] == 0


@pytest.fixture
def shop_arguments(tmp_path):
    """Return the arguments for a log with titles, in which every history is 007, =1+1, é."""
    (tmp_path / "shop.csv").write_text(
        "who;item\n" + "".join(f"{u};007\n{u};=1+1\n{u};é\n" for u in range(9))
    )
    (tmp_path / "titles.csv").write_text("item,title\n007,Bond\n=1+1,@SUM(A1)\n")
    return tmp_path / "shop.csv", "--user", "who", "--titles", tmp_path / "titles.csv"


def test_recommend_serves_a_fitted_model_for_arguments_and_files(seqrec, shop_arguments, tmp_path):
    model, histories = tmp_path / "model.safetensors", tmp_path / "histories.csv"
    assert seqrec("fit", *shop_arguments, "--model", "rules", "--set", "max_gap=1", "--out", model)[0] == 0
    assert seqrec("recommend", model, "007", "-k", 1)[1].split()[4:7] == ["1", "=1+1", "@SUM(A1)"]
    histories.write_text("user,item\n-1,007\n+x,=1+1\n")
    for name in ("lists.csv", "lists.parquet"):
        assert seqrec("recommend", model, "--histories", histories, "-k", 1, "--out", tmp_path / name)[0] == 0
    parquet_lists = pd.read_parquet(tmp_path / "lists.parquet")[["user", "item", "title"]]
    assert parquet_lists.to_numpy().tolist() == [["+x", "é", ""], ["-1", "=1+1", "@SUM(A1)"]]
    lines = (tmp_path / "lists.csv").read_text(encoding="utf-8-sig").splitlines()
    assert [line.rsplit(",", 2)[0] for line in lines[1:]] == ["'+x,1,é,", "-1,1,'=1+1,'@SUM(A1)"]


@pytest.mark.parametrize(
    "kind", ["input", "other log", "link to a log", "directory", "new directory", "fifo"]
)
def test_fit_and_recommend_never_replace_another_file_type(
    kind, seqrec, shop_arguments, tmp_path, monkeypatch
):
    model, path, original_bytes = tmp_path / "model", tmp_path / "output.csv", shop_arguments[0].read_bytes()
    seqrec("fit", *shop_arguments, "--model", "rules", "--out", model)
    create_by_kind = {
        "other log": partial(path.write_bytes, original_bytes),
        "link to a log": partial(path.symlink_to, shop_arguments[0]),
    }
    (create_by_kind | {"directory": path.mkdir, "fifo": partial(os.mkfifo, path)}).get(kind, list)()
    output = {"input": shop_arguments[0], "new directory": f"{path}/"}.get(kind, path)
    monkeypatch.delattr(sr.SequentialRules, "fit_head")  # the output is checked before training
    for command in (["fit", *shop_arguments, "--model", "rules"], ["recommend", model, "007"]):
        assert re.search(
            "exists and is not|directory or a special file", seqrec(*command, "--out", output)[0]
        )
    assert shop_arguments[0].read_bytes() == original_bytes and (
        not path.is_file() or path.read_bytes() == original_bytes
    )


def test_fit_replaces_a_model_through_a_symlink_and_keeps_its_permissions(seqrec, shop_arguments, tmp_path):
    model, link = tmp_path / "model", tmp_path / "link"
    seqrec("fit", *shop_arguments, "--model", "rules", "--out", model)
    model.chmod(0o600)
    link.symlink_to(model)
    assert seqrec("fit", *shop_arguments, "--model", "popularity", "--out", link)[0] == 0
    assert link.is_symlink() and sr.load_model(model).name == "popularity"
    assert model.stat().st_mode & 0o777 == 0o600


def test_version_option_prints_the_version(seqrec):
    assert re.fullmatch(r"seqrec \d+\.\d+\.\d+\n", seqrec("--version")[1])


def test_main_reports_only_allocation_failures_as_out_of_memory(seqrec, file, monkeypatch):
    def raise_illegal_access(*_):
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    monkeypatch.setattr(sr, "evaluate", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    assert "Out of memory" in seqrec("evaluate", file, "--model", "lfm")[0]
    monkeypatch.setattr(sr, "evaluate", raise_illegal_access)
    with pytest.raises(RuntimeError, match="illegal memory access"):
        seqrec("evaluate", file, "--model", "lfm")


def test_study_rejects_a_small_log_before_running_notebooks(seqrec, shop_arguments, tmp_path):
    assert "too small to study" in seqrec("study", "--data", *shop_arguments, "--out", tmp_path / "out")[0]
    assert not (tmp_path / "out").exists()
