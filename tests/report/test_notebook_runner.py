"""A failed notebook raises, and nbval detects a wrong library."""

import shutil
import subprocess
import sys

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook

from seqrec_lib.report.notebook_runner import NotebookError, run_notebook
from seqrec_lib.runtime.paths import NOTEBOOKS, PROJECT

WRITE_RESULT = "_ = open(out + '/result.csv', 'w').write('1')"


@pytest.fixture
def run_cells(tmp_path):
    def run(*sources, tags=("parameters",), **parameters):
        cells = [new_code_cell("out = None", metadata={"tags": list(tags)}), *map(new_code_cell, sources)]
        kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
        notebook = new_notebook(
            cells=cells, metadata={"kernelspec": kernel, "seqrec": {"results": ["result.csv"]}}
        )
        nbformat.write(notebook, tmp_path / "09_toy.ipynb")
        run_notebook(tmp_path / "09_toy.ipynb", tmp_path, {"out": str(tmp_path), **parameters})
        return (tmp_path / "notebooks" / "09_toy.ipynb").read_text()

    return run


def test_run_notebook_strips_machine_specific_content(run_cells, tmp_path):
    text = run_cells(WRITE_RESULT, "import sys; print(out, file=sys.stderr); 6 * 7")
    notebook = nbformat.reads(text, 4)
    assert str(tmp_path) not in text and "papermill" not in text
    assert [cell.execution_count for cell in notebook.cells] == [1, 2, 3]
    assert notebook.cells[2].outputs[0].data["text/plain"] == "42"


@pytest.mark.parametrize(
    ("sources", "options", "message"),
    [
        ([WRITE_RESULT, "1 / 0"], {}, "ZeroDivisionError"),
        ([WRITE_RESULT, "import sys; sys.exit(0)", "1"], {}, "stopped before its end"),
        ([WRITE_RESULT, "import os; os._exit(1)"], {}, "kernel died"),
        (["1"], {}, "did not write"),
        ([WRITE_RESULT], {"profiel": "quick"}, "does not set profiel"),
        ([WRITE_RESULT], {"tags": ()}, "does not set out"),
    ],
)
def test_run_notebook_error_names_notebook_and_cause(run_cells, sources, options, message, tmp_path):
    (tmp_path / "result.csv").write_text("left by an earlier run")
    with pytest.raises(NotebookError, match=f"(?s)09_toy.ipynb.*{message}"):
        run_cells(*sources, **options)
    assert not (tmp_path / "notebooks").exists()


def test_nbval_fails_on_broken_loss(tmp_path):
    """Run the toys of notebook 04 on a copy of the library: unchanged, then with a sign flipped in BPR."""
    shutil.copytree(PROJECT / "seqrec_lib", tmp_path / "seqrec_lib")
    notebook = nbformat.read(NOTEBOOKS / "04_gru4rec_losses.ipynb", 4)
    toys = [cell for cell in notebook.cells if "nbval-check-output" in cell.metadata.get("tags", [])]
    notebook.cells = notebook.cells[:3] + toys  # after the title, the parameters and the imports
    nbformat.write(notebook, tmp_path / "toy.ipynb")

    def run_nbval():
        command = [sys.executable, "-m", "pytest", "--nbval-lax", "--nbval-current-env", "toy.ipynb"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert run_nbval().returncode == 0
    losses = tmp_path / "seqrec_lib" / "models" / "neural" / "losses.py"
    losses.write_text(
        losses.read_text().replace(
            "mean(-logsigmoid(positive[:, None] - negative)",
            "mean(-logsigmoid(negative - positive[:, None])",
        )
    )
    broken = run_nbval()
    assert broken.returncode == 1 and "Cell outputs differ" in broken.stdout
