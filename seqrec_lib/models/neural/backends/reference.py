"""A training step's hot spots in plain torch. They define what the other back ends must compute."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from seqrec_lib.models.neural.cells import gru_cell, unroll_cell
from seqrec_lib.models.neural.losses import Loss
from seqrec_lib.models.neural.sampling import PooledDropout

EPSILON = 1e-8

type Kernels = Literal["auto", "eager", "compiled"]
type Dropout = Callable[[Tensor], Tensor]
type RowGradients = list[tuple[Tensor, Tensor]]  # row indices, which may repeat, and their gradients


class LossConfig(NamedTuple):
    name: str
    function: Loss
    penalty: float  # λ of BPR-max, for a kernel that replaces `function`
    log_q: Tensor  # per item, the amount subtracted from its score as a negative
    target_log_q: Tensor  # and as the target


class SeenItems(NamedTuple):
    """Target n's history holds item j if `first[n] <= last_read[j, n % lanes] <= last[n]`. All are events."""

    last_read: Tensor  # [item, lane]
    first: Tensor
    last: Tensor


class LossGradients(NamedTuple):
    """A loss, and its gradients for the outputs and for the items in `rows`, which may repeat."""

    loss: Tensor
    outputs: Tensor
    rows: Tensor
    vectors: Tensor
    bias: Tensor


class OptimizerStep(NamedTuple):
    """m ← beta1·m + (1 − beta1)·g;  v ← beta2·v + gain·g²;  w ← decay_factor·w − rate·m / √v

    Adam has gain = 1 − beta2. Adagrad has beta2 = gain = 1.
    """

    rate: Any  # a float, or a scalar tensor in a captured step
    beta1: float
    beta2: float
    gain: float
    decay_factor: float


@dataclass(frozen=True)
class Slot:
    """A parameter as a matrix, with its optimizer state."""

    weight: Tensor
    moments: Tensor  # [2, row, column]
    accumulator: Tensor  # for summing the gradients of repeated rows; zero between steps

    @cached_property
    def arrays(self) -> tuple[np.ndarray, ...]:
        """The weight and its two moments as NumPy views, for the CPU's kernels."""
        return self.weight.numpy(), *self.moments.numpy()


class ReferenceBackend:
    has_static_shapes = False  # whether every step needs the same shapes

    def apply_gru_cell(self, gates: Tensor, state: Tensor, recurrent: Tensor) -> Tensor:
        return gru_cell(gates, state, recurrent)

    def run_recurrence(self, gates: Tensor, carry: Tensor, state: Tensor, recurrent: Tensor) -> Tensor:
        """Return the GRU's states [step, lane, hidden]."""
        return unroll_cell(self.apply_gru_cell, gates, carry, state, recurrent)

    def compute_loss_gradients(
        self,
        config: LossConfig,
        outputs: Tensor,
        vectors: Tensor,
        bias: Tensor,
        target: Tensor,
        candidate: Tensor,
        weight: Tensor,
        seen: SeenItems | None = None,
    ) -> LossGradients:
        """Differentiate the weighted loss, where score(j) = output · vectors[j] + bias[j]."""
        rows, n, mask = torch.cat([target, candidate]), len(target), candidate != target[:, None]
        if seen is not None:
            last_read = seen.last_read[candidate].T.repeat(n // seen.last_read.shape[1], 1)
            mask = mask & ((last_read < seen.first[:, None]) | (last_read > seen.last[:, None]))
        inputs = [each.detach().requires_grad_() for each in (outputs, vectors[rows], bias[rows])]
        (target_vectors, negative_vectors), (target_bias, negative_bias) = (
            each.split([n, len(candidate)]) for each in inputs[1:]
        )
        positive = (
            (inputs[0] * target_vectors).sum(1) + target_bias.squeeze(1) - config.target_log_q.take(target)
        )
        negative = torch.addmm(
            negative_bias.squeeze(1) - config.log_q.take(candidate), inputs[0], negative_vectors.T
        )
        if (losses := config.function(positive, negative, mask)).shape != weight.shape:
            raise ValueError(
                f"The {config.name} loss has shape {tuple(losses.shape)}, not [target] = ({n},)."
            )
        loss = weight @ losses
        gradients = torch.autograd.grad(loss, inputs)
        return LossGradients(loss.detach(), gradients[0], rows, *gradients[1:])

    def create_accumulator(self, weight: Tensor) -> Tensor:
        return torch.zeros_like(weight)

    def sum_repeated_rows(self, accumulator: Tensor, rows: Tensor, gradient: Tensor) -> Tensor:
        """Return, at each occurrence of a row, the sum of that row's gradients."""
        total = accumulator.index_put_((rows,), gradient, accumulate=True)[rows]
        accumulator.index_fill_(0, rows, 0)
        return total

    def update_rows(self, slot: Slot, gradients: RowGradients, step: OptimizerStep) -> None:
        """Update the rows that have a gradient.

        Finding the distinct rows would make a GPU wait for the host.
        """
        rows, gradient = (torch.cat(each) for each in zip(*gradients, strict=True))
        selected = Slot(slot.weight[rows], slot.moments[:, rows], slot.accumulator)
        self.update_dense([selected], [self.sum_repeated_rows(slot.accumulator, rows, gradient)], step)
        slot.weight[rows], slot.moments[:, rows] = selected.weight, selected.moments

    def update_dense(self, slots: list[Slot], gradients: list[Tensor], step: OptimizerStep) -> None:
        weights, first, second = (
            [each.weight for each in slots],
            *([each.moments[n] for each in slots] for n in (0, 1)),
        )
        torch._foreach_lerp_(first, gradients, 1 - step.beta1)
        torch._foreach_mul_(second, step.beta2)
        torch._foreach_addcmul_(second, gradients, gradients, step.gain)
        denominators = torch._foreach_sqrt(second)
        torch._foreach_add_(denominators, EPSILON)
        torch._foreach_div_(denominators, step.rate)
        torch._foreach_mul_(weights, step.decay_factor)
        torch._foreach_addcdiv_(weights, first, denominators, -1)

    def create_dropout(
        self, rate: float, max_size: int, generator: torch.Generator, rng: np.random.Generator
    ) -> Dropout:
        return PooledDropout(rate, max_size, generator, rng)

    def prepare_step(self, step: Callable[..., None], generator: torch.Generator) -> Callable[..., None]:
        """Return the function to call in place of `step`."""
        return step


class CompiledBackend(ReferenceBackend):
    """Fuses the element-wise work of the GRU cell and of the loss with `torch.compile`."""

    def __init__(self) -> None:
        self.compile_once = cache(torch.compile)

    def apply_gru_cell(self, gates: Tensor, state: Tensor, recurrent: Tensor) -> Tensor:
        return self.compile_once(gru_cell)(gates, state, recurrent)

    def compute_loss_gradients(self, config: LossConfig, *arguments: Any, **keywords: Any) -> LossGradients:
        return super().compute_loss_gradients(
            config._replace(function=self.compile_once(config.function)), *arguments, **keywords
        )
