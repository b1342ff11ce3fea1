"""`tune`: searches a model's settings on validation events. No test event is scored."""

import math
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass, fields, replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from seqrec_lib.data.log import Log, check_log
from seqrec_lib.data.protocols import select_protocol
from seqrec_lib.data.splits import InsufficientDataError, Split, split_log
from seqrec_lib.evaluation.run_cache import RunSpec, run_all
from seqrec_lib.evaluation.trials import HEAD_METRICS, Trial, TrialHistory, TrialRecord
from seqrec_lib.models.base import Model, SearchSpace
from seqrec_lib.runtime.fingerprint import try_run_key
from seqrec_lib.runtime.paths import get_cache_directory
from seqrec_lib.runtime.progress import track_progress
from seqrec_lib.runtime.workers import SERIAL, Workers
from seqrec_lib.training.epochs import MIN_VALIDATION_TARGETS

MEMBER_TIME_SHARES = {"long_term": 0.2, "short_term": 0.8}


@dataclass(frozen=True)
class Tuning:
    model: Model  # unfitted, with the best settings
    changes: dict[str, Any]  # its differences from the given model; a member's as in `short_term.hidden`
    trials: (
        pd.DataFrame
    )  # with their validation scores, those of earlier calls too. Each model's best is first


def tune(
    model: Model,
    log: Log,
    protocol: str | None = None,
    minutes: float = 10,
    keep: Collection[str] = (),
    workers: Workers = SERIAL,
) -> Tuning:
    """Raise NDCG@10, or with `feedback="ratings"` lower RMSE. No head gets worse on validation.

    Args:
        model: The baseline. Settings that differ from its class's defaults stay fixed.
        log: The events. The protocol's test events are not read.
        protocol: As in `evaluate`.
        minutes: The time to search, after which the current epoch ends. A second call continues the first.
            A fusion's members share it, and the fusion is then validated with and without their changes.
        keep: The names of further settings that stay fixed.
        workers: Where trials run, one per worker at a time.
    """
    check_log(log)
    if not 0 < minutes < math.inf:
        raise ValueError(f"minutes must be a number above 0, not {minutes}.")
    protocol = protocol or select_protocol(log)
    if model.members():
        return _tune_fusion(model, log, protocol, minutes, keep, workers)
    if not (space := _get_free_space(model, keep)):
        raise ValueError(f"{type(model).__name__} has no setting left to tune in its search_space.")
    validation = split_log(split_log(log, protocol).train, protocol)
    if (target_count := validation.is_usable.sum()) < MIN_VALIDATION_TARGETS:
        raise InsufficientDataError(
            f"Tuning needs {MIN_VALIDATION_TARGETS} validation targets, and {log.name} has {target_count}."
        )
    key = try_run_key(tune, model, log, protocol, space)
    path = get_cache_directory("tuning") / f"{key}.json" if key else None
    history = TrialHistory(path, space, model.list_tasks(log), model.seed)
    for record in track_progress(
        _run_trials(model, validation, history, 60 * minutes, workers), f"tuning {model.name}", "trial"
    ):
        history.add(record)
    best = history.find_best()
    if best is None and history.baseline is not None:
        raise FloatingPointError(f"{type(model).__name__} diverged as given. Lower learning_rate.")
    changes = best.changes if best else {}
    return Tuning(replace(model, **changes), changes, _tabulate_trials(model.name, history))


def _get_free_space(model: Model, keep: Collection[str]) -> SearchSpace:
    """Return the ranges of the settings that are not in `keep` and that have their class's default."""
    free = {each.name for each in fields(model) if getattr(model, each.name) == each.default} - set(keep)
    return {name: values for name, values in model.get_search_space().items() if name in free}


def _run_trials(
    model: Model, validation: Split, history: TrialHistory, seconds: float, workers: Workers
) -> Iterator[TrialRecord]:
    """Run a trial per worker at a time.

    The baseline is repeated until one trial of it has reached its end.
    """
    deadline, key = time.monotonic() + seconds, try_run_key(Trial, model, validation.train)
    while (timeout := deadline - time.monotonic()) > 0 or not history.records:
        best = history.find_best()
        limits = history.compute_medians(), best.losses[history.heads[0]] if best else math.inf, timeout
        proposals = [
            history.propose_changes() if index or history.baseline else {}
            for index in range(workers.concurrency)
        ]
        tasks = {
            index: Trial(model, changes, validation, *limits, key) for index, changes in enumerate(proposals)
        }
        yield from (record for _, record in workers.map_unordered(tasks))


def _tabulate_trials(name: str, history: TrialHistory) -> pd.DataFrame:
    """List the eligible trials first, and the best first among those."""
    scored = [(number, each) for number, each in enumerate(history.records) if each.losses]
    scored.sort(key=lambda pair: (not history.is_eligible(pair[1]), pair[1].losses[history.heads[0]]))
    return pd.DataFrame(
        {"model": name, "trial": number, "as_given": not each.changes}
        | {HEAD_METRICS[head]: abs(each.losses.get(head, math.nan)) for head in history.heads}
        | {"eligible": history.is_eligible(each), **each.changes}
        for number, each in scored
    )


def _tune_fusion(
    fusion: Model, log: Log, protocol: str, minutes: float, keep: Collection[str], workers: Workers
) -> Tuning:
    """Tune each member, and keep the best set of their changes that makes no head of the fusion worse."""
    tunings = {}
    for role, share in MEMBER_TIME_SHARES.items():
        member, fixed = fusion.members()[role], [name.removeprefix(f"{role}.") for name in keep]
        if _get_free_space(member, fixed):
            tunings[role] = tune(member, log, protocol, share * minutes, fixed, workers)
    if not tunings:
        raise ValueError(f"{type(fusion).__name__} has no setting left to tune.")
    changed = [role for role, each in tunings.items() if each.changes]
    subsets = [roles for size in range(len(changed) + 1) for roles in combinations(changed, size)]
    members: list[dict[str, Any]] = [
        {role: replace(getattr(fusion, role), **tunings[role].changes) for role in roles} for roles in subsets
    ]
    candidates, tables = (
        [replace(fusion, **each) for each in members],
        [each.trials for each in tunings.values()],
    )
    index = 0
    if changed:
        results = run_all([RunSpec.on_validation(each, log, protocol) for each in candidates], workers)
        metrics = pd.DataFrame(each.metrics for each in results).filter(HEAD_METRICS.values())
        losses = metrics * np.where(metrics.columns == "rmse", 1, -1)
        is_eligible = (losses <= losses.iloc[0]).all(axis="columns")
        order = np.lexsort((losses.iloc[:, 0], ~is_eligible))
        table = metrics.assign(
            model=fusion.name, trial=metrics.index, as_given=metrics.index == 0, eligible=is_eligible
        )
        index, tables = order[0], [*tables, table.iloc[order]]
    changes = {
        f"{role}.{name}": value for role in subsets[index] for name, value in tunings[role].changes.items()
    }
    return Tuning(candidates[index], changes, pd.concat(tables, ignore_index=True))
