"""Times runners on one split in round-robin order, and scores their outputs with the library's evaluator."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from seqrec_lib.data.catalogue import RatingScale
from seqrec_lib.data.splits import Split
from seqrec_lib.metrics.accuracy import aggregate_by_user, aggregate_metrics, rank_targets
from seqrec_lib.report.labels import get_label
from seqrec_lib.runtime.paths import PROJECT


@dataclass(frozen=True)
class Runner:
    name: str
    job: str  # a function of `ours` or `peers`, such as "ours.prepare_ranking"
    settings: dict[str, Any] = field(default_factory=dict)
    run_count: int = 3


def run_comparison(
    runners: list[Runner], split: Split, metrics: list[str], peers_python: str
) -> list[dict[str, Any]]:
    """Return, per runner, its median seconds, its peak memory, and its formatted metrics."""
    with TemporaryDirectory() as directory, ExitStack() as workers:
        data_path = Path(directory, "data.npz")
        output_paths = [Path(directory, f"{index}.npy") for index in range(len(runners))]
        _save_split(split, data_path)
        processes = [
            workers.enter_context(_start_worker(runner, data_path, output_path, peers_python))
            for runner, output_path in zip(runners, output_paths, strict=True)
        ]
        for process in processes:
            _read_reply(process)
        measurements: list[list[dict[str, float]]] = [[] for _ in runners]
        for run_index in range(max(runner.run_count for runner in runners)):
            for runner, process, runs in zip(runners, processes, measurements, strict=True):
                if run_index < runner.run_count:
                    print(file=process.stdin, flush=True)
                    runs.append(_read_reply(process))
                    print(f"  {runner.name}: {runs[-1]['seconds']:.3f} s", file=sys.stderr)
        workers.close()
        return [
            {
                "runner": runner.name,
                "seconds": median(run["seconds"] for run in runs),
                "megabytes": runs[0]["megabytes"],
                "quality": _describe_quality(output_path, output_paths[0], split, metrics) if metrics else "",
            }
            for runner, runs, output_path in zip(runners, measurements, output_paths, strict=True)
        ]


def _save_split(split: Split, path: Path) -> None:
    train, queries = split.train, split.queries
    target_user = train.users.get_indexer(queries.log.users[split.user])
    np.savez(
        path,
        user=train.user,
        item=train.item,
        pairs=np.column_stack([target_user, split.item]),
        query_items=queries.log.item,
        starts=queries.starts,
        ends=queries.ends,
        **({} if train.rating is None else {"rating": train.rating}),
    )


def _start_worker(
    runner: Runner, data_path: Path, output_path: Path, peers_python: str
) -> subprocess.Popen[str]:
    python = peers_python if runner.job.startswith("peers.") else sys.executable
    return subprocess.Popen(
        [python, "-m", "benchmarks.worker", runner.job, json.dumps(runner.settings), data_path, output_path],
        cwd=PROJECT,
        env=os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def _read_reply(process: Any) -> dict[str, float]:
    if not (line := process.stdout.readline()):
        raise RuntimeError(f"The worker for {process.args[3]} exited. Its traceback is above.")
    return json.loads(line)


def _describe_quality(output_path: Path, reference_path: Path, split: Split, metrics: list[str]) -> str:
    output = np.load(output_path)
    if metrics == ["patterns"]:
        matches_reference = np.array_equal(output, np.load(reference_path))
        return f"{len(output):,} patterns" + ("" if matches_reference else ", NOT THE SAME")
    if metrics == ["rmse"]:
        scale = RatingScale.from_log(split.train)
        predicted = np.where(split.item >= 0, output, scale.mean).clip(scale.low, scale.high)
        return f"RMSE {np.sqrt(np.mean((predicted - split.rating) ** 2)):.4f}"
    rows = rank_targets(lambda block: torch.tensor(output[block]).contiguous(), split, torch.device("cpu"))
    values = aggregate_metrics(aggregate_by_user(rows, split))
    return ", ".join(f"{get_label(metric)} {values[metric]:.4f}" for metric in metrics)
