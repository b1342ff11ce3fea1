import pytest
import torch
from torch.testing import assert_close

from seqrec_lib.models.neural.backends.cpu import CpuBackend
from seqrec_lib.models.neural.backends.reference import OptimizerStep, ReferenceBackend, Slot
from seqrec_lib.models.neural.optimizer import RowSparseOptimizer

every_backend = pytest.mark.parametrize(
    "backend", [ReferenceBackend(), CpuBackend()], ids=["reference", "cpu"]
)


@every_backend
def test_update_rows_sums_repeated_row_gradients_before_squaring(backend):
    weight = torch.zeros(3, 1)
    slot = Slot(weight, torch.zeros(2, 3, 1), backend.create_accumulator(weight))
    gradients = [
        (torch.tensor([2, 2]), torch.tensor([[1.0], [2.0]])),
        (torch.tensor([2]), torch.tensor([[1.0]])),
    ]
    adagrad_step = OptimizerStep(rate=0.1, beta1=0.0, beta2=1.0, gain=1.0, decay_factor=1.0)
    backend.update_rows(slot, gradients, adagrad_step)
    assert not slot.accumulator.any()
    assert slot.moments[1, :, 0].tolist() == [0, 0, 16]
    assert weight[:, 0].tolist() == pytest.approx([0, 0, -0.1])


@every_backend
@pytest.mark.parametrize("name", ["adam", "adagrad"])
def test_row_sparse_optimizer_matches_torch_optimizer(backend, name):
    torch.manual_seed(0)
    expected = torch.randn(4, 20, requires_grad=True)
    actual = torch.nn.Parameter(expected.detach().clone())
    if name == "adam":
        reference, beta1, weight_decay = torch.optim.AdamW([expected], 0.1, weight_decay=0.2), 0.9, 0.2
    else:
        reference, beta1, weight_decay = torch.optim.Adagrad([expected], 0.1), 0.0, 0.0
    network = torch.nn.ParameterList([actual])
    optimizer = RowSparseOptimizer(network, backend, name == "adam", 0.1, beta1, weight_decay)
    for _ in range(5):
        reference.zero_grad()
        optimizer.clear_gradients()
        (expected.exp().sum() + actual.exp().sum()).backward()
        reference.step()
        optimizer.apply_gradients(optimizer.advance_rate())
    assert_close(actual.detach(), expected.detach(), rtol=1e-4, atol=1e-4)
