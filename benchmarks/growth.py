"""Time and memory of each model and command by log size, on simulated clicks: python -m benchmarks.growth

Each measurement runs in a new process with a limited address space.
"""

import os
import resource
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer

import seqrec_lib as sr
from benchmarks.common import describe_machine, print_table, read_peak_gigabytes
from benchmarks.worker import time_call
from seqrec_lib.datasets.synthetic import simulate_clicks
from seqrec_lib.models.registry import BUILT_IN_MODULES, get_model_class

ADDRESS_SPACE_LIMIT = 16 << 30
SEQREC = str(Path(sys.executable).with_name("seqrec"))


def simulate_long_history() -> pd.DataFrame:
    """Add a session of 100,000 clicks over the same days, on ten times as many items."""
    clicks, rng = simulate_clicks(), np.random.default_rng(0)
    times = np.sort(rng.choice(clicks["time"], 100_000))
    return pd.concat(
        [clicks, pd.DataFrame({"session": -1, "item": rng.integers(6000, size=100_000), "time": times})]
    )


def simulate_million_items() -> pd.DataFrame:
    """Add a million items that are clicked once each, before the other clicks."""
    clicks, rare = simulate_clicks(), np.arange(1_000_000)
    early = clicks["time"].min() - pd.to_timedelta(len(rare) - rare, "s")
    return pd.concat([pd.DataFrame({"session": -1 - rare // 4, "item": 1000 + rare, "time": early}), clicks])


LOGS: dict[str, Callable[[], pd.DataFrame]] = {
    "1×": simulate_clicks,
    "10×": lambda: simulate_clicks(100_000),
    "100×": lambda: simulate_clicks(1_000_000),
    "A history of 100,000": simulate_long_history,
    "A million items": simulate_million_items,
}


def measure_model(model_name: str, log_path: Path) -> tuple[float, float]:
    """Return the seconds and peak GB of one epoch and of recommendations for 1,000 histories."""
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE_LIMIT, ADDRESS_SPACE_LIMIT))
    model = get_model_class(model_name)(device="cpu")
    model, log = replace(model, epochs=1) if hasattr(model, "epochs") else model, sr.read_log(log_path)
    warmup_log = sr.read_log(simulate_clicks(300))
    replace(model).fit(warmup_log).recommend_all(warmup_log)
    seconds, _ = time_call(lambda: model.fit(log).recommend_all(log.slice_histories(0, 1000)))
    return seconds, read_peak_gigabytes()


def measure_command(*arguments: Any) -> tuple[float, float]:
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE_LIMIT, ADDRESS_SPACE_LIMIT))
    seconds, _ = time_call(
        lambda: subprocess.run([SEQREC, *map(str, arguments)], check=True, capture_output=True)
    )
    return seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6


def main(
    only: Annotated[str, typer.Option(help="Run only the logs with these words.")] = "",
    rows: Annotated[str, typer.Option(help="Run only the models and commands with these words.")] = "",
) -> None:
    print(describe_machine(), "\nSimulated data. Seconds (peak GB).\n", flush=True)
    cells: dict[str, dict[str, str]] = {}
    for column in (name for name in LOGS if only in name):
        with TemporaryDirectory() as directory:
            log_path, histories_path = Path(directory, "log.csv"), Path(directory, "histories")
            model_path, output_directory = Path(directory, "model"), Path(directory, "out")
            clicks = LOGS[column]()
            clicks.to_csv(log_path, index=False)
            history_row_count = 4000 if "million" in column else len(clicks) // 10
            clicks.tail(history_row_count).to_csv(histories_path, index=False)
            lfm_arguments = "--model", "lfm", "--set", "epochs=1", "--device", "cpu"
            jobs: dict[str, Any] = {name: (measure_model, name, log_path) for name in BUILT_IN_MODULES}
            evaluation_arguments = log_path, *lfm_arguments, "--protocol", "sessions"
            jobs["`seqrec evaluate`"] = measure_command, "evaluate", *evaluation_arguments
            jobs["`seqrec fit`"] = measure_command, "fit", log_path, *lfm_arguments, "--out", model_path
            recommend_arguments = model_path, "--histories", histories_path
            jobs["`seqrec recommend`"] = measure_command, "recommend", *recommend_arguments
            jobs["`seqrec tune`"] = measure_command, "tune", *evaluation_arguments, "--minutes", 0.001
            study_arguments = "--data", log_path, "--jobs", 1, "--out", output_directory
            jobs["`seqrec study`"] = measure_command, "study", *study_arguments
            for row, job in (each for each in jobs.items() if rows in each[0]):
                os.environ["SEQREC_CACHE"] = str(Path(directory, "cache", row))
                with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                    cells.setdefault(row, {})[column] = "{:.3g} ({:.1f})".format(*pool.submit(*job).result())
                typer.echo(f"{column}, {row}: {cells[row][column]}", err=True)
    print_table(pd.DataFrame(cells).T.reset_index(names=""))


if __name__ == "__main__":
    typer.run(main)
