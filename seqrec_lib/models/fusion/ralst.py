"""RA_LST: long-term preference and short-term intent, with weights fitted on validation events."""

from collections.abc import Iterator
from dataclasses import field, replace
from typing import Any, Literal, Self, cast

import pandas as pd
from pydantic import InstanceOf, PositiveFloat, PositiveInt

from seqrec_lib.data.log import Log, Queries
from seqrec_lib.data.splits import InsufficientDataError, split_validation
from seqrec_lib.io.history import History, parse_history
from seqrec_lib.models.base import FittedState, Model
from seqrec_lib.models.calibration import load_calibration
from seqrec_lib.models.counting.item_knn import ItemKNN
from seqrec_lib.models.counting.rules import SequentialRules
from seqrec_lib.models.factors.lfm import LFM
from seqrec_lib.models.fusion.heads import FusionHead, fit_fusion_head, load_combiner
from seqrec_lib.models.fusion.members import Member
from seqrec_lib.models.iterative import IterativeModel
from seqrec_lib.models.neural.gru4rec import GRU4Rec
from seqrec_lib.models.registry import register_model
from seqrec_lib.runtime.state import State, select_state
from seqrec_lib.training.epochs import EpochResult, TrainingPlan, iter_plans, plan_training
from seqrec_lib.training.protocols import FitSummary, Head, Task

PAIR_ROLES = ("long_term", "short_term")
ROLES = (*PAIR_ROLES, "rules", "knn")


