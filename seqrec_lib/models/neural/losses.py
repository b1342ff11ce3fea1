"""The seven losses, each a pure function of scores.

    positive  [targets]             r⁺, the score of the item that came next
    negative  [targets, negatives]  r⁻
    mask      [targets, negatives]  false where a negative is the row's own target or a seen item

Each returns one loss per target.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from seqrec_lib.runtime.fingerprint import hash_definition

type Loss = Callable[[Tensor, Tensor, Tensor], Tensor]

EXCLUDED = -1e30  # exp gives 0 as it does for -inf, but a row with no unmasked negative stays free of NaN


class RegisteredLoss(NamedTuple):
    name: str
    function: Loss
    source_digest: str | None

    def __reduce__(self) -> tuple[Any, ...]:
        """Unpickling registers it, so that a worker process knows a user's loss."""
        return _restore_loss, tuple(self)


LOSSES: dict[str, RegisteredLoss] = {}


def register_loss[F: Loss](name: str) -> Callable[[F], F]:
    """Return a decorator that makes a function of (positive, negative, mask) a loss of every neural model.

    Args:
        name: The value of the `loss` setting that selects it.
    """

    def register(function: F) -> F:
        if name in LOSSES and LOSSES[name].function.__module__ == __name__:
            raise ValueError(f"name={name!r} belongs to a built-in loss. Choose another.")
        LOSSES[name] = RegisteredLoss(name, function, hash_definition(function))
        return function

    return register


def _restore_loss(name: str, function: Loss, source_digest: str | None) -> RegisteredLoss:
    LOSSES[name] = RegisteredLoss(name, function, source_digest)
    return LOSSES[name]


@register_loss("sampled-softmax")
@register_loss("softmax")
def compute_softmax_loss(positive: Tensor, negative: Tensor, mask: Tensor) -> Tensor:
    """−log(e^r⁺ / (e^r⁺ + Σ e^r⁻)), over all items, or over a sample with each score less its log Q."""
    return torch.logaddexp(positive, negative.where(mask, EXCLUDED).logsumexp(1)) - positive


@register_loss("pointwise")
def compute_pointwise_loss(positive: Tensor, negative: Tensor, mask: Tensor) -> Tensor:
    """−log σ(r⁺) − Σ log σ(−r⁻)"""
    return -logsigmoid(positive) - (mask * logsigmoid(-negative)).sum(1)


@register_loss("bpr")
def compute_bpr_loss(positive: Tensor, negative: Tensor, mask: Tensor) -> Tensor:
    """The mean of −log σ(r⁺ − r⁻)"""
    return _compute_masked_mean(-logsigmoid(positive[:, None] - negative), mask)


@register_loss("top1")
def compute_top1_loss(positive: Tensor, negative: Tensor, mask: Tensor) -> Tensor:
    """The mean of σ(r⁻ − r⁺) + σ(r⁻²)"""
    return _compute_masked_mean(_compute_top1_terms(positive, negative), mask)


@register_loss("bpr-max")
def compute_bpr_max_loss(positive: Tensor, negative: Tensor, mask: Tensor, penalty: float = 1.0) -> Tensor:
    """−log Σ s·σ(r⁺ − r⁻) + λ Σ s·r⁻², where s is the softmax of r⁻ and λ is `penalty`"""
    log_s = negative.where(mask, EXCLUDED).log_softmax(1)
    ranking = -(log_s + logsigmoid(positive[:, None] - negative)).logsumexp(1)
    return mask.any(1) * (ranking + penalty * (log_s.exp() * negative**2).sum(1))


@register_loss("top1-max")
def compute_top1_max_loss(positive: Tensor, negative: Tensor, mask: Tensor) -> Tensor:
    """Σ s·(σ(r⁻ − r⁺) + σ(r⁻²)), where s is the softmax of r⁻"""
    s = mask * negative.where(mask, EXCLUDED).softmax(1)
    return (s * _compute_top1_terms(positive, negative)).sum(1)


def _compute_top1_terms(positive: Tensor, negative: Tensor) -> Tensor:
    return (negative - positive[:, None]).sigmoid() + (negative**2).sigmoid()


def _compute_masked_mean(terms: Tensor, mask: Tensor) -> Tensor:
    return (mask * terms).sum(1) / mask.sum(1).clamp(min=1)


BUILT_IN_LOSSES = tuple(LOSSES)
