"""Runs a whole study into one directory, in which results of different data or code never mix."""

import sys
from collections.abc import Callable, Mapping
from functools import partial
from itertools import chain, groupby
from pathlib import Path
from textwrap import indent
from typing import Any

from loky import cpu_count

from seqrec_lib.report.html_page import render_page
from seqrec_lib.report.notebook_runner import read_metadata, run_notebook
from seqrec_lib.report.profiles import get_profile
from seqrec_lib.report.user_log import describe_user_log, make_paths_absolute, read_user_log
from seqrec_lib.runtime.atomic_write import check_writable, write_atomically
from seqrec_lib.runtime.fingerprint import compute_digest, compute_source_digest
from seqrec_lib.runtime.paths import NOTEBOOKS, PROJECT, get_working_directory
from seqrec_lib.runtime.workers import Workers

RESULTS_NOTEBOOK = "07"
SERIAL_NOTEBOOKS = ("01", "08")  # they have no parallel runs, so workers would only cost their start-up
USER_LOG_RESULTS = ("data/results/advice.md", "data/results/choice.csv")  # no notebook declares these


def run_study(
    profile: str,
    output_directory: Path | None,
    only: list[str],
    data: dict[str, Any] | None = None,
    device: str = "auto",
    workers: int | str | None = None,
    redraw: bool = False,
) -> None:
    """Write the executed notebooks, `figures/`, `data/results/` and `report.html`.

    `data` holds the keywords of `open_log`, and `only` the numbers of the notebooks to run.
    """
    profile, only = ("paper", [RESULTS_NOTEBOOK]) if redraw else (profile, only)
    workers = workers or min(cpu_count(), get_profile(profile).max_jobs)  # loky respects affinity and cgroups
    sources = _select_notebooks(only)
    title, name, summary = f"the {profile} profile", "redrawn" if redraw else profile, ""
    origin = {"origin": compute_digest(profile, compute_source_digest(excluded=()))[:16]}
    if data:
        data = make_paths_absolute(data)
        log = read_user_log(data)
        print(log.report(), end="\n\n", file=sys.stderr)
        title, name = log.name, f"study-of-{log.name}"
        summary = f"{describe_user_log(log, profile)}\n\n{indent(log.report(), '    ')}"
        origin = {
            "origin": compute_digest(origin, log.digest)[:16],
            "source": compute_digest(data["data"])[:8],
        }
    directory = output_directory or _get_default_directory(name, origin.get("source"))
    if directory.resolve() == PROJECT.resolve() and (profile != "paper" or data):
        raise ValueError("The project's own results are those of the paper profile. Choose another --out.")
    check_writable(directory / "report.html")
    _remove_stale_results(directory, origin["origin"], {source.name for source in sources})
    # With short runs, starting each notebook's workers and its serial cells would dominate the time.
    is_small = get_profile(profile).has_short_runs and not data and len(sources) > 1
    notebook_jobs, workers = (workers, 1) if is_small and isinstance(workers, int) else (1, workers)
    parameters = {"profile": profile, "data": data, "out": str(directory.absolute()), "device": device}
    tasks = {}
    for source in sources:
        extra: dict[str, Any] = {"redraw": redraw} if source.name.startswith(RESULTS_NOTEBOOK) else {}
        extra["workers"] = 1 if source.name.startswith(SERIAL_NOTEBOOKS) else workers
        tasks[source.name] = partial(run_notebook, source, directory, parameters | extra, origin)
    _run_notebooks(tasks, notebook_jobs)
    _write_report(directory, title, summary, "advice.md" if data else "table1.md")


def _run_notebooks(tasks: Mapping[str, Callable[[], None]], jobs: int) -> None:
    """Run `jobs` notebooks at a time. The results notebook waits for the files of the earlier ones."""
    for _, stage in groupby(tasks, lambda name: name >= RESULTS_NOTEBOOK):
        names = sorted(stage, reverse=jobs > 1)  # later notebooks take longer, so they start first
        list(Workers(jobs).map_unordered({name: tasks[name] for name in names}))


def _select_notebooks(numbers: list[str]) -> list[Path]:
    notebooks = {path.name[:2]: path for path in _list_notebooks(NOTEBOOKS)}
    selected = {number.zfill(2) for number in numbers} or set(notebooks)
    if unknown := selected - set(notebooks):
        raise ValueError(
            f"There is no notebook {', '.join(sorted(unknown))}. Choose from {', '.join(notebooks)}."
        )
    return [notebooks[number] for number in sorted(selected)]


def _list_notebooks(directory: Path) -> list[Path]:
    paths = (directory / source.name for source in sorted(NOTEBOOKS.glob("[0-9][0-9]_*.ipynb")))
    return [path for path in paths if path.exists()]


def _read_saved_metadata(directory: Path) -> dict[Path, dict[str, Any]]:
    """Return the `seqrec` metadata of each notebook that a study has written to `directory`."""
    return {path: read_metadata(path) for path in _list_notebooks(directory / "notebooks")}


def _get_default_directory(name: str, source: str | None) -> Path:
    """Return out/`name`, with `source` as a suffix if that holds the study of another file."""
    directory = get_working_directory() / "out" / name
    is_taken = any(
        metadata.get("source", source) != source for metadata in _read_saved_metadata(directory).values()
    )
    return directory.with_name(f"{name}-{source}") if is_taken else directory


def _remove_stale_results(directory: Path, origin: str, rerun_names: set[str]) -> None:
    """Delete the results of another origin if their notebooks are about to run, and raise otherwise."""
    stale = {
        path: metadata
        for path, metadata in _read_saved_metadata(directory).items()
        if metadata.get("origin") != origin
    }
    if not {path.name for path in stale} <= rerun_names:
        raise ValueError(
            f"{directory} has results of another profile, other data or other code. Run every notebook, "
            "or choose another --out."
        )
    if stale and directory.resolve() != PROJECT.resolve():  # there, the notebooks are also the sources
        declared = [read_metadata(NOTEBOOKS / path.name).get("results", []) for path in stale]
        for name in chain(*declared, USER_LOG_RESULTS, ["report.html"]):
            (directory / name).unlink(missing_ok=True)
            if name.endswith(".png"):
                (directory / name).with_suffix(".pdf").unlink(missing_ok=True)


def _write_report(directory: Path, title: str, summary: str, headline_name: str) -> None:
    notebooks = _list_notebooks(directory / "notebooks")
    if any(path.name.startswith(RESULTS_NOTEBOOK) for path in notebooks):
        headline = (directory / "data" / "results" / headline_name).read_text(encoding="utf-8")
        summary = f"{headline}\n{summary}"
        print(f"\n{headline}")
    page = render_page(f"Sequential recommendation: {title}", summary, notebooks)
    write_atomically(directory / "report.html", page)
    outputs = {
        "Report": "report.html",
        "Notebooks": "notebooks",
        "Figures": "figures",
        "Tables": "data/results",
    }
    print(*(f"{label + ':':11}{directory / name}" for label, name in outputs.items()), sep="\n")
