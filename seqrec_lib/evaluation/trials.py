"""One tuning trial, and the history of trials from which Optuna proposes the next."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import pandas as pd

from seqrec_lib.data.splits import Split
from seqrec_lib.models.base import Model, SearchSpace
from seqrec_lib.runtime.atomic_write import read_checked_json, write_checked_json
from seqrec_lib.runtime.fingerprint import check_worker_key, try_run_key
from seqrec_lib.training.epochs import get_loss, iter_validated_epochs

HEAD_METRICS = {"preference": "ndcg@10", "stars": "rmse"}
MIN_COMPLETE_TRIALS, FIRST_PRUNED_EPOCH = 4, 3


class TrialRecord(NamedTuple):
    changes: dict[str, Any]  # empty for the baseline: the model as given
    curve: list[float]  # per epoch, the tuned head's best loss so far
    losses: dict[str, float]  # per head whose score is known: RMSE, or minus NDCG@10
    state: Literal["complete", "pruned", "diverged"]


@dataclass(frozen=True)
class Trial:
    """A task for a worker. It stops when it falls behind `medians`, or after `timeout` seconds."""

    model: Model
    changes: dict[str, Any]
    validation: Split
    medians: dict[int, float]  # per epoch, of the complete trials' curves
    best_loss: float  # other heads are trained only for a trial that beats it
    timeout: float
    key: str | None

    def __call__(self) -> TrialRecord:
        model, train = replace(self.model, **self.changes), self.validation.train
        check_worker_key(try_run_key(Trial, replace(self.model), train), self.key)
        deadline, record = time.monotonic() + self.timeout, TrialRecord(self.changes, [], {}, "complete")
        tuned_head = model.list_tasks(train)[0]
        has_fixed_epochs = model.get_fixed_epochs() is not None
        try:
            for head in model.list_tasks(train):
                model.check_limits(train, head)
                for epoch, _, curve in iter_validated_epochs(model, self.validation, head):
                    loss = get_loss(curve[-1])
                    record.losses[head] = (
                        loss if has_fixed_epochs else min(loss, record.losses.get(head, loss))
                    )
                    if head == tuned_head:
                        record.curve.append(min([loss, *record.curve[-1:]]))
                    is_behind = head == tuned_head and record.curve[-1] > self.medians.get(epoch, math.inf)
                    if (is_behind or time.monotonic() >= deadline) and epoch != model.get_fixed_epochs():
                        return record._replace(state="pruned")
                if record.losses[tuned_head] >= self.best_loss:
                    break
        except FloatingPointError:
            return record._replace(state="diverged")
        return record


class TrialHistory:
    """The finished trials of one search, which are written to `path` as they end."""

    def __init__(self, path: Path | None, space: SearchSpace, heads: Sequence[str], seed: int) -> None:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self.path, self.heads, self.records = path, heads, list[TrialRecord]()
        self.distributions: dict[str, Any] = {
            name: optuna.distributions.CategoricalDistribution(values)
            if isinstance(values, list)
            else optuna.distributions.FloatDistribution(*values, log=values[0] > 0)
            for name, values in space.items()
        }
        stored = (path and read_checked_json(path)) or []
        # A resumed search must not draw its first trials again.
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=2 * MIN_COMPLETE_TRIALS, seed=seed + len(stored), multivariate=True
        )
        self.study = optuna.create_study(sampler=sampler)
        for each in stored:
            self._register(TrialRecord(*each))

    @property
    def baseline(self) -> TrialRecord | None:
        return next((each for each in self.records if not each.changes and each.state != "pruned"), None)

    def propose_changes(self) -> dict[str, Any]:
        """Values have three significant digits, so that they are short to write down."""
        from optuna.trial import TrialState

        trial = self.study.ask(self.distributions)
        self.study.tell(trial, state=TrialState.FAIL)  # `add` records it with its rounded values
        return {name: float(f"{v:.3g}") if isinstance(v, float) else v for name, v in trial.params.items()}

    def add(self, record: TrialRecord) -> None:
        self._register(record)
        if self.path:
            write_checked_json(self.path, self.records)

    def is_eligible(self, record: TrialRecord) -> bool:
        """Return whether it is complete and no head is worse than the baseline's."""
        if self.baseline is None or record.state != "complete":
            return False
        limits = self.baseline.losses if self.baseline.state == "complete" else {}
        return all(record.losses.get(head, math.nan) <= limits.get(head, math.inf) for head in self.heads)

    def find_best(self) -> TrialRecord | None:
        return min(
            filter(self.is_eligible, self.records), key=lambda each: each.losses[self.heads[0]], default=None
        )

    def compute_medians(self) -> dict[int, float]:
        curves = [dict(enumerate(each.curve, 1)) for each in self.records if each.state == "complete"]
        return (
            pd.DataFrame(curves).median().loc[FIRST_PRUNED_EPOCH:].to_dict()
            if len(curves) >= MIN_COMPLETE_TRIALS
            else {}
        )

    def _register(self, record: TrialRecord) -> None:
        """The baseline stays out of the study, where its lack of parameters would empty the search space."""
        from optuna.trial import create_trial

        self.records.append(record)
        if record.changes:
            is_rejected = record.state == "diverged" or (
                len(record.losses) > 1 and not self.is_eligible(record)
            )
            loss = math.inf if is_rejected else record.losses[self.heads[0]]
            self.study.add_trial(
                create_trial(params=record.changes, distributions=self.distributions, value=loss)
            )
