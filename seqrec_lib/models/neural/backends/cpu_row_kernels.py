"""Numba loops that gather and update the rows of embeddings on the CPU."""

from typing import Any

import numpy as np

from seqrec_lib.runtime.jit import kernel

f32 = np.float32
CANDIDATE_MULTIPLE = (
    32  # candidates come in multiples of this, since each new shape of a product is compiled anew
)


@kernel
def merge_candidates(target: np.ndarray, sorted_candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the targets followed by the distinct candidates, and how often each of those was drawn."""
    n = len(target)
    rows, copies = (
        np.full(n + len(sorted_candidates) + CANDIDATE_MULTIPLE, sorted_candidates[-1], np.int64),
        np.zeros(len(sorted_candidates) + CANDIDATE_MULTIPLE, f32),
    )
    for i in range(n):
        rows[i] = target[i]
    index = -1
    for i in range(len(sorted_candidates)):
        index += i == 0 or sorted_candidates[i] != sorted_candidates[i - 1]
        rows[n + index] = sorted_candidates[i]
        copies[index] += 1
    size = min((index // CANDIDATE_MULTIPLE + 1) * CANDIDATE_MULTIPLE, len(sorted_candidates))
    return rows[: n + size], copies[:size]


@kernel
def gather_rows(
    rows: np.ndarray,
    outputs: np.ndarray,
    vectors: np.ndarray,
    bias: np.ndarray,
    log_q: np.ndarray,
    target_log_q: np.ndarray,
    negative_embeddings: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each target's score, and each candidate's corrected bias.

    Their vectors go to `negative_embeddings`.
    """
    positive, shift = np.empty(len(outputs), f32), np.empty(len(negative_embeddings), f32)
    for n in range(len(outputs)):
        row, dot = rows[n], f32(0)
        for j in range(outputs.shape[1]):
            dot += outputs[n, j] * vectors[row, j]
        positive[n] = dot + bias[row, 0] - target_log_q[row]
    for n in range(len(negative_embeddings)):
        row = rows[len(outputs) + n]
        shift[n] = bias[row, 0] - log_q[row]
        for j in range(outputs.shape[1]):
            negative_embeddings[n, j] = vectors[row, j]
    return positive, shift


@kernel
def add_target_gradients(
    rows: np.ndarray,
    slope: np.ndarray,
    outputs: np.ndarray,
    vectors: np.ndarray,
    d_outputs: np.ndarray,
    d_vectors: np.ndarray,
) -> None:
    """Apply the chain rule to each target's own dot product."""
    for n in range(len(outputs)):
        row, factor = rows[n], slope[n]
        for j in range(outputs.shape[1]):
            d_outputs[n, j] += factor * vectors[row, j]
        for j in range(outputs.shape[1]):
            d_vectors[n, j] = factor * outputs[n, j]


@kernel
def update_rows(
    weights: np.ndarray, first: np.ndarray, second: np.ndarray, last: np.ndarray, parts: Any, step: Any
) -> None:
    """Sum a repeated row's gradients at its last occurrence, which `last` tracks from 1, and apply `step`."""
    for part in range(len(parts) - 1, -1, -1):
        rows, gradient = parts[part]
        for n in range(len(rows) - 1, -1, -1):
            occurrence = last[rows[n]] - 1
            if occurrence >= 0:
                _, later = parts[occurrence % len(parts)]
                index = occurrence // len(parts)
                for j in range(weights.shape[1]):
                    later[index, j] += gradient[n, j]
            else:
                last[rows[n]] = 1 + n * len(parts) + part
    for part in range(len(parts)):
        rows, gradient = parts[part]
        for n in range(len(rows)):
            row = rows[n]
            if last[row] != 1 + n * len(parts) + part:
                continue
            last[row] = 0
            _update_row(weights, first, second, row, gradient, n, step)


@kernel
def update_dense(
    weights: np.ndarray, first: np.ndarray, second: np.ndarray, gradient: np.ndarray, step: Any
) -> None:
    for row in range(len(weights)):
        _update_row(weights, first, second, row, gradient, row, step)


@kernel
def _update_row(
    weights: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    row: int,
    gradient: np.ndarray,
    n: int,
    step: Any,
) -> None:
    """Apply and overwrite `gradient[n]`. `step` has the fields of `OptimizerStep`, and then epsilon."""
    rate, beta1, beta2, gain = f32(step[0]), f32(step[1]), f32(step[2]), f32(step[3])
    decay_factor, epsilon = f32(step[4]), f32(step[5])
    for j in range(weights.shape[1]):
        second[row, j] = beta2 * second[row, j] + gain * gradient[n, j] * gradient[n, j]
    if beta1:
        for j in range(weights.shape[1]):
            gradient[n, j] = first[row, j] = beta1 * first[row, j] + (f32(1) - beta1) * gradient[n, j]
    for j in range(weights.shape[1]):
        direction = gradient[n, j] / (np.sqrt(second[row, j]) + epsilon)
        weights[row, j] = decay_factor * weights[row, j] - rate * direction
