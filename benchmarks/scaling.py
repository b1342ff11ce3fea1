"""This library's costs, without a peer: python -m benchmarks.scaling [--only NAME]"""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import numpy as np
import pandas as pd
import torch
import typer

import seqrec_lib as sr
from benchmarks.common import (
    CORNAC_EQUIVALENT_SETTINGS,
    describe_machine,
    measure_median_seconds,
    print_table,
)
from benchmarks.worker import time_call
from seqrec_lib.data.protocols import select_protocol
from seqrec_lib.data.splits import Split, split_log
from seqrec_lib.metrics.accuracy import aggregate_by_user, score_targets
from seqrec_lib.models.neural.lanes import PADDING, build_lane_schedule
from seqrec_lib.models.neural.losses import BUILT_IN_LOSSES
from seqrec_lib.models.registry import BUILT_IN_MODULES, get_model_class
from seqrec_lib.runtime.memory import reuse_freed_memory
from seqrec_lib.training.protocols import Head

Rows = Iterator[dict[str, Any]]
SEQREC = str(Path(sys.executable).with_name("seqrec"))


def start_training(model: sr.GRU4Rec, log: sr.Log) -> tuple[Callable[[], Head], Head]:
    """Train one next-item epoch, which compiles. Return the function that trains one more, and the head."""
    reuse_freed_memory()  # as in `fit`
    trainer = model.create_trainer(replace(log, targets_per_query=1.0), "preference")
    return trainer.train_epoch, trainer.train_epoch()


def evaluate_head(head: Head, split: Split) -> None:
    aggregate_by_user(score_targets(head, "preference", split, torch.device("cpu")), split)


def measure_losses() -> Rows:
    """An epoch with each sampled loss, on the first 600 users of ML-1M."""
    movielens = sr.load_dataset("ml-1m")
    log = movielens.select_events((movielens.user < 600) & (movielens.position < 300))
    regimes = {"Cornac's work, 256 lanes": CORNAC_EQUIVALENT_SETTINGS | {"lanes": 256}, "defaults": {}}
    names = [name for name in BUILT_IN_LOSSES if name != "softmax"]
    for regime, settings in regimes.items():
        models = {name: sr.GRU4Rec(**settings | {"loss": name}, device="cpu") for name in names}
        seconds = measure_median_seconds(
            {name: start_training(model, log)[0] for name, model in models.items()}
        )
        ratios = {name: f"{seconds[name] / seconds['sampled-softmax']:.2f}x" for name in names}
        yield {"Settings": regime} | ratios


def measure_catalogue_sizes() -> Rows:
    """The default update of 64 lanes × 16 steps, on 800,000 simulated events with a long tail."""
    rng, event_count, train_functions = np.random.default_rng(0), 800_000, {}
    for item_count in (4_000, 40_000, 400_000):
        popularity = 1 / np.arange(10, item_count + 10)
        drawn = rng.choice(item_count, event_count - item_count, p=popularity / popularity.sum())
        item = np.append(np.arange(item_count), drawn)
        log = sr.read_log(pd.DataFrame({"user": np.arange(event_count) // 20, "item": rng.permutation(item)}))
        train_functions[item_count], _ = start_training(sr.GRU4Rec(lanes=64, steps=16, device="cpu"), log)
    for item_count, seconds in measure_median_seconds(train_functions).items():
        yield {
            "Items": f"{item_count:,}",
            "Milliseconds per update": 1000 * seconds / (event_count * 0.95 / 1024),
        }


def measure_epochs() -> Rows:
    """The default GRU4Rec: padding, and the cost of an epoch's evaluation beside its training."""
    for name in ("ml-1m", "ml-100k", "netflix-small", "yoochoose-100k"):
        log, model = sr.load_dataset(name), sr.GRU4Rec(device="cpu")
        split = split_log(log, select_protocol(log))
        lanes, steps = model.get_batch_shape(split.train)
        event_indices = build_lane_schedule(split.train.offsets[:-1], split.train.offsets[1:] - 1, lanes)
        train_epoch, head = start_training(model, split.train)
        seconds = measure_median_seconds(
            {"Training, s": train_epoch, "Evaluating, s": partial(evaluate_head, head, split)}
        )
        yield {
            "Data": name,
            "Lanes × steps": f"{event_indices.shape[1]} × {steps}",
            "Useful slots": f"{(event_indices != PADDING).mean():.1%}",
            **seconds,
        }


def measure_latency() -> Rows:
    """One `recommend` call on 50 films that no ML-1M user has as a history."""
    log = sr.load_dataset("ml-1m")
    history, row = list(log.items[log.item[1000:1050]]), {}
    for name in BUILT_IN_MODULES:
        model = get_model_class(name)(device="cpu")
        model = (replace(model, epochs=1) if hasattr(model, "epochs") else model).fit(log)
        row[name] = (
            1000 * measure_median_seconds({name: partial(model.recommend, history)}, run_count=201)[name]
        )
    yield {"": "Milliseconds", **row}


def measure_commands() -> Rows:
    """Whole commands, and their first run on a machine, in which Numba compiles."""
    evaluate = ["evaluate", "yoochoose-100k", "--device", "cpu", "--json", "--model"]
    calls = {"--help": ["--help"]} | {
        f"evaluate yoochoose-100k --model {name}": [*evaluate, name]
        for name in ("rules", "item-knn", "lfm", "gru4rec")
    }
    for label, arguments in calls.items():
        with TemporaryDirectory() as cache_directory:
            call = partial(
                subprocess.check_output,
                [SEQREC, *arguments],
                env=os.environ | {"NUMBA_CACHE_DIR": cache_directory},
            )
            first_seconds, _ = time_call(call)
            later_seconds, output = min(time_call(call) for _ in range(2))
        fit_seconds = np.nan if label == "--help" else json.loads(output)[0]["fit_seconds"]
        yield {
            "Command": f"`seqrec {label}`",
            "Seconds": later_seconds,
            "Of which `fit`": fit_seconds,
            "First run": first_seconds,
        }


TABLES = {
    "losses": measure_losses,
    "catalogue": measure_catalogue_sizes,
    "epochs": measure_epochs,
    "latency": measure_latency,
    "commands": measure_commands,
}


def main(only: Annotated[str, typer.Option(help="Run only the table with this name.")] = "") -> None:
    print(describe_machine(), end="\n\n")
    for name, measure_rows in TABLES.items():
        if only in name:
            print(f"{name}: {measure_rows.__doc__}", end="\n\n", flush=True)
            print_table(pd.DataFrame(measure_rows()))


if __name__ == "__main__":
    typer.run(main)
