"""The paper's fusion: one θ, fitted by SGD on the squared error."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Self, cast

import torch
from torch import Tensor

from seqrec_lib.data.catalogue import RatingScale
from seqrec_lib.data.log import Queries
from seqrec_lib.metrics.top_k import RatingPredictor, Scorer
from seqrec_lib.models.calibration import CalibratedHead
from seqrec_lib.models.fusion.members import Member
from seqrec_lib.runtime.state import State, flatten_state

INITIAL_THETA = 0.5


@dataclass(frozen=True)
class ThetaMixture:
    """h = θ · short-term + (1 − θ) · long-term, of calibrated preferences, or of ratings clipped to
    `scale`.
    """

    theta: float
    scale: RatingScale | None

    def state_dict(self) -> State:
        return flatten_state(theta=self.theta, scale=self.scale)

    def fix_theta(self, theta: float) -> Self:
        return replace(self, theta=theta)

    def encode_members(self, members: list[Member], queries: Queries) -> Scorer | RatingPredictor:
        long_term, short_term = (self._encode_member(each, queries) for each in members)
        return lambda *indices: torch.lerp(long_term(*indices), short_term(*indices), self.theta)

    def compute_terms(self, members: list[Member], query: Queries) -> tuple[Tensor, float]:
        """For one query, return each member's term of h [member, item], and θ."""
        long_term, short_term = (self._encode_member(each, query)(slice(0, 1)) for each in members)
        return torch.cat([(1 - self.theta) * long_term, self.theta * short_term]), self.theta

    def _encode_member(self, member: Member, queries: Queries) -> Callable[..., Tensor]:
        if member.calibration:
            return CalibratedHead(member.head, member.calibration).encode(queries)
        predictor, scale = member.head.encode(queries), cast(RatingScale, self.scale)
        return lambda query, item: predictor(query, item).clamp(scale.low, scale.high)


def fit_theta(long_term: Tensor, short_term: Tensor, label: Tensor, user: Tensor, rate: float) -> list[float]:
    """Return θ at the start and after each user: an SGD step on that user's mean of ½(h − label)², in [0, 1].

    With h = long_term + θ·gap, the gradient is θ·mean(gap²) − mean(gap·(label − long_term)). Those means
    do not depend on θ, so the device computes them for all users at once.
    """
    gap = short_term - long_term
    users, row, example_counts = user.unique(return_inverse=True, return_counts=True)
    terms = torch.stack([gap * gap, gap * (label - long_term)], 1)
    means = (
        terms.new_zeros(len(users), 2).index_put_((row,), terms, accumulate=True) / example_counts[:, None]
    )

    def update_theta(theta: float, mean: list[float]) -> float:
        return min(max(theta - rate * (theta * mean[0] - mean[1]), 0.0), 1.0)

    return list(accumulate(means.tolist(), update_theta, initial=INITIAL_THETA))
