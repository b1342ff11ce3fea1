"""Subsets and permutations of a log, and checks that a log is large enough to split."""

from dataclasses import replace

import numpy as np

from seqrec_lib import Log
from seqrec_lib.data.protocols import select_protocol
from seqrec_lib.data.splits import InsufficientDataError, split_log
from seqrec_lib.report.labels import get_label

MIN_HISTORY_COUNT = 20
OUTLIER_LENGTH, OUTLIER_MEDIAN_RATIO = 5_000, 100  # an outlier history exceeds both


def rank_by_popularity(log: Log) -> np.ndarray:
    """Return the item indices by descending event count."""
    return np.argsort(-log.counts, kind="stable")


def count_retained_events(log: Log, subset: Log) -> np.ndarray:
    """Return, per history of `log`, its length in `subset`, or 0 if it is absent."""
    return np.append(subset.lengths, 0)[subset.users.get_indexer(log.users)]


def sample_training_sessions(log: Log, stride: int) -> Log:
    """Keep one in `stride` of the training-only sessions, or of all sessions if those are under half."""
    is_training = log.lengths == count_retained_events(log, split_log(log, select_protocol(log)).train)
    is_sampled = is_training | (is_training.mean() < 0.5)
    keep = ~is_sampled | (np.cumsum(is_sampled) % stride == 0)
    return _select_events(log, keep[log.user], f"1/{stride} of training")


def truncate_histories(log: Log, length: int, event_count: int) -> Log:
    """Keep the last `length` events of `event_count // length` histories, without ratings or times."""
    is_long = log.lengths >= length
    if is_long.sum() < MIN_HISTORY_COUNT:
        raise InsufficientDataError(f"Fewer than {MIN_HISTORY_COUNT} histories have {length} events.")
    is_selected = is_long & (np.cumsum(is_long) <= event_count // length)
    subset = _select_events(log, log.mark_newest(length * is_selected), f"histories of {length}")
    return replace(subset, rating=None, has_timestamps=False)


def sample_histories(log: Log, event_count: int | None) -> Log:
    """Keep evenly spaced histories with about `event_count` events in total. None keeps all."""
    stride = round(len(log) / (event_count or len(log)))
    return log if stride < 2 else _select_events(log, log.user % stride == 0, f"1/{stride} of the histories")


def drop_outlier_histories(log: Log) -> Log:
    """Drop very long histories, such as a crawler's: encoding one is sequential and dominates validation."""
    max_length = max(OUTLIER_LENGTH, OUTLIER_MEDIAN_RATIO * int(np.median(log.lengths)))
    keep = log.repeat_per_event(log.lengths <= max_length)
    return log if keep.all() else _select_events(log, keep, f"histories up to {max_length:,}")


def select_top_items(log: Log, item_count: int) -> Log:
    """Keep the events of the most popular items, which bounds the cost of a full softmax."""
    if len(log.items) <= item_count:
        return log
    keep = np.isin(log.item, rank_by_popularity(log)[:item_count])
    return _select_events(log, keep, f"top {item_count:,} items")


def shuffle_histories(log: Log) -> Log:
    """Permute the training events of each history. Timestamps and test targets keep their positions."""
    test = split_log(log, select_protocol(log))
    is_tested = log.users.isin(test.queries.log.users[np.unique(test.user)])
    shuffled_counts = np.where(is_tested, count_retained_events(log, test.train), log.lengths)
    random_keys = -np.random.default_rng(0).random(len(log)) - 1
    sort_keys = np.where(log.position < shuffled_counts[log.user], random_keys, log.position)
    order = np.lexsort((sort_keys, log.user))
    return replace(log, item=log.item[order], rating=None if log.rating is None else log.rating[order])


def can_split(log: Log, protocol: str, depth: int = 2, min_histories: int = 1, min_targets: int = 1) -> bool:
    """Return whether each of `depth` nested splits has enough usable targets and a training transition."""
    try:
        for _ in range(depth):
            split = split_log(log, protocol)
            log, users = split.train, split.user[split.is_usable]
            if len(users) < min_targets or len(np.unique(users)) < min_histories or log.lengths.max() < 2:
                return False
    except InsufficientDataError:
        return False
    return True


def can_split_by_time(log: Log) -> bool:
    return log.has_timestamps and can_split(log, "time")


def _select_events(log: Log, mask: np.ndarray, name_suffix: str) -> Log:
    return replace(log.select_events(mask), name=f"{get_label(log.name)}, {name_suffix}")
