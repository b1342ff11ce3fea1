"""The losses: their definitions in `losses`, and their gradients in each back end."""

from functools import partial
from math import exp, log

import pytest
import torch
from helpers import small_gru
from torch.testing import assert_close

from seqrec_lib.models.neural.backends.cpu import CpuBackend
from seqrec_lib.models.neural.backends.reference import LossConfig, ReferenceBackend, SeenItems
from seqrec_lib.models.neural.losses import BUILT_IN_LOSSES, LOSSES
from seqrec_lib.report.toys import build_toy_log

PENALTY = 0.5  # λ of BPR-max

every_loss = pytest.mark.parametrize("loss", BUILT_IN_LOSSES)
every_backend = pytest.mark.parametrize(
    "backend", [ReferenceBackend(), CpuBackend()], ids=["reference", "cpu"]
)


def compute_sigmoid(x):
    return 1 / (1 + exp(-x))


def get_loss_function(loss):
    function = LOSSES[loss].function
    return partial(function, penalty=PENALTY) if loss == "bpr-max" else function


def build_config(loss, log_q, target_log_q):
    return LossConfig(loss, get_loss_function(loss), PENALTY, log_q, target_log_q)


def compute_score_gradients(backend, loss, scores, target, candidate):
    """Return the loss and its gradient for `scores` [target, item].

    The outputs are one-hot, so the item vectors equal the scores.
    """
    vectors, zeros = torch.tensor(scores).T.contiguous(), torch.zeros(len(scores[0]))
    tensors = torch.eye(len(target)), vectors, zeros[:, None]
    batch = torch.tensor(target), torch.tensor(candidate), torch.ones(len(target))
    gradients = backend.compute_loss_gradients(build_config(loss, zeros, zeros), *tensors, *batch)
    return gradients.loss, sum_item_gradients(gradients, len(vectors))[:, :-1].T


def sum_item_gradients(gradients, item_count):
    """Return [item, width + 1]: the dense gradient of the vectors, and that of the bias."""
    joined = torch.cat([gradients.vectors, gradients.bias], 1)
    return joined.new_zeros(item_count, joined.shape[1]).index_add(0, gradients.rows, joined)


@every_loss
def test_loss_matches_hand_computed_value(loss):
    s1, s4, sigmoid = exp(1) / (exp(1) + exp(4)), exp(4) / (exp(1) + exp(4)), compute_sigmoid
    expected = {
        "softmax": -log(exp(2) / (exp(1) + exp(2) + exp(4))),
        "sampled-softmax": -log(exp(2) / (exp(1) + exp(2) + exp(4))),
        "pointwise": -log(sigmoid(2)) - log(sigmoid(-1)) - log(sigmoid(-4)),
        "bpr": -(log(sigmoid(1)) + log(sigmoid(-2))) / 2,
        "top1": (sigmoid(-1) + sigmoid(1) + sigmoid(2) + sigmoid(16)) / 2,
        "bpr-max": -log(s1 * sigmoid(1) + s4 * sigmoid(-2)) + PENALTY * (s1 + 16 * s4),
        "top1-max": s1 * (sigmoid(-1) + sigmoid(1)) + s4 * (sigmoid(2) + sigmoid(16)),
    }
    positive, negative, mask = torch.tensor([2.0]), torch.tensor([[1.0, 4.0]]), torch.ones(1, 2, dtype=bool)
    assert get_loss_function(loss)(positive, negative, mask).item() == pytest.approx(expected[loss], rel=1e-6)


@every_loss
@pytest.mark.parametrize("output_scale", [0.1, 1, 3])
@pytest.mark.parametrize(("item_count", "candidate_count"), [(20, 77), (64, 2000), (500, 40)])
@pytest.mark.parametrize("masks_seen", [False, True])
def test_loss_kernel_matches_reference_backend(loss, output_scale, item_count, candidate_count, masks_seen):
    torch.manual_seed(0)
    inputs = [
        *torch.randn(2, item_count),
        output_scale * torch.randn(50, 7),
        torch.randn(item_count, 7),
        torch.randn(item_count, 1),
    ]
    target, candidate = torch.randint(item_count, (50,)), torch.randint(item_count, (candidate_count,))
    weight, first, seen = torch.rand(50).round(decimals=1), torch.randint(9, (50,)), None
    if masks_seen:
        seen = SeenItems(torch.randint(-1, 9, (item_count, 10), dtype=torch.int32), first, first + 2)

    def compute_gradients(backend, dtype):
        log_q, target_log_q, *tensors = (each.to(dtype) for each in inputs)
        result = backend.compute_loss_gradients(
            build_config(loss, log_q, target_log_q), *tensors, target, candidate, weight.to(dtype), seen
        )
        return result.loss, result.outputs, sum_item_gradients(result, item_count), result.rows.unique()

    actual = compute_gradients(CpuBackend(), torch.float32)
    expected = compute_gradients(ReferenceBackend(), torch.float64)
    assert_close(actual, expected, rtol=5e-4, atol=5e-4 * expected[1].abs().max().item(), check_dtype=False)


@every_backend
@every_loss
def test_compute_loss_gradients_masks_negative_equal_to_target(backend, loss):
    """Item 1 is the target of both rows."""
    scores = [[0.2, 0.5], [0.9, 1.0]]
    assert_close(
        compute_score_gradients(backend, loss, scores, [1, 1], [1, 1, 0]),
        compute_score_gradients(backend, loss, scores, [1, 1], [0]),
    )


@every_backend
@every_loss
def test_compute_loss_gradients_is_finite_without_negatives_and_at_large_margin(backend, loss):
    for candidate in (0, 1):
        total, gradients = compute_score_gradients(backend, loss, [[-100.0, 100.0]], [0], [candidate])
        assert total.isfinite() and gradients.isfinite().all()
    if loss in ("bpr", "softmax"):
        assert [total.item(), *gradients[0].tolist()] == pytest.approx([200, -1, 1])


@every_loss
def test_loss_learns_planted_cycle(loss):
    cycle = [f"i{n}" for n in range(30)] * 2
    model = small_gru(loss=loss, epochs=25, lanes=8, steps=4, learning_rate=0.02, score_penalty=0.1)
    model.fit(build_toy_log(*(" ".join(cycle[n : n + 6]) for n in range(30))))
    assert sum(model.recommend(cycle[n : n + 2])["item"][0] == cycle[n + 2] for n in range(30)) >= 24
