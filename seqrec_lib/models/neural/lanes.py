"""Session-parallel lanes: histories concatenated into columns, the network's batch dimension."""

import heapq
from dataclasses import replace

import numpy as np
import pandas as pd

from seqrec_lib.data.log import Log
from seqrec_lib.runtime.jit import kernel

PADDING = -1
MAX_UNSPLIT_LENGTH, PIECE_LENGTH = 5_000, 1_000  # events


def split_long_histories(log: Log, lanes: int) -> Log:
    """Split each history that would leave the other lanes idle for most of an epoch."""
    long_histories = np.flatnonzero(log.lengths > max(MAX_UNSPLIT_LENGTH, len(log) // lanes))
    if not len(long_histories):
        return log
    cuts = np.concatenate(
        [np.arange(log.offsets[u], log.offsets[u + 1], PIECE_LENGTH) for u in long_histories]
    )
    offsets = np.union1d(log.offsets, cuts)
    return replace(log, users=pd.RangeIndex(len(offsets) - 1), offsets=offsets)


def build_lane_schedule(
    starts: np.ndarray, ends: np.ndarray, lanes: int, rng: np.random.Generator | None = None
) -> np.ndarray:
    """Return [step, lane]: the event that a lane reads, or `PADDING`.

    Each span `starts[h]:ends[h]` lies unbroken in one lane. Spans are assigned longest first to the shortest
    lane, so that all lanes end together, and each lane then runs its spans in random order. No more lanes
    open than can be filled to the length of the longest span.
    """
    lengths = ends - starts
    order = np.flatnonzero(lengths)
    if not len(order):
        return np.empty((0, 1), np.int64)
    order = order if rng is None else rng.permutation(order)
    lanes = min(lanes, -(-lengths.sum() // lengths.max()))
    lane, step_count = _assign_lanes(lengths, order[np.argsort(-lengths[order], kind="stable")], lanes)
    return _fill_schedule(starts, ends, order, lane, np.full((step_count, lanes), PADDING))


@kernel
def _assign_lanes(lengths: np.ndarray, longest_first: np.ndarray, lanes: int) -> tuple[np.ndarray, int]:
    lane, loads = np.empty(len(lengths), np.int64), [(0, each) for each in range(lanes)]
    for span in longest_first:
        load, lane[span] = loads[0]
        heapq.heapreplace(loads, (load + lengths[span], loads[0][1]))
    return lane, max(loads)[0]


@kernel
def _fill_schedule(
    starts: np.ndarray, ends: np.ndarray, order: np.ndarray, lane: np.ndarray, event_indices: np.ndarray
) -> np.ndarray:
    cursor = np.zeros(event_indices.shape[1], np.int64)
    for span in order:
        for event in range(starts[span], ends[span]):
            event_indices[cursor[lane[span]], lane[span]] = event
            cursor[lane[span]] += 1
    return event_indices
