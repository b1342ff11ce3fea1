"""`Log`: events sorted by history and time, stored as columns. `Queries`: prefixes of its histories."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise, starmap
from typing import Any, Self

import numpy as np
import pandas as pd

from seqrec_lib.data.ids import IdLookup
from seqrec_lib.runtime.jit import kernel

SECOND = 1_000_000  # times are integer microseconds since 1970
DAY = 86_400 * SECOND
# Below this share of repeat events, seen items cost more top-k slots than they gain hits.
MIN_REPEAT_RATE = 0.05
OUTLIER_SHARE, MIN_TRIMMED_HISTORIES = 0.001, 20  # the histories with most repeats may be robots


@dataclass(frozen=True, eq=False, repr=False)
class Log:
    """Interaction events. History `u`, a user or a session, is the events `offsets[u]:offsets[u + 1]`."""

    users: pd.Index
    items: pd.Index
    offsets: np.ndarray
    item: np.ndarray  # per event, an index into `items`
    time: np.ndarray
    rating: np.ndarray | None = None
    name: str = "log"
    ties: str = "file"  # the order of events with equal times: "file" or "shuffle"
    titles: dict[str, str] = field(default_factory=dict)
    # What a data set prescribes for the `sessions` protocol: its test sessions and its rare-item filter.
    test_users: pd.Index | None = None
    min_clicks: int = 0
    protocol: str | None = None  # overrides the default protocol
    allows_repeats: bool | None = None  # overrides the repeat rate, so that all parts of a log agree
    targets_per_query: float = 1.0  # of the task that a model is trained for
    has_timestamps: bool = True  # False if `time` is the row number
    notes: tuple[str, ...] = ()  # what the reader decided, and why

    def __len__(self) -> int:
        return len(self.item)

    def __repr__(self) -> str:
        unit = "events" if self.rating is None else "ratings"
        return f"{self.name}: {len(self):,} {unit}, {len(self.users):,} histories, {len(self.items):,} items"

    def report(self) -> str:
        """Return a summary of what was read and of each decision about it."""
        lines = [repr(self), *self.notes, self.describe_repeats()]
        if self.rating is not None:
            lines.append(f"Ratings run from {self.rating.min():g} to {self.rating.max():g}.")
        if self.has_timestamps:
            first, last = (
                np.datetime64(int(time // SECOND), "s") for time in (self.time.min(), self.time.max())
            )
            lines.append(f"Times run from {first} to {last} UTC.")
        return "\n  ".join(lines)

    def describe_repeats(self) -> str:
        is_overridden = self.repeats != replace(self, allows_repeats=None).repeats
        reason = "the protocol prescribes it" if is_overridden else f"the threshold is {MIN_REPEAT_RATE:.0%}"
        return (
            f"Seen items are {'kept in' if self.repeats else 'removed from'} lists: {self.repeat_rate:.1%} "
            f"of next events repeat an item of their history, and {reason}."
        )

    def to_frame(self) -> pd.DataFrame:
        """Return the events in the order that models see, with ids as text."""
        columns = {"user": self.users[self.user], "item": self.items[self.item]}
        frame = pd.DataFrame(columns | {"time": self.time.astype("datetime64[us]")})
        return frame if self.rating is None else frame.assign(rating=self.rating)

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    @property
    def has_short_histories(self) -> bool:
        """Whether the mean history is as short as a session. Some defaults depend on it."""
        return len(self) < 10 * len(self.users)

    @cached_property
    def user(self) -> np.ndarray:
        """Per event, an index into `users`."""
        return self.repeat_per_event(np.arange(len(self.users), dtype=np.int32))

    @property
    def position(self) -> np.ndarray:
        """Per event, the number of earlier events in its history."""
        return np.arange(len(self)) - self.repeat_per_event(self.offsets[:-1])

    @cached_property
    def counts(self) -> np.ndarray:
        """Per item, its event count."""
        return count_codes(self.item, len(self.items))

    @property
    def popularity(self) -> np.ndarray:
        """Per item, its event count relative to the most popular item's."""
        return (self.counts / self.counts.max()).astype(np.float32)

    @property
    def pair_keys(self) -> np.ndarray:
        """Per event, one integer that identifies its user and item."""
        return self.user.astype(np.int64) * len(self.items) + self.item

    @cached_property
    def repeat_rate(self) -> float:
        """The share of non-initial events whose item occurs earlier in the history, without outlying
        histories.
        """
        # Two clicks on one item can share a coarse time. Otherwise, equal rows are duplicates.
        is_precise = len(self) > 0 and np.mean(self.time[:: 1 + len(self) // 1000] % (60 * SECOND) > 0) > 0.5
        skips_duplicates = bool(is_precise) or self.rating is not None
        counts = _count_repeats(self.offsets, self.item, self.time, len(self.items), skips_duplicates)
        outlier_count = math.ceil(OUTLIER_SHARE * len(counts)) if len(counts) >= MIN_TRIMMED_HISTORIES else 0
        outliers = np.argsort(counts, kind="stable")[len(counts) - outlier_count :]
        step_count = len(self) - len(self.users) - (self.lengths[outliers] - 1).sum()
        return float((counts.sum() - counts[outliers].sum()) / max(step_count, 1))

    @property
    def repeats(self) -> bool:
        """Whether seen items are valid recommendations. A single repeat never makes them so."""
        if self.allows_repeats is not None:
            return self.allows_repeats
        return self.repeat_rate >= max(MIN_REPEAT_RATE, 1.5 / max(len(self) - len(self.users), 1))

    @cached_property
    def digest(self) -> str:
        """A hash of everything that can change a result."""
        digest = hashlib.sha256(
            repr((self.min_clicks, self.has_timestamps, self.allows_repeats, self.targets_per_query)).encode()
        )
        for ids in (self.users, self.items, self.test_users):
            digest.update(
                b"-" if ids is None else pd.util.hash_array(ids.to_numpy(), categorize=False).tobytes()
            )
        for column in (self.offsets, self.item, self.time, self.rating):
            digest.update(b"-" if column is None else np.ascontiguousarray(column).data)
        return digest.hexdigest()

    def repeat_per_event(self, per_history: np.ndarray) -> np.ndarray:
        return np.repeat(per_history, self.lengths)

    def mark_newest(self, counts: np.ndarray) -> np.ndarray:
        """Return, per event, whether it is among the newest `counts[u]` of its history."""
        run_lengths = np.column_stack([self.lengths - counts, counts]).ravel()
        return np.repeat(np.tile([False, True], len(counts)), run_lengths)

    def select_events(self, mask: np.ndarray) -> Self:
        """Return a copy with the events in `mask`, and only their users and items."""
        kept = self._filter_events(mask)
        has_user, has_item = kept.lengths > 0, kept.counts > 0
        return replace(
            kept,
            users=self.users[has_user],
            items=self.items[has_item],
            offsets=np.append(0, kept.offsets[1:][has_user]),
            item=kept.item if has_item.all() else (np.cumsum(has_item, dtype=np.int32) - 1)[kept.item],
        )

    def reindex_items(self, items: pd.Index, mask: np.ndarray | bool = True) -> Self:
        """Return a copy over the catalogue `items`. Other items' events are dropped, but no history is."""
        item = self.encode_items(items)
        return replace(self, items=items, item=item)._filter_events((item >= 0) & mask)

    def encode_items(self, items: pd.Index) -> np.ndarray:
        """Return, per event, its item's index in `items`, or -1."""
        return IdLookup(items).find(self.items).astype(np.int32)[self.item]

    def iter_chunks(self, event_count: int) -> Iterator[Self]:
        """Yield runs of whole histories with about `event_count` events each, over the same catalogue."""
        bounds = np.searchsorted(self.offsets, np.arange(0, max(len(self), 1), event_count))
        return starmap(self.slice_histories, pairwise(np.unique([*bounds, len(self.users)])))

    def slice_histories(self, start: int, stop: int) -> Self:
        events = slice(self.offsets[start], self.offsets[stop])
        offsets = self.offsets[start : stop + 1] - events.start
        return self.take_events(events, users=self.users[start:stop], offsets=offsets)

    def take_events(self, events: np.ndarray | slice, **changes: Any) -> Self:
        """Return a copy with the event columns indexed by `events`, and with `changes` to other fields."""
        rating = None if self.rating is None else self.rating[events]
        return replace(self, item=self.item[events], time=self.time[events], rating=rating, **changes)

    def _filter_events(self, mask: np.ndarray) -> Self:
        return self.take_events(mask, offsets=count_before(mask, self.offsets))


def check_log(log: object) -> None:
    if not isinstance(log, Log):
        raise TypeError(f"log must be a Log, not a {type(log).__name__}. Pass the events through read_log.")


@dataclass(frozen=True, eq=False)
class Queries:
    """Inputs to a model: query `q` is the events `starts[q]:ends[q]` of `log`. `ends` never decreases."""

    log: Log
    starts: np.ndarray
    ends: np.ndarray

    @classmethod
    def from_log(cls, log: Log) -> Self:
        """Return one query per whole history."""
        return cls(log, log.offsets[:-1], log.offsets[1:])

    def __len__(self) -> int:
        return len(self.ends)

    def list_events(self, block: slice) -> tuple[np.ndarray, np.ndarray]:
        """Return, per event of the queries in `block`, its query's row in the block and its item."""
        starts, lengths = self.starts[block], self.ends[block] - self.starts[block]
        row = np.repeat(np.arange(len(lengths)), lengths)
        shift = starts - (np.cumsum(lengths) - lengths)
        return row, self.log.item[np.arange(len(row)) + shift[row]]


@kernel
def count_codes(codes: np.ndarray, size: int) -> np.ndarray:
    """Compute `np.bincount` without its copy of the codes to int64."""
    counts = np.zeros(size, np.int64)
    for code in codes:
        counts[code] += 1
    return counts


@kernel
def count_before(mask: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return the number of true values in `mask[:index]` for each of the non-decreasing `indices`."""
    counts, count, start = np.empty(len(indices), np.int64), 0, 0
    for n, index in enumerate(indices):
        for event in range(start, index):
            count += mask[event]
        counts[n], start = count, index
    return counts


@kernel
def _count_repeats(
    offsets: np.ndarray, item: np.ndarray, time: np.ndarray, item_count: int, skips_duplicates: bool
) -> np.ndarray:
    last_event, repeat_counts = np.full(item_count, -1), np.zeros(len(offsets) - 1, np.int32)
    for u in range(len(offsets) - 1):
        start, stop = offsets[u], offsets[u + 1]
        for event in range(start, stop):
            previous, last_event[item[event]] = last_event[item[event]], event
            if previous >= start:
                # A history with a single time carries its session's start, which identifies no duplicate.
                is_duplicate = time[previous] == time[event] and time[start] < time[stop - 1]
                repeat_counts[u] += not (skips_duplicates and is_duplicate)
    return repeat_counts
