"""Runs a notebook with papermill, and detects the failures that papermill ignores."""

import logging
import os
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import nbformat
import papermill
from nbclient.exceptions import DeadKernelError
from traitlets.config import Config

from seqrec_lib.runtime.atomic_write import write_atomically
from seqrec_lib.runtime.progress import MODE_VARIABLE, get_progress_mode

# These are reported by their message alone, without the cell's source.
USER_ERROR_NAMES = (
    "ChildProcessError",
    "FileNotFoundError",
    "OSError",
    "PermissionError",
    "InsufficientDataError",
)
WIDGET_MIME_TYPE = "application/vnd.jupyter.widget-view+json"


class NotebookError(ValueError):
    """A notebook failed. The message names the notebook and the cause."""


def read_metadata(path: Path) -> dict[str, Any]:
    """Return a notebook's `seqrec` metadata. Its `results` key lists the files that it must write."""
    return nbformat.read(path, 4).metadata.get("seqrec", {})


def run_notebook(
    source: Path, output_directory: Path, parameters: dict[str, Any], origin: dict[str, str] | None = None
) -> None:
    """Execute `source`, check that it wrote its declared results, and save it with `origin` as metadata."""
    if unknown := set(parameters) - set(papermill.inspect_notebook(source)):
        raise NotebookError(
            f"{source.name}: its `parameters` cell does not set {', '.join(sorted(unknown))}."
        )
    results = [output_directory / name for name in read_metadata(source).get("results", [])]
    previous_mtimes = {path: path.stat().st_mtime_ns for path in results if path.exists()}
    start_time = time.monotonic()
    print(f"{source.name} ...", file=sys.stderr, flush=True)
    environment = {MODE_VARIABLE: get_progress_mode()}  # the kernel's stderr is copied to ours
    logging.getLogger("asyncio").setLevel(logging.CRITICAL)  # else Ctrl-C prints the running cell's traceback
    with TemporaryDirectory() as temporary_directory, patch.dict(os.environ, environment):
        try:
            executed = papermill.execute_notebook(
                source,
                Path(temporary_directory, source.name),
                parameters,
                kernel_name="python3",
                progress_bar=False,
                stderr_file=sys.stderr,
                extra_arguments=["--log-level=CRITICAL"],  # the same for the kernel's logger
                config=Config(KernelManager={"transport_encryption": "auto"}),
            )
        except papermill.PapermillExecutionError as error:
            if error.ename in USER_ERROR_NAMES:
                raise NotebookError(f"{source.name}: {error.evalue}") from None
            raise NotebookError(
                f"{source.name} failed in this cell:\n\n{error.source}\n\n{error.ename}: {error.evalue}"
            ) from None
        except DeadKernelError:
            raise NotebookError(f"{source.name}: its kernel died, possibly out of memory.") from None
    code_cells = [cell for cell in executed.cells if cell.cell_type == "code"]
    has_error = any(output.output_type == "error" for cell in code_cells for output in cell.outputs)
    if has_error or any(cell.execution_count is None for cell in code_cells):
        raise NotebookError(f"{source.name} stopped before its end.")
    for path in [] if parameters.get("data") else results:  # a user's log may be too small for some
        if not path.exists() or path.stat().st_mtime_ns == previous_mtimes.get(path):
            raise NotebookError(f"{source.name} did not write {path}.")
    executed.metadata.setdefault("seqrec", {}).update(origin or {})
    write_atomically(
        output_directory / "notebooks" / source.name, nbformat.writes(_strip_notebook(executed)) + "\n"
    )
    print(f"{source.name} took {time.monotonic() - start_time:.0f} s", file=sys.stderr)


def _strip_notebook(notebook: nbformat.NotebookNode) -> nbformat.NotebookNode:
    """Remove machine- and run-specific content: injected parameters, timings, stderr and widgets."""
    notebook.metadata = {
        key: notebook.metadata[key] for key in ("kernelspec", "seqrec") if key in notebook.metadata
    }
    notebook.cells = [
        cell for cell in notebook.cells if "injected-parameters" not in cell.metadata.get("tags", [])
    ]
    for cell in notebook.cells:
        cell.metadata = {"tags": cell.metadata.tags} if cell.metadata.get("tags") else {}
    for count, cell in enumerate((cell for cell in notebook.cells if cell.cell_type == "code"), 1):
        cell.outputs = [
            output
            for output in cell.outputs
            if output.get("name") != "stderr" and WIDGET_MIME_TYPE not in output.get("data", {})
        ]
        for node in (cell, *cell.outputs):
            if "execution_count" in node:
                node.execution_count = count
    return notebook
