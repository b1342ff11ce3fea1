import numpy as np
import pytest
from numpy.testing import assert_allclose

from seqrec_lib.models.factors.solvers import Noise, Prior, sample_drifts, solve_rows

f32 = np.float32
NOISE = Noise(variance=0.5, drift_variance=0.3, drift_decay=0.9)
DRIFTLESS_NOISE = NOISE._replace(drift_variance=0.0)


def compute_drift_covariance(event_count, noise=NOISE):
    return noise.drift_variance * noise.drift_decay ** abs(np.subtract.outer(*[np.arange(event_count)] * 2))


@pytest.fixture
def problem():
    """The arguments `other`, `value`, `design` and `prior` of `solve_rows`."""
    rng = np.random.default_rng(0)
    root = rng.normal(size=(4, 4))
    prior = Prior(
        *(x.astype(f32) for x in (root @ root.T + np.eye(4), rng.normal(size=4), rng.normal(size=(30, 4))))
    )
    return (
        rng.integers(30, size=250).astype(np.int32),
        *(rng.normal(size=shape).astype(f32) for shape in (250, (30, 4))),
        prior,
    )


def solve_problem(problem, starts, ends, noise, draws, precision_weight=1.0):
    means, drifts = np.empty_like(draws), np.empty(len(draws), f32)
    weights = np.full(len(ends), precision_weight, f32)
    solve_rows(np.array(starts), np.array(ends), *problem, noise, weights, draws, means, drifts)
    return means, drifts


@pytest.mark.parametrize("noise", [NOISE, DRIFTLESS_NOISE])
@pytest.mark.parametrize("precision_weight", [1.0, 0.4])
def test_solve_rows_matches_dense_posterior_mean(problem, noise, precision_weight):
    other, value, design, prior = problem
    starts, ends = [0, 0, 0, 0, 240], [1, 7, 7, 240, 250]  # prefixes, one of several chunks, and a new row
    means, drifts = solve_problem(problem, starts, ends, noise, np.zeros((5, 4), f32), precision_weight)
    for start, end, mean, drift in zip(starts, ends, means, drifts, strict=True):
        n, x, y = end - start, design[other[start:end]], value[start:end]
        covariance = compute_drift_covariance(n + 1, noise)
        inverse = np.linalg.inv(covariance[:n, :n] + noise.variance * np.eye(n))
        precision_mean = prior.precision_mean + prior.neighbour_term[other[start:end]].sum(0) / n**0.5
        expected = np.linalg.solve(
            prior.precision + precision_weight * x.T @ inverse @ x,
            precision_mean + precision_weight * x.T @ inverse @ y,
        )
        assert_allclose(mean, expected, atol=1e-4)
        assert drift == pytest.approx(covariance[n, :n] @ inverse @ (y - x @ expected), abs=1e-4)


def test_solve_rows_draws_have_posterior_covariance(problem):
    other, _, design, prior = problem
    draws, x = np.eye(4, dtype=f32), design[other[:5]]
    means, _ = solve_problem(problem, [0] * 4, [5] * 4, DRIFTLESS_NOISE, draws)
    assert_allclose(
        (draws - means).T @ (draws - means), np.linalg.inv(prior.precision + x.T @ x / 0.5), atol=1e-5
    )


def test_sample_drifts_has_posterior_mean_and_covariance():
    residual, prior = np.array([1, 0.5, -1, 2, 0], f32), compute_drift_covariance(5)
    gain = prior @ np.linalg.inv(prior + NOISE.variance * np.eye(5))
    draws = np.vstack([np.zeros(5), np.eye(5)]).astype(f32)
    drifts = sample_drifts(np.arange(0, 31, 5), np.tile(residual, 6), NOISE, draws.ravel())
    mean, *samples = drifts.reshape(6, 5)
    assert_allclose(mean, gain @ residual, atol=1e-5)
    assert_allclose((samples - mean).T @ (samples - mean), prior - gain @ prior, atol=1e-5)
