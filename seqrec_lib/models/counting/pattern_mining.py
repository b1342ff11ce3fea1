"""Mines frequent ordered patterns, one length at a time, into a prefix tree."""

from typing import NamedTuple

import numpy as np

from seqrec_lib.data.log import Log
from seqrec_lib.data.ordering import group_rows
from seqrec_lib.runtime.jit import kernel

MAX_ENTRIES = 200_000_000  # patterns, or their occurrences, of one length


class Patterns(NamedTuple):
    """A prefix tree. Node i < items is the pattern of item i alone; a node's children are sorted by item."""

    last: np.ndarray  # the pattern's last item
    support: np.ndarray  # how many histories hold the pattern
    children: np.ndarray  # node n has the children children[n]:children[n + 1]


def mine_patterns(log: Log, max_length: int, min_support: int, max_gap: int | None) -> Patterns:
    """Return all single items, and the longer patterns that at least `min_support` histories hold.

    A history holds A → B → C if they occur in that order, each at most `max_gap` events after the last.
    """
    gap = min(max_gap or len(log), len(log))
    # Where each pattern of the current length ends: pattern p at the events ends[offsets[p]:offsets[p + 1]].
    offsets = np.append(0, np.cumsum(log.counts))
    ends = group_rows(log.item, offsets)
    # Per event, the last event of its history, which also serves to name that history.
    history_ends = np.repeat(log.offsets[1:].astype(np.int32) - 1, log.lengths)
    layout = log.item, history_ends, len(log.items)
    last, support = [np.arange(len(log.items), dtype=np.int32)], [_count_item_supports(*layout)]
    child_counts = []
    for length in range(2, max_length + 1):
        extended = _extend_patterns(
            *layout, ends, offsets, gap, min_support, length < max_length, MAX_ENTRIES
        )
        is_within_limit, children, items, supports, ends, offsets = extended
        if not is_within_limit:
            raise ValueError(
                f"The patterns of length {length} pass the limit of {MAX_ENTRIES:,} entries. "
                "Raise min_support, or lower max_gap or max_length."
            )
        child_counts.append(children)
        last.append(items)
        support.append(supports)
    child_counts.append(np.zeros(len(last[-1]), np.int64))
    first_child = np.cumsum(np.concatenate([[len(log.items)], *child_counts]))
    return Patterns(np.concatenate(last), np.concatenate(support), first_child)


@kernel
def _count_item_supports(item: np.ndarray, history_ends: np.ndarray, items: int) -> np.ndarray:
    history_counts, last_history = np.zeros(items, np.int32), np.full(items, -1)
    for event, j in enumerate(item):
        history_counts[j] += last_history[j] != history_ends[event]
        last_history[j] = history_ends[event]
    return history_counts


@kernel
def _grow_array(array: np.ndarray, size: int) -> np.ndarray:
    larger = np.empty(2 * size, array.dtype)
    for i in range(len(array)):
        larger[i] = array[i]
    return larger


@kernel
def _sort_range(array: np.ndarray, start: int, stop: int) -> None:
    """Sort in place. Most patterns have few children, for which insertion sort is faster."""
    if stop - start > 32:
        array[start:stop].sort()
        return
    for i in range(start + 1, stop):
        value, index = array[i], i
        while index > start and array[index - 1] > value:
            array[index] = array[index - 1]
            index -= 1
        array[index] = value


@kernel
def _extend_patterns(
    item: np.ndarray,
    history_ends: np.ndarray,
    items: int,
    ends: np.ndarray,
    offsets: np.ndarray,
    gap: int,
    min_support: int,
    keep_ends: bool,
    limit: int,
) -> tuple[bool, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Grow every pattern by one item, and keep the frequent results."""
    child_counts = np.zeros(len(offsets) - 1, np.int64)
    last, support, new_ends = np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0, np.int32)
    new_offsets = np.zeros(1, np.int64)
    history_counts, events, last_history = (
        np.zeros(items, np.int32),
        np.zeros(items, np.int64),
        np.full(items, -1),
    )
    reached, candidates, cursor = (
        np.empty(len(item), np.uint32),
        np.empty(items + 1, np.uint32),
        np.empty(items, np.int64),
    )
    patterns = stored_count = 0
    for parent in range(len(child_counts)):
        reached_count = candidate_count = next_event = 0
        for occurrence in range(offsets[parent], offsets[parent + 1]):
            end = ends[np.uint32(occurrence)]
            history_end = history_ends[np.uint32(end)]
            stop = min(end + gap, history_end) + 1
            for event in range(max(end + 1, next_event), stop):  # windows overlap, but an event is read once
                j = np.uint32(item[np.uint32(event)])  # an unsigned index needs no check for wrapping
                # Writing always and advancing sometimes is cheaper than an unpredictable branch.
                reached[reached_count], candidates[candidate_count] = event, j
                reached_count += event < history_end  # a pattern that ends with its history cannot grow there
                candidate_count += history_counts[j] == 0
                events[j] += event < history_end
                history_counts[j] += last_history[j] != history_end
                last_history[j] = history_end
            next_event = stop
        if patterns + candidate_count > len(last):
            last, support = (
                _grow_array(last, patterns + candidate_count),
                _grow_array(support, patterns + candidate_count),
            )
            new_offsets = _grow_array(new_offsets, keep_ends * (patterns + candidate_count) + 1)
        first = patterns
        for n in range(candidate_count):
            last[patterns] = candidates[n]
            patterns += history_counts[candidates[n]] >= min_support
        _sort_range(last, first, patterns)
        child_counts[parent] = patterns - first
        for child in range(first, patterns):
            support[child] = history_counts[last[child]]
        if keep_ends:
            if stored_count + reached_count > len(new_ends):
                new_ends = _grow_array(new_ends, stored_count + reached_count)
            for child in range(first, patterns):
                cursor[last[child]] = stored_count
                stored_count += events[last[child]]
                new_offsets[child + 1] = stored_count
            for n in range(reached_count):
                j = np.uint32(item[reached[n]])
                if history_counts[j] >= min_support:
                    new_ends[cursor[j]] = reached[n]
                    cursor[j] += 1
        for n in range(candidate_count):
            history_counts[candidates[n]], events[candidates[n]], last_history[candidates[n]] = 0, 0, -1
        if max(patterns, stored_count) > limit:
            break
    is_within_limit = max(patterns, stored_count) <= limit
    return (
        is_within_limit,
        child_counts,
        last[:patterns],
        support[:patterns],
        new_ends[:stored_count],
        new_offsets[: patterns + 1],
    )
