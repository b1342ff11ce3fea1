"""Stochastic gradient descent for latent factors, on several cores and with one result for a seed.

Users and items are partitioned into groups. Cells of the user × item grid that share no row or column touch
different factors, so one diagonal of cells runs at a time, in any order, with no locks (Gemulla et al. 2011).
The grid depends on the log alone, never on the number of threads. An epoch goes over it once per era of the
histories, oldest first, because factors that are updated on a user's newest events last predict the future
better.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch

from seqrec_lib.data.log import Log
from seqrec_lib.runtime.jit import kernel

MIN_PARALLEL_EVENTS = 50_000  # events; a smaller log is one cell
CELL_EVENTS, MAX_GROUPS, MAX_ERAS = 200_000, 8, 3
NEGATIVE_ATTEMPTS = 32
BATCH_SIZE, INTERLEAVED_RUNS = 8192, 4
SIMD_WIDTH = 32  # floats that the processor takes at a time

f32 = np.float32


class Factors(NamedTuple):
    """prediction = user[u] · item[i] + user_bias[u] + item_bias[i]"""

    user: np.ndarray
    item: np.ndarray
    user_bias: np.ndarray
    item_bias: np.ndarray


class SgdStep(NamedTuple):
    rate: np.float32
    bias_rate: np.float32
    l2: np.float32


class Grid(NamedTuple):
    """User u's events in item group g are `bounds[g, u]:bounds[g, u + 1]`, oldest first."""

    bounds: np.ndarray
    item: np.ndarray
    value: np.ndarray
    item_bounds: np.ndarray  # group g has the items item_bounds[g]:item_bounds[g + 1]


class FactorDescent:
    """Fits each event to its value, and `negatives` unseen items per event to 0."""

    def __init__(self, log: Log, value: np.ndarray, step: SgdStep, negatives: int) -> None:
        self.lengths, self.step, self.negatives, self.group_count = (
            log.lengths,
            step,
            negatives,
            _count_groups(log),
        )
        # Round robin by popularity balances the work. A group's factors are contiguous, apart from other
        # threads'.
        by_count = np.argsort(-log.counts, kind="stable")
        groups = [by_count[group :: self.group_count] for group in range(self.group_count)]
        self.item_order, item_bounds = np.concatenate(groups), np.cumsum([0, *map(len, groups)])
        self.item_index = np.argsort(self.item_order).astype(np.int32)
        item_group = np.repeat(np.arange(self.group_count), np.diff(item_bounds))
        cells = _sort_into_groups(log.offsets, log.item, value, self.item_index, item_group, self.group_count)
        self.grid = Grid._make([*cells, item_bounds])
        self.user_bounds = np.searchsorted(log.offsets, np.linspace(0, len(log), self.group_count + 1))

    def set_factors(self, factors: Factors) -> None:
        p, q, user_bias, item_bias = factors
        self.width, order = p.shape[1], self.item_order
        self.factors = Factors(_pad_rows(p), _pad_rows(q[order]), user_bias.copy(), item_bias[order])

    def get_factors(self) -> Factors:
        (p, q, user_bias, item_bias), index = self.factors, self.item_index
        return Factors(p[:, : self.width].copy(), q[index, : self.width], user_bias.copy(), item_bias[index])

    def run_epoch(self, rng: np.random.Generator) -> None:
        count, era_count = self.group_count, min(self.group_count, MAX_ERAS)

        def train_cell(era: int, users: np.ndarray, group: int, seed: np.uint64) -> None:
            _train_cell(
                self.grid,
                self.lengths,
                users,
                group,
                era,
                era_count,
                self.factors,
                self.step,
                self.negatives,
                seed,
            )

        users = [low + rng.permutation(high - low) for low, high in pairwise(self.user_bounds)]
        with ThreadPoolExecutor(min(count, torch.get_num_threads())) as pool:
            for era, shift in [(era, shift) for era in range(era_count) for shift in rng.permutation(count)]:
                seeds = rng.integers(2**63, size=count, dtype=np.uint64)
                list(pool.map(partial(train_cell, era), users, (np.arange(count) + shift) % count, seeds))


