"""Early stopping on validation events, and the refit on all events after it."""

import math
from collections.abc import Iterator, Mapping
from itertools import islice, repeat
from typing import Any, NamedTuple

import numpy as np

from seqrec_lib.data.log import Log
from seqrec_lib.data.splits import InsufficientDataError, Split, split_validation
from seqrec_lib.metrics.accuracy import aggregate_by_user, aggregate_metrics, score_targets
from seqrec_lib.runtime.progress import track_progress
from seqrec_lib.training.protocols import FitSummary, Head, Task, Trainable, WarmStart

MAX_EPOCHS = 60
MIN_RELATIVE_GAIN = 3e-4
MIN_VALIDATION_TARGETS = 50  # a peak on fewer is noise
UNVALIDATED_EPOCHS = 40  # for a log as small as that


class EpochResult(NamedTuple):
    head: Head
    summary: FitSummary
    validation_head: Head | None = None  # like `head`, but not trained on the validation targets


class TrainingPlan(NamedTuple):
    epoch_count: int
    results: Iterator[EpochResult | None]  # one per epoch, trained on demand; None where none was asked for


class ValidatedEpoch(NamedTuple):
    epoch: int
    head: Head
    curve: list[dict[str, float]]  # the metrics of all epochs that ran


def plan_training(
    model: Trainable, log: Log, task: Task, protocol: str, validation: Split | None = None
) -> TrainingPlan:
    """Run any validation, and return the plan for all events.

    With `validation`, results have validation heads.
    """
    epoch_count, warm_start, summary = model.get_fixed_epochs(), None, FitSummary()
    validation_heads: Iterator[Head | None] = repeat(None)
    if epoch_count and validation:
        validation_heads = model.iter_heads(validation.train, task)
    elif not epoch_count:
        try:
            split = validation or split_validation(log, protocol)
            best = select_best_epoch(model, split, task)
        except InsufficientDataError:
            if validation:
                raise
            epoch_count = UNVALIDATED_EPOCHS
        else:
            epoch_count, validation_heads, facts = best.epoch, repeat(best.head), {}
            if warm_start_epochs := model.count_warm_start_epochs(log, best.epoch):
                epoch_count, warm_start = warm_start_epochs, WarmStart(best.head, split.train.items)
                facts[f"{task}_resumed_from"] = best.epoch
            summary = FitSummary(facts, {task: best.curve})
    epochs = zip(
        range(1, epoch_count + 1), model.iter_heads(log, task, warm_start), validation_heads, strict=False
    )
    results = (
        EpochResult(head, summary.merge(FitSummary({f"{task}_epochs": epoch})), other)
        for epoch, head, other in epochs
    )
    return TrainingPlan(epoch_count, results)


def iter_plans[K](plans: Mapping[K, TrainingPlan]) -> Iterator[dict[K, Any]]:
    """Advance the plans together, and yield each one's latest result. A shorter plan keeps its last."""
    latest: dict[K, EpochResult | None] = {}
    for epoch in range(1, max(plan.epoch_count for plan in plans.values()) + 1):
        latest |= {key: next(plan.results) for key, plan in plans.items() if epoch <= plan.epoch_count}
        yield dict(latest)


def select_best_epoch(model: Trainable, validation: Split, task: Task) -> ValidatedEpoch:
    """Return the epoch with the lowest validation loss, or the last one if the epoch count is fixed."""
    is_fixed = _get_epoch_limit(model, validation)
    for latest in track_progress(
        iter_validated_epochs(model, validation, task), f"{model.name}: validating {task}"
    ):
        if is_fixed or np.argmin(list(map(get_loss, latest.curve))) == latest.epoch - 1:
            best = latest
    return best._replace(curve=latest.curve)


def iter_validated_epochs(model: Trainable, validation: Split, task: Task) -> Iterator[ValidatedEpoch]:
    """Train on `validation.train` and score each epoch, until the fixed epoch count or a plateau."""
    limit, curve = _get_epoch_limit(model, validation), list[dict[str, float]]()
    for epoch, head in enumerate(islice(model.iter_heads(validation.train, task), limit or MAX_EPOCHS), 1):
        rows = score_targets(head, task, validation, model.torch_device)
        curve = [*curve, aggregate_metrics(aggregate_by_user(rows, validation))]
        yield ValidatedEpoch(epoch, head, curve)
        losses = list(map(get_loss, curve))
        earlier_best = min(losses[: -model.get_plateau_epochs(task)], default=math.inf)
        if not limit and earlier_best <= min(losses) + MIN_RELATIVE_GAIN * abs(min(losses)):
            return


def get_loss(metrics: dict[str, float]) -> float:
    """Return RMSE for the stars task, and minus NDCG@10 for the preference task."""
    return metrics["rmse"] if "rmse" in metrics else -metrics["ndcg@10"]


def _get_epoch_limit(model: Trainable, validation: Split) -> int | None:
    return model.get_fixed_epochs() or (
        UNVALIDATED_EPOCHS if validation.is_usable.sum() < MIN_VALIDATION_TARGETS else None
    )
