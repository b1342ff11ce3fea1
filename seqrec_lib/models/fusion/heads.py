"""A fusion's head: its members' heads and a combiner, which is fitted on validation events."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, Self

import torch

from seqrec_lib.data.catalogue import RatingScale
from seqrec_lib.data.log import Log, Queries
from seqrec_lib.data.splits import Split
from seqrec_lib.metrics.top_k import RatingPredictor, Scorer
from seqrec_lib.models.calibration import fit_calibration
from seqrec_lib.models.fusion.features import compute_item_features
from seqrec_lib.models.fusion.members import Member, score_validation
from seqrec_lib.models.fusion.stacking import RankingStacker, RatingStacker, Stacker
from seqrec_lib.models.fusion.theta import ThetaMixture, fit_theta
from seqrec_lib.runtime.state import State, flatten_state, load_tuple
from seqrec_lib.training.protocols import FitSummary, Head, Task


@dataclass(frozen=True, eq=False)
class FusionHead:
    members: dict[str, Member]  # by role; the long-term and the short-term one come first
    combiner: Any  # a ThetaMixture or a Stacker
    pair: Stacker | None = None  # of the first two members alone, if the fusion has more

    @property
    def demotes_seen(self) -> bool:
        return getattr(
            self.combiner, "demotes_seen", getattr(self.members["short_term"].head, "demotes_seen", False)
        )

    def encode(self, queries: Queries) -> Scorer | RatingPredictor:
        return self.combiner.encode_members(list(self.members.values()), queries)

    def state_dict(self) -> State:
        heads = {role: member.head for role, member in self.members.items()}
        calibrations = {role: member.calibration for role, member in self.members.items()}
        return flatten_state(members=heads, calibrations=calibrations, combiner=self.combiner, pair=self.pair)

    def select_pair(self) -> "FusionHead":
        return FusionHead(dict(list(self.members.items())[:2]), self.pair or self.combiner)

    def replace_heads(self, heads: Mapping[str, Head]) -> Self:
        return replace(
            self, members={role: each._replace(head=heads[role]) for role, each in self.members.items()}
        )


def load_combiner(state: State, device: torch.device) -> Any:
    scale = load_tuple(RatingScale, state, "scale") if "scale.mean" in state else None
    if "theta" in state:
        return ThetaMixture(float(state["theta"]), scale)
    return (RatingStacker if scale else RankingStacker).from_state(state, scale, device)


def fit_fusion_head(
    model: Any, members: dict[str, Member], task: Task, validation: Split, log: Log
) -> tuple[FusionHead, FitSummary]:
    """Fit the combiner of the RALST `model` to `members` from `validation.train`, for use on `log`."""
    device, scores, scale = model.torch_device, {}, RatingScale.from_log(log) if task == "stars" else None
    for role, member in members.items():
        # Every step below encodes the same queries, which is slow for a network.
        members[role] = member = member._replace(
            head=SimpleNamespace(encode=lru_cache(1)(member.head.encode))
        )
        if task == "preference" or model.mixing == "sgd":
            user, label, scores[role] = score_validation(member.head, task, validation, device)
        if task == "preference":
            calibration = fit_calibration(scores[role], label, member.log_smoothing)
            members[role], scores[role] = (
                member._replace(calibration=calibration),
                calibration.apply(scores[role]),
            )
    if model.mixing == "sgd":
        trace, gate = fit_theta(scores["long_term"], scores["short_term"], label, user, model.theta_rate), {}
        head = FusionHead(members, ThetaMixture(trace[-1], scale))
    else:
        stacker, theta = _fit_stacker(model, members, validation, log, scale)
        pair = (
            _fit_stacker(model, dict(list(members.items())[:2]), validation, log, scale)[0]
            if len(members) > 2
            else None
        )
        head, trace, gate = (
            FusionHead(members, stacker, pair),
            [theta],
            stacker.describe_gate(list(members.values())),
        )
    facts = {f"{task}_theta": trace[-1]} | ({f"{task}_gate": gate} if gate else {})
    return head, FitSummary(facts, traces={f"{task}_theta": trace})


def _fit_stacker(
    model: Any, members: dict[str, Member], validation: Split, log: Log, scale: RatingScale | None
) -> tuple[Stacker, float]:
    stacker_class, validation_scale = (
        (RatingStacker, RatingScale.from_log(validation.train)) if scale else (RankingStacker, None)
    )
    stacker = stacker_class(
        compute_item_features(validation.train), validation.exclude_seen, validation_scale, model.torch_device
    )
    stacker, theta = stacker.fit_weights(list(members.values()), validation, model.mixing, model.seed)
    if not scale:
        _, label, scores = score_validation(
            FusionHead(members, stacker), "preference", validation, model.torch_device
        )
        stacker = replace(stacker, calibration=fit_calibration(scores, label))
    return replace(stacker, item_features=compute_item_features(log), scale=scale), theta
