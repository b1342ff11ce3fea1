"""Solves for one side's vectors given the other side's: by least squares, or as the posterior of

    value = x · design[other] + drift + noise,    x ~ N(prior mean, precision⁻¹)

where the prior mean depends on which others a row has events with, and the drift is a slow random walk.
"""

from typing import NamedTuple

import numpy as np

from seqrec_lib.runtime.jit import kernel

f32 = np.float32
CHUNK_EVENTS = 96  # events per product; BLAS would start threads of its own for a larger one


class Prior(NamedTuple):
    """precision · mean = precision_mean + Σ neighbour_term[other] / √events"""

    precision: np.ndarray
    precision_mean: np.ndarray
    neighbour_term: np.ndarray


class Noise(NamedTuple):
    """drift ← drift_decay · drift + a random step, so that its variance stays at `drift_variance`."""

    variance: float
    drift_variance: float
    drift_decay: float


@kernel
def solve_rows(
    starts: np.ndarray,
    ends: np.ndarray,
    other: np.ndarray,
    value: np.ndarray,
    design: np.ndarray,
    prior: Prior,
    noise: Noise,
    precision_weight: np.ndarray,
    draws: np.ndarray,
    means: np.ndarray,
    drifts: np.ndarray,
) -> None:
    """For each span of events, write the mean of x and of the next drift, and turn normal `draws` into x's.

    A Kalman filter takes out of each event what the drift would have predicted, which leaves an ordinary
    regression. A longer span of the same row adds to the sums of the last, so the cost is linear.
    A span's variances are divided by its `precision_weight`.
    """
    width = design.shape[1]
    # The value is one more column, so that a product gives both sides of the normal equations.
    chunk, expected = np.empty((CHUNK_EVENTS, width + 1), f32), np.zeros(width + 1, f32)
    gram, product = np.zeros((width + 1, width + 1)), np.empty((width + 1, width + 1), f32)
    lower, neighbour_sum = np.empty((width + 1, width + 1)), np.zeros(width, f32)
    next_event, uncertainty, drift_decay = 0, 0.0, f32(noise.drift_decay)
    for q in range(len(ends)):
        if q == 0 or starts[q] != starts[q - 1]:
            gram.fill(0)
            expected.fill(0)
            neighbour_sum.fill(0)
            next_event, uncertainty = starts[q], noise.drift_variance
        while next_event < ends[q]:
            size = min(CHUNK_EVENTS, ends[q] - next_event)
            for n in range(size):
                row, j = chunk[n], other[next_event + n]
                gain, weight = (
                    f32(uncertainty / (uncertainty + noise.variance)),
                    f32((uncertainty + noise.variance) ** -0.5),
                )
                for a in range(width):
                    row[a] = design[j, a]
                    neighbour_sum[a] += prior.neighbour_term[j, a]
                row[width] = value[next_event + n]
                for a in range(width + 1):
                    innovation = row[a] - expected[a]
                    row[a], expected[a] = weight * innovation, drift_decay * (expected[a] + gain * innovation)
                uncertainty = (
                    noise.drift_decay**2 * (uncertainty * (1 - float(gain)) - noise.drift_variance)
                    + noise.drift_variance
                )
            np.dot(chunk[:size].T, chunk[:size], product)
            gram += product
            next_event += size
        for a in range(width):
            for b in range(a + 1):
                lower[a, b] = precision_weight[q] * gram[a, b] + prior.precision[a, b]
            precision_mean = prior.precision_mean[a] + neighbour_sum[a] / np.sqrt(
                max(next_event - starts[q], 1)
            )
            lower[width, a] = precision_weight[q] * gram[width, a] + precision_mean
        _factorize(lower)
        _substitute_back(lower, means[q], draws[q])
        drifts[q] = expected[width]
        for a in range(width):
            drifts[q] -= expected[a] * means[q, a]


@kernel
def _factorize(lower: np.ndarray) -> None:
    """Compute the Cholesky factor in place, and substitute forwards in the last row, the right-hand side."""
    for b in range(len(lower) - 1):
        scale = 1.0
        for a in range(b, len(lower)):
            residual = lower[a, b]
            for c in range(b):
                residual -= lower[a, c] * lower[b, c]
            if a == b:
                scale = max(residual, 1e-9) ** -0.5
            lower[a, b] = residual * scale


@kernel
def _substitute_back(lower: np.ndarray, mean: np.ndarray, draw: np.ndarray) -> None:
    for a in range(len(mean)):
        mean[a] = lower[-1, a]
        draw[a] += lower[-1, a]
    for a in range(len(mean) - 1, -1, -1):
        mean[a] /= lower[a, a]
        draw[a] /= lower[a, a]
        for c in range(a):
            mean[c] -= lower[a, c] * mean[a]
            draw[c] -= lower[a, c] * draw[a]


