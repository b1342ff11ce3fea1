"""Runs one job in its own process, once for each line on standard input.

The peers' environment imports this module too, so it depends only on NumPy.
"""

import json
import re
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

# `user`, `item` and `rating` per training event; query q is `query_items[starts[q]:ends[q]]`; and `pairs`
# has the user and item of each target.
Data = dict[str, np.ndarray]


class Job(NamedTuple):
    run: Callable[[], Any]  # the timed call
    compute_output: Callable[[Any], np.ndarray] | None = None  # from the result of `run`, for the evaluator


def time_call(function: Callable[[], Any]) -> tuple[float, Any]:
    """Return the elapsed seconds and the function's result."""
    start_time = time.perf_counter()
    result = function()
    return time.perf_counter() - start_time, result


def read_peak_kibibytes() -> int:
    """Return this process's peak resident memory. `getrusage` would report its parent's, if higher."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _select_warmup_events(data: Data) -> Data:
    user = data["user"]
    mask = (user < 300) & (np.arange(len(user)) - np.searchsorted(user, user) < 5)
    return data | {key: data[key][mask] for key in ("user", "item", "rating") if key in data}


def serve_job(job_name: str, settings: str, data_path: str, output_path: str) -> None:
    module, _, function = job_name.partition(".")
    prepare_job = getattr(import_module(f"benchmarks.{module}"), function)
    data, replies = dict(np.load(data_path)), sys.stdout
    with redirect_stdout(sys.stderr):  # some peers print
        result = prepare_job(_select_warmup_events(data), **json.loads(settings)).run()  # imports, compiles
        job = prepare_job(data, **json.loads(settings))
        print("{}", file=replies, flush=True)
        for _ in sys.stdin:
            del result
            seconds, result = time_call(job.run)
            measurement = {"seconds": seconds, "megabytes": read_peak_kibibytes() / 1024}
            print(json.dumps(measurement), file=replies, flush=True)
        if job.compute_output:
            np.save(output_path, job.compute_output(result))


if __name__ == "__main__":
    serve_job(*sys.argv[1:])
