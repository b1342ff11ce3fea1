"""An embedding and an optimizer that touch only a batch's rows, whatever the catalogue's size."""

import torch
from torch import Tensor, nn

from seqrec_lib.models.neural.backends.reference import OptimizerStep, ReferenceBackend, RowGradients, Slot

ADAM_BETA2 = 0.999


class RowSparseEmbedding(nn.Module):
    """In training, it records the rows that it returned, for `RowSparseOptimizer`."""

    def __init__(self, row_count: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(row_count, width), requires_grad=False)
        self.lookups: list[tuple[Tensor, Tensor]] = []  # rows, and values that `backward` gives a gradient
        self.gradients: RowGradients = []  # those that were computed without autograd

    def forward(self, rows: Tensor) -> Tensor:
        values = self.weight.index_select(0, rows)
        if self.training:
            self.lookups.append((rows, values.requires_grad_()))
        return values

    def list_gradients(self) -> RowGradients:
        return self.gradients + [
            (rows, values.grad) for rows, values in self.lookups if values.grad is not None
        ]


class RowSparseOptimizer:
    """Adam or Adagrad, with decoupled weight decay.

    A row without a gradient keeps its weights and moments.
    """

    def __init__(
        self,
        network: nn.Module,
        backend: ReferenceBackend,
        is_adam: bool,
        rate: float,
        beta1: float,
        weight_decay: float,
    ) -> None:
        self.backend, self.is_adam, self.step_count = backend, is_adam, 0
        beta2, gain = (ADAM_BETA2, 1 - ADAM_BETA2) if is_adam else (1.0, 1.0)
        self.settings = OptimizerStep(rate, beta1, beta2, gain, 1 - rate * weight_decay)
        self.sparse = {
            each: self._create_slot(each.weight)
            for each in network.modules()
            if isinstance(each, RowSparseEmbedding)
        }
        self.dense = {each: self._create_slot(each) for each in network.parameters() if each.requires_grad}

    @property
    def moments(self) -> list[Tensor]:
        return [slot.moments for slot in (*self.sparse.values(), *self.dense.values())]

    def advance_rate(self) -> float:
        """Count a step, and return its learning rate with Adam's bias correction."""
        self.step_count += 1
        rate, beta1, beta2, *_ = self.settings
        return (
            rate * ((1 - beta2**self.step_count) ** 0.5 / (1 - beta1**self.step_count))
            if self.is_adam
            else rate
        )

    def clear_gradients(self) -> None:
        for embedding in self.sparse:
            embedding.lookups.clear()
            embedding.gradients.clear()
        for parameter in self.dense:
            parameter.grad = None

    def apply_gradients(self, rate: Tensor | float) -> None:
        step, slots, gradients = OptimizerStep(rate, *self.settings[1:]), [], []
        for embedding, slot in self.sparse.items():
            if row_gradients := embedding.list_gradients():
                self.backend.update_rows(slot, row_gradients, step)
        for parameter, slot in self.dense.items():
            if (gradient := parameter.grad) is not None:
                slots.append(slot)
                gradients.append(gradient if gradient.ndim == 2 else gradient.reshape(slot.weight.shape))
        if slots:
            self.backend.update_dense(slots, gradients, step)

    def _create_slot(self, parameter: Tensor) -> Slot:
        weight = torch.atleast_2d(parameter.detach()).flatten(1)
        return Slot(weight, weight.new_zeros(2, *weight.shape), self.backend.create_accumulator(weight))
