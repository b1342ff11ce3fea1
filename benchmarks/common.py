"""Shared by the benchmarks: the reference workload, timing, the machine's peak rate, and table output."""

import platform
import re
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pandas as pd
import torch

import seqrec_lib as sr
from benchmarks.worker import read_peak_kibibytes, time_call
from seqrec_lib.runtime.device import use_onednn_matmul

ITEMS_ONLY_SETTINGS: dict[str, Any] = {"read_ratings": False, "read_times": False, "spare_seen": False}
# The computation of Cornac's GRU4Rec at its defaults, with the logQ correction on.
CORNAC_EQUIVALENT_SETTINGS: dict[str, Any] = ITEMS_ONLY_SETTINGS | {
    "hidden": 100,
    "input": "tied",
    "normalise": False,
    "residual": False,
    "steps": 1,
    "loss": "sampled-softmax",
    "negatives": 2048,
    "alpha": 0.5,
    "input_dropout": 0,
    "hidden_dropout": 0,
    "optimizer": "adagrad",
    "learning_rate": 0.05,
    "momentum": 0,
    "weight_decay": 0,
    "epochs": 1,
}


def count_gru_flops(model: sr.GRU4Rec, log: sr.Log) -> float:
    """Count a fit's matrix products: two per cell and one for the scores, once forward and twice backward."""
    candidate_count = model.negatives + model.get_batch_shape(log)[0]
    target_count = len(log) - len(log.users)
    return 6 * model.hidden * (6 * model.hidden + candidate_count) * target_count * (model.epochs or 1)


def measure_matmul_rate(size: int = 2048) -> float:
    """Return the best float32 rate of torch and NumPy, in operations per second."""
    matrix = torch.randn(size, size)
    with use_onednn_matmul(size):
        seconds = [time_call(lambda: matrix @ matrix)[0] for _ in range(10)]
    seconds += [time_call(lambda: np.dot(matrix.numpy(), matrix.numpy()))[0] for _ in range(10)]
    return 2 * size**3 / min(seconds)


def measure_median_seconds(functions: dict[Any, Callable[[], Any]], run_count: int = 3) -> dict[Any, float]:
    """Time the functions in round-robin order, so that a transient load affects all of them."""
    rounds = [[time_call(function)[0] for function in functions.values()] for _ in range(run_count)]
    return dict(zip(functions, map(median, zip(*rounds, strict=True)), strict=True))


def read_peak_gigabytes() -> float:
    return read_peak_kibibytes() * 1024 / 1e9


def describe_machine() -> str:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
    capability = torch.backends.cpu.get_cpu_capability()
    return f"{names[0]} ({capability}), {torch.get_num_threads()} threads, torch {torch.__version__}"


def print_table(table: pd.DataFrame) -> None:
    def format_cell(value: Any) -> str:
        if isinstance(value, float):
            return "" if np.isnan(value) else f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"
        return str(value)

    print(table.map(format_cell).to_markdown(index=False, disable_numparse=True), end="\n\n", flush=True)
