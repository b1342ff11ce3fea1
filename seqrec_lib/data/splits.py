"""Splits a log under a protocol: which events train, which are predicted, and from which queries."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from seqrec_lib.data.log import DAY, Log, Queries, count_before, count_codes
from seqrec_lib.data.protocols import apply_protocol, mark_latest_events
from seqrec_lib.runtime.jit import kernel

NEGATIVE_SEED = 0
NEGATIVE_ATTEMPTS = 20
MAX_VALIDATION_QUERIES = 16_000  # more would cost time and change no choice
MAX_VALIDATION_SCORES, MIN_VALIDATION_QUERIES = 2_000_000_000, 2_000  # a huge catalogue gets fewer queries


class InsufficientDataError(ValueError):
    """The log leaves nothing to train on or nothing to predict."""


@dataclass(frozen=True, eq=False)
class Split:
    """A training log, queries over its catalogue, and the held-out events (targets) of those queries."""

    train: Log
    queries: Queries
    left_out: int  # the count of dropped events: they neither train, nor form a query, nor can be predicted
    seen_targets: int  # the count of targets that `exclude_seen` masks, and that are therefore misses
    # One entry per target, in order of query.
    query: np.ndarray
    user: np.ndarray  # an index into `queries.log.users`
    item: np.ndarray  # an index into `train.items`; negative, and distinct per id, if unknown there
    rating: np.ndarray | None

    @property
    def exclude_seen(self) -> bool:
        return not self.train.repeats

    @property
    def is_usable(self) -> np.ndarray:
        """Per target, whether training knows its item and an item of its query."""
        return (self.queries.ends > self.queries.starts)[self.query] & (self.item >= 0)

    def slice_targets(self, block: slice) -> slice:
        """Return the targets of the queries in `block`."""
        return slice(*np.searchsorted(self.query, [block.start, block.stop]))

    @cached_property
    def sampled_negative(self) -> np.ndarray:
        """Per target, a seeded item that its user has no event on, or -1 if none was drawn."""
        item_count, rng = len(self.train.items), np.random.default_rng(NEGATIVE_SEED)
        user_keys = self.user.astype(np.int64) * item_count
        seen_keys = np.sort(np.append(self.queries.log.pair_keys, (user_keys + self.item)[self.item >= 0]))
        negative, pending = np.full(len(user_keys), -1), np.arange(len(user_keys))
        for _ in range(NEGATIVE_ATTEMPTS):
            drawn = rng.integers(item_count, size=len(pending))
            keys = user_keys[pending] + drawn
            is_unseen = np.searchsorted(seen_keys, keys) == np.searchsorted(seen_keys, keys, side="right")
            negative[pending[is_unseen]] = drawn[is_unseen]
            pending = pending[~is_unseen]
        return negative


def split_log(log: Log, protocol: str) -> Split:
    """Hold out events. Applied again to `.train`, it gives the validation split."""
    match protocol:
        case "paper":
            return _split_each_history(log, _count_newest_tenth(log), protocol)
        case "leave-one-out":
            return _split_each_history(log, np.ones_like(log.lengths), protocol)
        case "sessions":
            return _split_sessions(log)
        case _:
            return _split_next_event(log, mark_latest_events(log.time), protocol)


def split_validation(log: Log, protocol: str) -> Split:
    """Return `split_log(log, protocol)`, with an evenly spread sample of the queries if there are many."""
    split = split_log(log, protocol)
    limit = min(MAX_VALIDATION_QUERIES, max(MIN_VALIDATION_QUERIES, MAX_VALIDATION_SCORES // len(log.items)))
    queries, stride = split.queries, -(-len(split.queries) // limit)
    is_kept = split.query % stride == 0
    return replace(
        split,
        train=replace(split.train, targets_per_query=float(is_kept.sum()) / len(queries.ends[::stride])),
        queries=Queries(queries.log, queries.starts[::stride].copy(), queries.ends[::stride].copy()),
        query=split.query[is_kept] // stride,
        user=split.user[is_kept],
        item=split.item[is_kept],
        rating=None if split.rating is None else split.rating[is_kept],
    )


def prepare_for_training(log: Log, protocol: str) -> Log:
    """Return the log with the protocol's task: its rule for seen items, and its targets per query."""
    targets_per_query = float(_count_newest_tenth(log).mean()) if protocol == "paper" else 1.0
    return replace(apply_protocol(log, protocol), targets_per_query=targets_per_query)