@register_model("ra-lst")
class RALST(Model):
    """h = θ · x_GRU + (1 − θ) · x_LFM, with a θ for each head. `mixing` builds on that step by step:

    sgd        the paper's: x is a calibrated preference or a rating, and θ minimises the squared error
    constant   x is a standardised score, and θ is fitted to rank; `rules` and `knn` join the GRU
    gate       θ depends on the history's length, its last time gap, and each member's confidence
    corrected  a reranker adds what no member's weight can express, such as an item's trend

    All of it is fitted to validation events, scored by copies of the members that did not train on them.

    Args:
        long_term, short_term: Any two models. `seed`, `device` and, if given, `epochs` replace theirs.
        rules, knn: Two more models for the preference head, or None.
        theta_rate: The learning rate of θ under `mixing="sgd"`.
    """

    long_term: InstanceOf[Model] = field(default_factory=lambda: LFM(bayesian=True, stars_factors=32))
    short_term: InstanceOf[Model] = field(default_factory=GRU4Rec)
    rules: InstanceOf[Model] | None = field(default_factory=lambda: SequentialRules(max_length=2))
    knn: InstanceOf[Model] | None = field(default_factory=lambda: ItemKNN(neighbours=300))
    mixing: Literal["sgd", "constant", "gate", "corrected"] = "corrected"
    theta_rate: PositiveFloat = 0.01
    epochs: PositiveInt | None = None

    @classmethod
    def published(cls, **changes: Any) -> Self:
        """Return the settings of the RA_LST paper, and our reading where it is silent."""
        members = {"long_term": LFM.published(), "short_term": GRU4Rec.published()}
        return cls(**{**members, "mixing": "sgd", **changes})

    def __post_init__(self) -> None:
        super().__post_init__()
        self._members: dict[str, Model] = {}
        for role in PAIR_ROLES if self.mixing == "sgd" else ROLES:
            if member := getattr(self, role):
                if member.members():
                    raise ValueError(f"{role} must not be a fusion itself.")
                setattr(self, role, replace(member))  # an unfitted copy
                epochs = {"epochs": self.epochs} if self.epochs and isinstance(member, IterativeModel) else {}
                self._members[role] = replace(member, seed=self.seed, device=self.device, **epochs)

    @property
    def is_calibrated(self) -> bool:
        return True

    def members(self) -> dict[str, Model]:
        """Return the members by role. Once the fusion is fitted they are too, with calibrated preferences."""
        return self._members

    def get_reported_parts(self) -> dict[str, Model]:
        """Return the fitted members, and beside any further members the fusion of the first two alone."""
        parts = {role: member for role, member in self._members.items() if member.fitted_state}
        if len(self._members) > len(PAIR_ROLES):
            heads = {task: self.get_head(task).select_pair() for task in self.get_fitted_state().heads}
            parts["pair"] = replace(self, rules=None, knn=None).copy_with_state(
                FittedState(self.catalogue, heads, FitSummary())
            )
        return parts

    def set_fitted_state(self, state: FittedState) -> None:
        super().set_fitted_state(state)
        self._members, heads = dict(self._members), cast(dict[Task, FusionHead], state.heads)
        for role in self._members:
            if members := {task: head.members[role] for task, head in heads.items() if role in head.members}:
                calibration = members["preference"].calibration if "preference" in members else None
                summary = state.summary.members.get(role, FitSummary())
                member_state = FittedState(
                    state.catalogue, {task: each.head for task, each in members.items()}, summary, calibration
                )
                self._members[role] = self._members[role].copy_with_state(member_state)
                setattr(self, role, getattr(self, role).copy_with_state(member_state))

    def explain(self, history: History, k: int = 10, exclude_seen: bool | None = None) -> pd.DataFrame:
        """Return `recommend`, with a column for each member's share of a score, and θ in `attrs["theta"]`.

        A share is how far a term of h lifts the item above the average item, out of all such lifts.
        """
        history = list(history) if isinstance(history, Iterator) else history  # it is read twice
        best, head = self.recommend(history, k, exclude_seen), self.get_head("preference")
        if best.attrs["fallback"]:
            return best
        query = Queries.from_log(parse_history(history, self.catalogue.lookup)[0])
        terms, best.attrs["theta"] = head.combiner.compute_terms(list(head.members.values()), query)
        lifts = (terms - terms.mean(1, keepdim=True))[
            :, self.catalogue.items.get_indexer(best["item"])
        ].clamp(min=0)
        shares = (lifts / lifts.sum(0)).nan_to_num().cpu().numpy()
        return best.assign(**dict(zip([*head.members, "correction"], shares, strict=False)))

    def with_theta(self, theta: float) -> Self:
        """Return a copy that ranks with this θ for every history, and without the reranker."""
        if not 0 <= theta <= 1:
            raise ValueError(f"theta must be from 0 to 1, not {theta}.")
        state, head = self.get_fitted_state(), self.get_head("preference")
        heads: dict[Task, Head] = {
            **state.heads,
            "preference": replace(head, combiner=head.combiner.fix_theta(float(theta))),
        }
        return self.copy_with_state(replace(state, heads=heads))

    def list_tasks(self, log: Log) -> list[Task]:
        long_term, short_term = (self._members[role].list_tasks(log) for role in PAIR_ROLES)
        if shared := [task for task in long_term if task in short_term]:
            return shared
        raise ValueError("long_term and short_term have no head in common. Give them the same feedback.")

    def check_limits(self, log: Log, task: Task) -> None:
        for member in self._select_members(task).values():
            member.check_limits(log, task)

    def describe_log(self, log: Log) -> FitSummary:
        return FitSummary(members={role: member.describe_log(log) for role, member in self._members.items()})

    def plan_training(self, log: Log, task: Task, protocol: str, every_epoch: bool) -> TrainingPlan:
        """Epoch e fuses the members at epoch e. A member with fewer epochs stays at its last."""
        models = self._select_members(task)
        try:
            validation = split_validation(log, protocol)
            if validation.train.lengths.max() < 2:
                raise InsufficientDataError("Without its targets, no history has two events.")
            plans = {
                role: plan_training(model, log, task, protocol, validation) for role, model in models.items()
            }
        except InsufficientDataError as error:
            raise InsufficientDataError(
                f"RALST needs a validation split, and {log.name} is too small. {error}"
            ) from None
        epoch_count = max(plan.epoch_count for plan in plans.values())

        def iter_results() -> Iterator[EpochResult | None]:
            fitted_to: dict[str, Head] = {}
            for epoch, results in enumerate(iter_plans(plans), 1):
                if not every_epoch and epoch < epoch_count:
                    yield None
                    continue
                if any(each.validation_head is not fitted_to.get(role) for role, each in results.items()):
                    fitted_to = {role: each.validation_head for role, each in results.items()}
                    members = {
                        role: Member(each.name, fitted_to[role], each.log_smoothing)
                        for role, each in models.items()
                    }
                    head, summary = fit_fusion_head(self, members, task, validation, log)
                summaries = {role: each.summary for role, each in results.items()}
                summary = summary.merge(FitSummary({f"{task}_epochs": epoch}, members=summaries))
                yield EpochResult(
                    head.replace_heads({role: each.head for role, each in results.items()}), summary
                )

        return TrainingPlan(epoch_count, iter_results())

    def load_head(self, task: Task, state: State) -> Head:
        members = {}
        for role, model in self._select_members(task).items():
            head, calibration = (
                model.load_head(task, select_state(state, f"members.{role}")),
                load_calibration(state, f"calibrations.{role}"),
            )
            members[role] = Member(model.name, head, model.log_smoothing, calibration)
        combiner, pair = (select_state(state, name) for name in ("combiner", "pair"))
        return FusionHead(
            members,
            load_combiner(combiner, self.torch_device),
            load_combiner(pair, self.torch_device) if pair else None,
        )

    def _select_members(self, task: Task) -> dict[str, Model]:
        return {
            role: each for role, each in self._members.items() if role in PAIR_ROLES or task == "preference"
        }