def _count_groups(log: Log) -> int:
    groups = 2 if len(log) >= MIN_PARALLEL_EVENTS else 1
    while groups < MAX_GROUPS and len(log) >= CELL_EVENTS * (2 * groups) ** 2:
        groups *= 2
    return max(1, min(groups, len(log.items) // 16))  # a group needs items to draw negatives from


def _pad_rows(factors: np.ndarray) -> np.ndarray:
    """Pad the rows to aligned SIMD vectors. The added factors are 0 on both sides, and so stay 0."""
    return torch.nn.functional.pad(torch.from_numpy(factors), (0, -factors.shape[1] % SIMD_WIDTH)).numpy()


@kernel
def _sort_into_groups(
    offsets: np.ndarray,
    item: np.ndarray,
    value: np.ndarray,
    item_index: np.ndarray,
    item_group: np.ndarray,
    groups: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    cursor = np.zeros(groups + 1, np.int64)
    for i in item:
        cursor[item_group[item_index[i]] + 1] += 1
    cursor = np.cumsum(cursor)
    bounds, items, values = (
        np.empty((groups, len(offsets)), np.int64),
        np.empty_like(item),
        np.empty_like(value),
    )
    for u in range(len(offsets)):
        for group in range(groups):
            bounds[group, u] = cursor[group]
        for event in range(offsets[u], offsets[min(u + 1, len(offsets) - 1)]):
            group = item_group[item_index[item[event]]]
            items[cursor[group]], values[cursor[group]] = item_index[item[event]], value[event]
            cursor[group] += 1
    return bounds, items, values


@kernel
def _draw_below(limit: int, state: np.uint64) -> tuple[int, np.uint64]:
    """Return a draw from the high bits of a linear congruential generator, and the generator's next state."""
    state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return np.int64(((state >> np.uint64(32)) * np.uint64(limit)) >> np.uint64(32)), state  # type: ignore[return-value]


@kernel
def _train_cell(
    grid: Grid,
    lengths: np.ndarray,
    users: np.ndarray,
    group: int,
    era: int,
    eras: int,
    factors: Factors,
    step: SgdStep,
    negatives: int,
    state: np.uint64,
) -> None:
    """List the cell's examples user by user, and apply each batch as it fills."""
    bounds, item, value, item_bounds = grid
    low, size, groups = item_bounds[group], item_bounds[group + 1] - item_bounds[group], len(bounds)
    last_user, pairs, targets = (
        np.full(size, -1),
        np.empty((BATCH_SIZE, 2), np.uint32),
        np.empty(BATCH_SIZE, f32),
    )
    example_count = 0
    for u in users:
        event, stop, negative_count = bounds[group, u], bounds[group, u + 1], 0
        if negatives:
            for i in item[event:stop]:
                last_user[i - low] = u
            remainder, state = _draw_below(groups * eras, state)  # rounds the share up or down at random
            negative_count = (negatives * lengths[u] + remainder) // (groups * eras)
        event, stop = event + (stop - event) * era // eras, event + (stop - event) * (era + 1) // eras
        positive_count, accumulator = stop - event, 0
        for _ in range(positive_count + negative_count):
            accumulator += positive_count  # spreads the events evenly among the negatives
            if accumulator >= positive_count + negative_count:
                accumulator -= positive_count + negative_count
                i, targets[example_count] = item[event], value[event]
                event += 1
            else:
                for _ in range(NEGATIVE_ATTEMPTS):
                    i, state = _draw_below(size, state)
                    if last_user[i] != u:
                        break
                if last_user[i] == u:
                    continue
                i, targets[example_count] = i + low, 0
            pairs[example_count, 0], pairs[example_count, 1] = u, i
            example_count += 1
            if example_count == BATCH_SIZE:
                _apply_examples(pairs, targets, factors, step)
                example_count = 0
    _apply_examples(pairs[:example_count], targets[:example_count], factors, step)


@kernel
def _apply_examples(pairs: np.ndarray, targets: np.ndarray, factors: Factors, step: SgdStep) -> None:
    """Take a step per example. Steps on one user depend on each other, so several runs are interleaved."""
    p, q, user_bias, item_bias = factors
    rate, bias_rate, l2 = step
    decay_factor, run_length = f32(1) - rate * l2, -(-len(pairs) // INTERLEAVED_RUNS)
    for offset in range(run_length):
        for n in range(offset, len(pairs), run_length):
            u, i, dot = pairs[n, 0], pairs[n, 1], f32(0)
            for f in range(p.shape[1]):
                dot += p[u, f] * q[i, f]
            error = targets[n] - dot - user_bias[u] - item_bias[i]
            user_bias[u] += bias_rate * (error - l2 * user_bias[u])
            item_bias[i] += bias_rate * (error - l2 * item_bias[i])
            step_size = rate * error
            for f in range(p.shape[1]):
                p[u, f], q[i, f] = (
                    decay_factor * p[u, f] + step_size * q[i, f],
                    decay_factor * q[i, f] + step_size * p[u, f],
                )