@kernel
def subtract_products(
    value: np.ndarray, row: np.ndarray, other: np.ndarray, vectors: np.ndarray, design: np.ndarray
) -> np.ndarray:
    residual = np.empty_like(value)
    for event in range(len(value)):
        remainder = value[event]
        for a in range(design.shape[1]):
            remainder -= vectors[row[event], a] * design[other[event], a]
        residual[event] = remainder
    return residual


@kernel
def sample_drifts(offsets: np.ndarray, residual: np.ndarray, noise: Noise, draws: np.ndarray) -> np.ndarray:
    """Sample each event's drift, given `residual` = drift + noise: filter forwards, then sample backwards."""
    drift, uncertainties, step = (
        np.empty_like(residual),
        np.empty_like(residual),
        (1 - noise.drift_decay**2) * noise.drift_variance,
    )
    for u in range(len(offsets) - 1):
        level, uncertainty = 0.0, noise.drift_variance
        for event in range(offsets[u], offsets[u + 1]):
            gain = uncertainty / (uncertainty + noise.variance)
            drift[event], uncertainties[event] = (
                level + gain * (residual[event] - level),
                uncertainty * (1 - gain),
            )
            level, uncertainty = (
                noise.drift_decay * drift[event],
                noise.drift_decay**2 * uncertainties[event] + step,
            )
        for event in range(offsets[u + 1] - 1, offsets[u] - 1, -1):
            uncertainty = uncertainties[event]
            if event + 1 < offsets[u + 1]:
                smoothing_gain = uncertainty * noise.drift_decay / (noise.drift_decay**2 * uncertainty + step)
                drift[event] += smoothing_gain * (drift[event + 1] - noise.drift_decay * drift[event])
                uncertainty *= 1 - smoothing_gain * noise.drift_decay
            drift[event] += np.sqrt(uncertainty) * draws[event]
    return drift


@kernel
def fold_in(
    item: np.ndarray,
    value: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    vectors: np.ndarray,
    bias: np.ndarray,
    catalogue_gram: np.ndarray,
    catalogue_bias_sum: np.ndarray,
    negatives: int,
    l2: float,
) -> np.ndarray:
    """Return, per prefix, the user vector x that minimises what SGD minimises, with the items held fixed:

        Σ over its n events (value - bias - x·vector)²
        + negatives · n · mean over unseen items (bias + x·vector)²
        + l2 · n · (1 + negatives) · |x|²

    `catalogue_gram` is Σ vector·vectorᵀ and `catalogue_bias_sum` is Σ bias·vector over the catalogue. A
    longer prefix of the same history adds to the sums of the last, so the cost is linear in the events.
    """
    width = vectors.shape[1]
    solutions, unused_draw = np.zeros((len(ends), width), f32), np.zeros(width, f32)
    system = np.empty((width + 1, width + 1))  # its last row is the right-hand side
    gram, moment = np.zeros((2, width, width)), np.zeros((2, width))  # over events, and over distinct items
    seen_from, next_event, distinct_count = np.full(len(vectors), -1), 0, 0
    for q in range(len(ends)):
        if q == 0 or starts[q] != starts[q - 1]:
            gram.fill(0)
            moment.fill(0)
            next_event, distinct_count = starts[q], 0
        for event in range(next_event, ends[q]):
            i = item[event]
            _accumulate_row(gram[0], moment[0], vectors[i], value[event] - bias[i])
            if negatives and seen_from[i] != starts[q]:
                seen_from[i], distinct_count = starts[q], distinct_count + 1
                _accumulate_row(gram[1], moment[1], vectors[i], bias[i])
        next_event, event_count = ends[q], ends[q] - starts[q]
        unseen_weight = negatives * event_count / max(len(vectors) - distinct_count, 1)
        for a in range(width):
            for b in range(a + 1):
                system[a, b] = gram[0, a, b] + unseen_weight * (catalogue_gram[a, b] - gram[1, a, b])
            system[a, a] += l2 * event_count * (1 + negatives) + 1e-6 * (1 + system[a, a])  # solvable at l2=0
            system[width, a] = moment[0, a] - unseen_weight * (catalogue_bias_sum[a] - moment[1, a])
        _factorize(system)
        unused_draw.fill(0)
        _substitute_back(system, solutions[q], unused_draw)
    return solutions


@kernel
def _accumulate_row(gram: np.ndarray, moment: np.ndarray, vector: np.ndarray, weight: float) -> None:
    for a in range(len(vector)):
        moment[a] += weight * vector[a]
        for b in range(a + 1):
            gram[a, b] += vector[a] * vector[b]
