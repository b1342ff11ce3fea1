"""The gate, which weights a fusion's members by features of the history."""

from collections.abc import Callable
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from seqrec_lib.models.calibration import MIN_SPREAD
from seqrec_lib.runtime.state import State, select_state

type CaseLoss = Callable[[Tensor, Tensor], Tensor]  # scores and labels [case, candidate] -> a loss per case

WEIGHT_RIDGE, RANKING_BIAS_RIDGE, RATING_BIAS_RIDGE = 8.0, 0.125, 2.0
BEST_MEMBER_LOGIT = 3.0  # the initial lead of the better rating member


class CandidateBatch(NamedTuple):
    """A case is a history with some candidate items."""

    scores: Tensor  # [case, candidate, member]
    gate_features: Tensor  # [case, feature]
    case_features: Tensor  # [case, feature], which only the reranker reads
    candidate_features: Tensor  # [case, candidate, feature], likewise


class Standardizer(nn.Module):
    """Scales features to mean 0 and variance 1. It never extrapolates, and maps NaN to the mean."""

    def __init__(self, low: Tensor, high: Tensor, mean: Tensor, spread: Tensor) -> None:
        super().__init__()
        self.low, self.high, self.mean, self.spread = map(nn.Buffer, (low, high, mean, spread))

    @classmethod
    def from_features(cls, features: Tensor) -> Self:
        rows = features.flatten(0, -2)
        mean = rows.nanmean(0).nan_to_num()
        rows = rows.where(rows.isfinite(), mean)
        return cls(rows.amin(0), rows.amax(0), mean, rows.std(0, correction=0).clamp(min=1e-4))

    def forward(self, features: Tensor) -> Tensor:
        return ((features.clamp(self.low, self.high) - self.mean) / self.spread).nan_to_num()


class Gate(nn.Module):
    """weights = exp(bias + features @ weight) / spread.

    For ratings, which have no `spread`, they sum to 1.
    """

    def __init__(
        self, standardizer: Standardizer, bias: Tensor, weight: Tensor, spread: Tensor | None
    ) -> None:
        super().__init__()
        self.standardizer, self.spread = standardizer, None if spread is None else nn.Buffer(spread)
        self.bias, self.weight = (nn.Parameter(each, requires_grad=False) for each in (bias, weight))

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(
            Standardizer(**select_state(state, "standardizer")),
            state["bias"],
            state["weight"],
            state.get("spread"),
        )

    def forward(self, features: Tensor) -> Tensor:
        """Return the weights [case, member]."""
        logits = self.bias.addmm(self.standardizer(features), self.weight)
        return logits.softmax(1) if self.spread is None else logits.exp() / self.spread

    def compute_shares(self, standardized: Tensor) -> Tensor:
        return self.bias.addmm(standardized, self.weight).softmax(1)

    def mix_scores(self, batch: CandidateBatch) -> Tensor:
        return (batch.scores * self(batch.gate_features)[:, None]).sum(2)


def fit_gate(
    batch: CandidateBatch, labels: Tensor, loss: CaseLoss, is_ranking: bool, uses_features: bool
) -> Gate:
    """Minimise the summed loss. With few cases, a ridge holds the weights near their initial values.

    Rankings start from an even mixture. Ratings, where a weaker member does more harm, start from the best.
    """
    feature_count, member_count = batch.gate_features.shape[1], batch.scores.shape[2]
    initial_bias, spread = labels.new_zeros(1, member_count), None
    if is_ranking:
        spread = batch.scores.var(1, correction=0).mean(0).sqrt()
        spread = spread.where(spread >= MIN_SPREAD, MIN_SPREAD**2 / spread)  # a constant member gets weight 0
    else:
        initial_bias[
            0, torch.stack([loss(each, labels).sum() for each in batch.scores.unbind(2)]).argmin()
        ] = BEST_MEMBER_LOGIT
    gate = Gate(
        Standardizer.from_features(batch.gate_features),
        initial_bias.clone(),
        labels.new_zeros(feature_count, member_count),
        spread,
    )
    parameters = [each.requires_grad_() for each in (gate.bias, gate.weight)[: 1 + uses_features]]
    optimizer = torch.optim.LBFGS(parameters, max_iter=30, line_search_fn="strong_wolfe")
    bias_ridge = RANKING_BIAS_RIDGE if is_ranking else RATING_BIAS_RIDGE

    def compute_objective() -> Tensor:
        optimizer.zero_grad()
        ridge = (
            WEIGHT_RIDGE * gate.weight.square().sum() + bias_ridge * (gate.bias - initial_bias).square().sum()
        )
        total = (loss(gate.mix_scores(batch), labels).sum() + ridge) / len(labels)
        total.backward()
        return total

    optimizer.step(compute_objective)
    return gate.requires_grad_(False)
