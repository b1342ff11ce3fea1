"""Maps a model's ranking scores to probabilities, so that a fusion can compare its members."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from seqrec_lib.data.log import Queries
from seqrec_lib.metrics.top_k import Scorer
from seqrec_lib.runtime.state import State, load_tuple
from seqrec_lib.training.protocols import Head

NEWTON_STEPS = 12
STEP_SIZES = (1.0, 0.5, 0.1, 0.01, 0.0)
MIN_SLOPE = 0.01  # per standard deviation: a calibration never reverses or erases a ranking
MIN_SPREAD = 0.02  # scores that are almost constant on validation may vary later, and must not be magnified


class Calibration(NamedTuple):
    """preference = σ(slope · to_log_scores(score) + intercept)"""

    slope: float
    intercept: float
    log_smoothing: float | None = None

    def apply(self, scores: Tensor) -> Tensor:
        # In float32, σ rounds to 1 from 17 up, which would tie the best items.
        return (self.slope * to_log_scores(scores.double(), self.log_smoothing) + self.intercept).sigmoid_()


class CalibratedHead(NamedTuple):
    head: Head
    calibration: Calibration

    def encode(self, queries: Queries) -> Scorer:
        scorer = self.head.encode(queries)
        return lambda block: self.calibration.apply(scorer(block))


def load_calibration(state: State, prefix: str) -> Calibration | None:
    return load_tuple(Calibration, state, prefix) if f"{prefix}.slope" in state else None


def to_log_scores(scores: Tensor, log_smoothing: float | None) -> Tensor:
    """Put counts on a scale where they add up, as log-probabilities do."""
    return scores if log_smoothing is None else (scores + log_smoothing).log_()


def fit_calibration(scores: Tensor, labels: Tensor, log_smoothing: float | None = None) -> Calibration:
    """Fit a logistic regression by Newton's method, with a unit ridge that keeps the slope finite."""
    scores = to_log_scores(scores, log_smoothing)
    if len(scores) < 2 or scores.std() < MIN_SPREAD:
        return Calibration(1.0, -float(scores.mean().nan_to_num()), log_smoothing)
    mean, spread = scores.mean(), scores.std()
    x = torch.stack([(scores - mean) / spread, torch.ones_like(scores)])
    w, step_sizes = scores.new_zeros(2), scores.new_tensor(STEP_SIZES)[:, None]
    for _ in range(NEWTON_STEPS):
        p = (w @ x).sigmoid()
        hessian = (x * (p * (1 - p))) @ x.T + torch.eye(2, device=x.device)
        candidates = w - step_sizes * torch.linalg.solve_ex(hessian, x @ (p - labels) + w).result
        losses = binary_cross_entropy_with_logits(
            candidates @ x, labels.expand(len(candidates), -1), reduction="none"
        )
        w = candidates.index_select(0, (losses.sum(1) + candidates.square().sum(1) / 2).argmin()[None])[0]
    slope = w[0].clamp(min=MIN_SLOPE) / spread
    return Calibration(float(slope), float(w[1] - slope * mean), log_smoothing)
