"""Adapts the Numba kernels to the interface of `ReferenceBackend`."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqrec_lib.models.neural.backends import cpu_kernels, cpu_row_kernels
from seqrec_lib.models.neural.backends.reference import (
    EPSILON,
    LossConfig,
    LossGradients,
    OptimizerStep,
    ReferenceBackend,
    RowGradients,
    SeenItems,
    Slot,
)
from seqrec_lib.runtime.device import use_onednn_matmul

LOSS_KERNELS = {
    "softmax": cpu_kernels.SOFTMAX,
    "sampled-softmax": cpu_kernels.SOFTMAX,
    "pointwise": cpu_kernels.POINTWISE,
    "bpr": cpu_kernels.BPR,
    "top1": cpu_kernels.TOP1,
    "bpr-max": cpu_kernels.BPR_MAX,
    "top1-max": cpu_kernels.TOP1_MAX,
}


class GruRecurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gates: Tensor, carry: Tensor, state: Tensor, recurrent: Tensor) -> Tensor:
        before, new, after = (gates.new_empty(len(gates), *state.shape) for _ in range(3))
        products = torch.empty_like(gates)
        torch.mul(state, carry[0, :, None], out=before[0])
        arrays = _to_arrays(gates, carry, before, products, new, after)
        for t, (previous, product) in enumerate(zip(before.unbind(), products.unbind(), strict=True)):
            torch.mm(previous, recurrent, out=product)
            cpu_kernels.gru_forward(t, *arrays)
        ctx.save_for_backward(carry, before, products, new, recurrent)
        return after

    @staticmethod
    def backward(ctx: Any, d_after: Tensor) -> tuple[Tensor, None, None, Tensor]:
        carry, before, products, new, recurrent = ctx.saved_tensors
        d_before, d_gates = torch.zeros_like(before[0]), torch.empty_like(products)
        arrays = _to_arrays(d_after, carry, before, products, new, d_before, d_gates)
        transposed = recurrent.T.contiguous() if len(before) > 1 else recurrent
        for t in reversed(range(len(before))):
            cpu_kernels.gru_backward(t, *arrays)
            if t:
                d_before.addmm_(products[t], transposed)
        return d_gates, None, None, before.flatten(0, 1).T @ products.flatten(0, 1)


class CpuBackend(ReferenceBackend):
    def run_recurrence(self, gates: Tensor, carry: Tensor, state: Tensor, recurrent: Tensor) -> Tensor:
        return GruRecurrence.apply(gates, carry, state, recurrent)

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
        """An item that was drawn several times is scored once, and weighted by its count."""
        if config.name not in LOSS_KERNELS:
            return super().compute_loss_gradients(
                config, outputs, vectors, bias, target, candidate, weight, seen
            )
        rows, copies = cpu_row_kernels.merge_candidates(
            target.numpy(), np.sort(candidate.numpy().astype(np.int32))
        )
        h, table, *corrections = _to_arrays(outputs, vectors, bias, config.log_q, config.target_log_q)
        # The candidates' vectors, and later their gradient, are stored after the targets' gradient.
        # Torch aligns its memory and NumPy does not, which would make MKL round differently from run to run.
        d_vectors = torch.empty(len(rows), h.shape[1]).numpy()
        positive, shift = cpu_row_kernels.gather_rows(rows, h, table, *corrections, d_vectors[len(h) :])
        negative_embeddings = torch.from_numpy(d_vectors[len(h) :])
        with use_onednn_matmul(len(copies)):
            scores = outputs.mm(negative_embeddings.t())
            if seen is not None:
                cpu_kernels.mask_seen_negatives(scores.numpy(), rows[len(h) :], *_to_arrays(*seen))
            total, d_bias = cpu_kernels.differentiate_loss(
                LOSS_KERNELS[config.name],
                config.penalty,
                positive,
                scores.numpy(),
                shift,
                rows,
                copies,
                weight.numpy(),
            )
            d_outputs = scores.mm(negative_embeddings)
            torch.mm(scores.t(), outputs, out=negative_embeddings)
        cpu_row_kernels.add_target_gradients(rows, d_bias, h, table, d_outputs.numpy(), d_vectors)
        loss = torch.from_numpy(np.array(total, np.float32))
        return LossGradients(
            loss, d_outputs, *map(torch.from_numpy, (rows, d_vectors, d_bias.reshape(-1, 1)))
        )

    def create_accumulator(self, weight: Tensor) -> Tensor:
        return torch.zeros(len(weight), dtype=torch.int32)

    def update_rows(self, slot: Slot, gradients: RowGradients, step: OptimizerStep) -> None:
        arrays = tuple((rows.numpy(), gradient.contiguous().numpy()) for rows, gradient in gradients)
        cpu_row_kernels.update_rows(*slot.arrays, slot.accumulator.numpy(), arrays, (*step, EPSILON))

    def update_dense(self, slots: list[Slot], gradients: list[Tensor], step: OptimizerStep) -> None:
        for slot, gradient in zip(slots, gradients, strict=True):
            cpu_row_kernels.update_dense(*slot.arrays, gradient.contiguous().numpy(), (*step, EPSILON))


def _to_arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [each.contiguous().numpy() for each in tensors]
