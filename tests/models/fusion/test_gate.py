"""The gate, and the reranker that corrects its mixture, on planted cases."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from seqrec_lib.models.fusion.gate import CandidateBatch, Standardizer, fit_gate
from seqrec_lib.models.fusion.reranker import fit_reranker
from seqrec_lib.models.fusion.stacking import RankingStacker, RatingStacker


def draw_batch(case_count, candidate_count):
    torch.manual_seed(0)
    return CandidateBatch(
        scores=torch.randn(case_count, candidate_count, 2),
        gate_features=torch.randn(case_count, 2),
        case_features=torch.randn(case_count, 1),
        candidate_features=torch.randn(case_count, candidate_count, 1),
    )


def draw_labels(logits):
    """Return one-hot labels [case, candidate], sampled from the softmax of `logits`."""
    return torch.nn.functional.one_hot(torch.multinomial(logits.softmax(1), 1)[:, 0], logits.shape[1]).float()


def fit_ranking_gate(batch, labels, uses_features=True):
    return fit_gate(batch, labels, RankingStacker.compute_loss, is_ranking=True, uses_features=uses_features)


def fit_ranking_reranker(batch, mixed, labels):
    return fit_reranker(batch, mixed, labels, torch.arange(len(labels)), RankingStacker.compute_loss, seed=0)


def test_fit_gate_recovers_planted_ranking_weights():
    batch = draw_batch(8000, 10)
    planted = torch.stack([torch.full((8000,), 0.5), 1.5 * (0.4 * batch.gate_features[:, 0]).exp()], 1)
    labels = draw_labels((batch.scores * planted[:, None]).sum(2))
    rescaled = batch._replace(scores=batch.scores * torch.tensor([100, 1]))  # the fit is scale-invariant
    gate = fit_ranking_gate(rescaled, labels)
    assert_allclose(gate.bias.exp() / gate.spread, [[0.005, 1.5]], rtol=0.06)
    assert_allclose(gate.weight, [[0, 0.4], [0, 0]], atol=0.06)
    assert not fit_ranking_gate(rescaled, labels, uses_features=False).weight.any()


@pytest.mark.parametrize("theta", [0.2, 0.7])
def test_fit_gate_recovers_planted_rating_mixture(theta):
    batch = draw_batch(4000, 1)
    labels = torch.lerp(*batch.scores.unbind(2), theta) + 0.3 * torch.randn(4000, 1)
    gate = fit_gate(batch, labels, RatingStacker.compute_loss, is_ranking=False, uses_features=True)
    assert_allclose(gate(batch.gate_features).mean(0), [1 - theta, theta], atol=0.02)


def test_fit_gate_gives_near_zero_weight_to_constant_member():
    batch = draw_batch(200, 10)
    near_constant = batch._replace(scores=batch.scores * torch.tensor([1, 1e-6]))
    gate = fit_ranking_gate(near_constant, draw_labels(batch.scores[:, :, 0]))
    assert gate(batch.gate_features)[:, 1].max() < 0.01


def test_standardizer_clamps_to_fitted_range_and_maps_nan_to_mean():
    standardizer = Standardizer.from_features(torch.tensor([[1.0, np.nan], [3.0, np.nan]]))
    standardized = standardizer(torch.tensor([[9.0, 5.0], [np.nan, np.nan], [1.5, 0]]))
    assert standardized.tolist() == [[1, 0], [0, 0], [-0.5, 0]]


def test_fit_reranker_learns_planted_feature_interaction():
    batch = draw_batch(6000, 10)
    mixed, interaction = (
        batch.scores.sum(2),
        1.5 * batch.candidate_features[:, :, 0] * batch.case_features.sign(),
    )
    reranker = fit_ranking_reranker(batch, mixed, draw_labels(mixed + interaction))
    centred = [(each - each.mean(1, keepdim=True)).flatten() for each in (reranker(batch), interaction)]
    assert np.corrcoef(*centred)[0, 1] > 0.85


@pytest.mark.parametrize("case_count", [60, 400, 3000])
def test_fit_reranker_returns_none_for_noise_features(case_count):
    batch = draw_batch(case_count, 10)
    mixed = batch.scores.sum(2)
    assert fit_ranking_reranker(batch, mixed, draw_labels(mixed)) is None