def _count_newest_tenth(log: Log) -> np.ndarray:
    return -(-log.lengths // 10)


def _split_each_history(log: Log, target_counts: np.ndarray, protocol: str) -> Split:
    """Make one query per history, of all but its last `target_counts` events. A single event only trains."""
    target_counts = np.where(log.lengths > 1, target_counts, 0)
    is_target, users = log.mark_newest(target_counts), np.flatnonzero(target_counts)
    train = apply_protocol(log.select_events(~is_target), protocol)
    queries = Queries(train, train.offsets[users], train.offsets[users + 1])
    query, left_out = np.repeat(np.arange(len(users)), target_counts[users]), len(log.users) - len(users)
    return _build_split(log, protocol, train, queries, np.flatnonzero(is_target), query, left_out)


def _split_sessions(log: Log) -> Split:
    event_count = len(log)
    if log.min_clicks:
        mask = log.repeat_per_event(log.lengths > 1)
        mask &= (count_codes(log.item[mask], len(log.items)) >= log.min_clicks)[log.item]
        log = log.select_events(mask & _has_two_events(log, mask))
    if log.test_users is None:
        last_time = log.time[log.offsets[1:] - 1]
        is_test = log.repeat_per_event(last_time >= last_time.max(initial=0) - DAY)
    else:
        is_test = log.repeat_per_event(log.users.isin(log.test_users))
    mask = (count_codes(log.item[~is_test], len(log.items)) > 0)[log.item]
    mask &= ~is_test | _has_two_events(log, mask)
    log = replace(log.select_events(mask), test_users=None, min_clicks=0)
    return replace(_split_next_event(log, is_test[mask], "sessions"), left_out=event_count - len(log))


def _has_two_events(log: Log, mask: np.ndarray) -> np.ndarray:
    """Return, per event, whether `mask` keeps two or more events of its history."""
    return log.repeat_per_event(np.diff(count_before(mask, log.offsets)) > 1)


def _split_next_event(log: Log, is_held_out: np.ndarray, protocol: str) -> Split:
    """Make one query per held-out event, of all events before it. A history's first event has no query."""
    train = apply_protocol(log.select_events(~is_held_out), protocol)
    target = np.flatnonzero(is_held_out & log.mark_newest(log.lengths - 1))
    user, hidden_counts = _find_users(log, target), log.lengths.copy()
    hidden_counts[user] = log.offsets[user + 1] - target  # of repeated indices, the last one counts
    is_visible = ~log.mark_newest(hidden_counts) & (log.encode_items(train.items) >= 0)
    histories = log.reindex_items(train.items, is_visible)
    queries = Queries(histories, histories.offsets[user], count_before(is_visible, target))
    left_out = int(is_held_out.sum()) - len(target)
    return _build_split(log, protocol, train, queries, target, np.arange(len(target)), left_out)


def _find_users(log: Log, events: np.ndarray) -> np.ndarray:
    return (np.searchsorted(log.offsets, events, side="right") - 1).astype(np.int32)


def _build_split(
    log: Log,
    protocol: str,
    train: Log,
    queries: Queries,
    target: np.ndarray,
    query: np.ndarray,
    left_out: int,
) -> Split:
    """`target` has the indices of the held-out events in `log`, and `query` the query of each."""
    if not len(train) or not len(target):
        raise InsufficientDataError(
            f"protocol={protocol!r} on {log.name} leaves {len(train):,} events to train on and "
            f"{len(target):,} to predict. It needs histories of two or more events, and events on both "
            "sides of its cut."
        )
    codes = train.items.get_indexer(log.items)
    item = np.where(codes >= 0, codes, -1 - np.arange(len(codes))).astype(np.int32)[log.item[target]]
    rating, seen_count = None if log.rating is None else log.rating[target], 0
    if not train.repeats:
        query_ends = target[np.searchsorted(query, query)]
        is_seen = _find_first_occurrences(log.offsets, log.item, len(log.items))[target] < query_ends
        seen_count = int((is_seen & (item >= 0)).sum())
    train = replace(train, targets_per_query=len(target) / len(queries))
    return Split(train, queries, left_out, seen_count, query, _find_users(log, target), item, rating)


@kernel
def _find_first_occurrences(offsets: np.ndarray, item: np.ndarray, item_count: int) -> np.ndarray:
    """Return, per event, the index of the first event on the same item in its history."""
    first_event, first_by_item = np.empty(len(item), np.int32), np.full(item_count, -1)
    for u in range(len(offsets) - 1):
        for event in range(offsets[u], offsets[u + 1]):
            if first_by_item[item[event]] < offsets[u]:
                first_by_item[item[event]] = event
            first_event[event] = first_by_item[item[event]]
    return first_event
