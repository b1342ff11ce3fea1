"""The evaluator: choose on validation, refit, and score the test set."""

import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd
import torch

from seqrec_lib.data.log import Log, check_log
from seqrec_lib.data.protocols import describe_protocol, select_protocol
from seqrec_lib.data.splits import Split, split_log
from seqrec_lib.metrics.accuracy import aggregate_by_user, aggregate_metrics, bucket_users, score_targets
from seqrec_lib.models.base import Model
from seqrec_lib.training.epochs import select_best_epoch
from seqrec_lib.training.protocols import FitSummary, Head, Task


@dataclass(frozen=True)
class Result:
    """A model's scores on a log's test set."""

    metrics: dict[str, float]
    users: pd.DataFrame  # the metrics of each user, for paired intervals
    curve: pd.DataFrame  # one row per epoch and part ("validation" or "test")
    facts: dict[str, Any]  # metadata: the data, the protocol, counts, and what fitting decided
    traces: dict[str, list[float]] = field(default_factory=dict)  # parameter history: θ after each user
    members: dict[str, "Result"] = field(default_factory=dict)  # a fusion's parts, calibrated
    pools: pd.DataFrame = field(default_factory=pd.DataFrame)  # user buckets, at each epoch of a test curve


def evaluate(model: Model, log: Log, protocol: str | None = None, test_curve: bool = False) -> Result:
    """Fit a copy of a model on a protocol's training events, and score the held-out ones.

    Args:
        model: The settings. It is not changed.
        log: All events.
        protocol: "paper", "leave-one-out", "sessions" or "time". The default follows the log.
        test_curve: Score the test set after every epoch, for plots. Nothing is chosen from that curve.
    """
    check_log(log)
    protocol = protocol or select_protocol(log)
    test, model = split_log(log, protocol), replace(model)
    users_by_role: dict[str, dict[int, pd.DataFrame]] = defaultdict(dict)
    fit_seconds, start_time = 0.0, time.perf_counter()
    for epoch in model.iter_fit(test.train, protocol, test_curve):
        fit_seconds += time.perf_counter() - start_time
        for role, part in {"model": model, **model.get_reported_parts()}.items():
            heads = {task: part.get_head(task) for task in part.get_fitted_state().heads}
            users_by_role[role][epoch] = score_users(heads, test, model.torch_device, part.is_calibrated)
        start_time = time.perf_counter()
    facts = describe_split(log, protocol, test) | {"fit_seconds": fit_seconds}

    def build_result(role: str, part: Model) -> Result:
        by_epoch, summary = users_by_role[role], part.get_fitted_state().summary
        test_rows = [
            {"epoch": epoch, "part": "test", **aggregate_metrics(users)} for epoch, users in by_epoch.items()
        ]
        curve = pd.concat([summary.tabulate_curves(), pd.DataFrame(test_rows)], ignore_index=True)
        pools = pd.concat(
            (bucket_users(users).assign(epoch=epoch) for epoch, users in by_epoch.items()), ignore_index=True
        )
        name, users = part.name + "-pair" * (role == "pair"), by_epoch[max(by_epoch)]
        return Result(
            aggregate_metrics(users),
            users,
            curve,
            {"model": name, **facts, **summary.facts},
            summary.traces,
            pools=pools,
        )

    members = {role: build_result(role, part) for role, part in model.get_reported_parts().items()}
    return replace(build_result("model", model), members=members)


def validate(model: Model, log: Log, protocol: str | None = None) -> Result:
    """Score only the validation events, at the model's best epoch: the way to choose between settings."""
    protocol = protocol or select_protocol(log)
    train = split_log(log, protocol).train
    if model.members():  # θ needs validation events of its own
        return evaluate(model, train, protocol)
    validation, best = split_log(train, protocol), {}
    for task in model.list_tasks(train):
        model.check_limits(train, task)
        best[task] = select_best_epoch(model, validation, task)
    users = score_users({task: each.head for task, each in best.items()}, validation, model.torch_device)
    curve = FitSummary(curves={task: each.curve for task, each in best.items()}).tabulate_curves()
    return Result(
        aggregate_metrics(users), users, curve, {"model": model.name, "data": log.name, "protocol": protocol}
    )


def score_users(
    heads: Mapping[Task, Head], split: Split, device: torch.device, is_calibrated: bool = False
) -> pd.DataFrame:
    rows = pd.concat([score_targets(head, task, split, device) for task, head in heads.items()], axis=1)
    return aggregate_by_user(rows, split, is_calibrated)


def describe_split(log: Log, protocol: str, test: Split) -> dict[str, Any]:
    return {
        "data": log.name,
        "protocol": protocol,
        "ties": log.ties,
        "targets": len(test.item),
        "unknown_targets": int((test.item < 0).sum()),
        "seen_targets": test.seen_targets,
        "left_out": test.left_out,
        "exclude_seen": test.exclude_seen,
        "repeat_rate": test.train.repeat_rate,
        "decisions": [*log.notes, describe_protocol(log, protocol), test.train.describe_repeats()],
    }
