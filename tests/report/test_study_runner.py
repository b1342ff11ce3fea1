import time
from functools import partial

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook

from seqrec_lib.report import study_runner
from seqrec_lib.runtime.atomic_write import write_atomically


@pytest.fixture
def run_stub_study(tmp_path, monkeypatch):
    """Return a function that runs a study of stub notebooks and lists the directories in out/."""

    def run_stub(source, directory, parameters, origin):
        notebook = new_notebook(cells=[new_code_cell("# Title")], metadata={"seqrec": origin})
        write_atomically(directory / "notebooks" / source.name, nbformat.writes(notebook))

    def run(path, only):
        study_runner.run_study("quick", None, only, {"data": [str(path)]})
        return sorted((tmp_path / "out").iterdir())

    monkeypatch.setattr(study_runner, "run_notebook", run_stub)
    monkeypatch.setattr(study_runner, "get_working_directory", lambda: tmp_path)
    return run


@pytest.mark.parametrize("change", ["data", "code"])
def test_run_study_never_mixes_results_of_different_origins(change, run_stub_study, file, monkeypatch):
    (directory,) = run_stub_study(file, ["01"])
    write_atomically(table := directory / "data" / "results" / "splits.csv", "old")
    assert run_stub_study(file, ["02"]) == [directory] and table.exists()
    if change == "data":
        file.write_text(file.read_text() + "0,1,5,3.0\n")
    else:
        monkeypatch.setattr(study_runner, "compute_source_digest", lambda excluded: "newer")
    with pytest.raises(ValueError, match="other data or other code"):
        run_stub_study(file, ["02"])
    assert run_stub_study(file, ["01", "02"]) == [directory] and not table.exists()


def test_run_study_gives_two_files_of_one_name_two_directories(run_stub_study, file, tmp_path):
    write_atomically(other := tmp_path / "other" / file.name, file.read_text() + "0,1,5,3.0\n")
    run_stub_study(file, ["01"])
    first, second = run_stub_study(other, ["01"])
    assert first.name == "study-of-ratings.csv" and run_stub_study(other, ["02"]) == [first, second]


def test_run_notebooks_in_parallel_starts_results_after_earlier_notebooks(tmp_path):
    def write_listing(name):
        time.sleep(0.5 if name == "01" else 0)
        write_atomically(tmp_path / name, " ".join(path.name for path in tmp_path.iterdir()))

    names = ["01", "06", "07", "08"]
    study_runner._run_notebooks({name: partial(write_listing, name) for name in names}, jobs=2)
    assert sorted(path.name for path in tmp_path.iterdir()) == names
    assert {"01", "06"} <= set((tmp_path / "07").read_text().split())
