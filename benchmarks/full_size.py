"""Time and memory at the size of the full data sets, on simulated files: python -m benchmarks.full_size

It needs 10 GB of disk. Each job runs in a new process, which isolates its peak memory.
"""

import os
import shutil
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer

import seqrec_lib as sr
from benchmarks.common import describe_machine, print_table, read_peak_gigabytes
from benchmarks.synthetic_data import write_netflix, write_yoochoose
from benchmarks.worker import time_call
from seqrec_lib.data.protocols import select_protocol
from seqrec_lib.data.splits import split_log
from seqrec_lib.datasets.sources import locate_dataset, open_log
from seqrec_lib.runtime.paths import PROJECT

TimedCall = Callable[[], Any]


def prepare_reading(name: str) -> TimedCall:
    shutil.rmtree(Path(os.environ["SEQREC_CACHE"]), ignore_errors=True)
    return lambda: f"{_select_training_events(_open_simulated_log(name))!r} train"


def prepare_opening(name: str) -> TimedCall:
    return lambda: repr(_open_simulated_log(name))


def prepare_fit(name: str, model: Any) -> TimedCall:
    train = _select_training_events(_open_simulated_log(name))
    return lambda: model.fit(train) and "with its setup"


def prepare_evaluation(name: str, model: Any) -> TimedCall:
    log = _open_simulated_log(name)
    return lambda: _describe_result(sr.evaluate(model, log))


def prepare_recommendation(name: str, model: Any) -> TimedCall:
    log = _open_simulated_log(name)
    model.fit(log.select_events(log.user % 200 == 0))
    return lambda: f"{len(model.recommend_all(log)):,} rows"


def prepare_fusion(name: str, model: Any) -> TimedCall:
    """Keep every user but only their 8 newest ratings, which keeps the networks' epochs short."""
    log = _open_simulated_log(name)
    log = log.select_events(log.mark_newest(np.minimum(log.lengths, 8)))
    return lambda: _describe_result(sr.evaluate(model, log))


def _describe_result(result: sr.Result) -> str:
    return "{targets:,} targets; the fit took {fit_seconds:.0f} s".format(**result.facts)


def _open_simulated_log(name: str) -> sr.Log:
    """Open the simulated files by path, because their counts are not those of the named data set."""
    path = locate_dataset(name)
    return open_log(path.parent if path.name.startswith("combined_data") else path)


def _select_training_events(log: sr.Log) -> sr.Log:
    return split_log(log, select_protocol(log)).train


def list_jobs() -> dict[str, tuple[Any, ...]]:
    """Return, per job, its data subdirectory, the function that prepares it, and that one's arguments."""
    lfm = {"factors": 64, "epochs": 1, "device": "cpu"}
    gru = sr.GRU4Rec(hidden=100, negatives=512, epochs=1, device="cpu")
    fusion = sr.RALST(long_term=sr.LFM(feedback="implicit"), epochs=1, device="cpu")
    return {
        "YOOCHOOSE: text to a filtered, split log": ("data", prepare_reading, "yoochoose"),
        "YOOCHOOSE: opening it again": ("data", prepare_opening, "yoochoose"),
        "YOOCHOOSE: rules": ("data", prepare_fit, "yoochoose", sr.SequentialRules(device="cpu")),
        "YOOCHOOSE: a GRU4Rec epoch": ("data", prepare_fit, "yoochoose", gru),
        "Netflix: 17,770 files to a split log": ("prize", prepare_reading, "netflix"),
        "Netflix: Kaggle's 4 files to a split log": ("data", prepare_reading, "netflix"),
        "Netflix: opening it again": ("data", prepare_opening, "netflix"),
        "Netflix: an LFM epoch on the ratings": (
            "data",
            prepare_fit,
            "netflix",
            sr.LFM(feedback="ratings", **lfm),
        ),
        "Netflix: an LFM epoch with 8 negatives a rating": (
            "data",
            prepare_fit,
            "netflix",
            sr.LFM(feedback="implicit", **lfm),
        ),
        "Netflix: evaluating LFM's two heads": (
            "data",
            prepare_evaluation,
            "netflix",
            sr.LFM(negatives=1, **lfm),
        ),
        "Netflix: `recommend_all` with LFM": (
            "data",
            prepare_recommendation,
            "netflix",
            sr.LFM(feedback="implicit", **lfm),
        ),
        "Netflix, 8 ratings a user: fusing and evaluating RA_LST": (
            "data",
            prepare_fusion,
            "netflix",
            fusion,
        ),
    }


def measure_job(
    directory: Path, subdirectory: str, prepare: Callable[..., TimedCall], *arguments: Any
) -> dict[str, Any]:
    os.environ.update(SEQREC_DATA=str(directory / subdirectory), SEQREC_CACHE=str(directory / "cache"))
    seconds, note = time_call(prepare(*arguments))
    return {"Seconds": seconds, "Peak GB": read_peak_gigabytes(), "": note}


def main(
    only: Annotated[str, typer.Option(help="Run only the jobs with these words.")] = "",
    directory: Annotated[Path, typer.Option("--folder")] = PROJECT / "out" / "full-size",
) -> None:
    if not (directory / "written").exists():
        write_yoochoose(directory / "data" / "yoochoose")
        write_netflix(directory / "data" / "netflix", directory / "prize" / "netflix")
        (directory / "written").touch()
    print(describe_machine(), "\nSimulated data.\n", flush=True)
    rows = []
    for name, job in list_jobs().items():
        if only in name:
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                rows.append({"Job": name, **pool.submit(measure_job, directory, *job).result()})
            typer.echo(rows[-1], err=True)
    print_table(pd.DataFrame(rows))


if __name__ == "__main__":
    typer.run(main)
