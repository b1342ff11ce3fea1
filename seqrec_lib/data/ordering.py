"""Sorts rows into the order that models see: by history, then time, then the rule for tied times."""

from dataclasses import replace

import numpy as np
import pandas as pd

from seqrec_lib.data.log import SECOND, Log, count_codes
from seqrec_lib.runtime.jit import kernel

TIE_ORDERS = ("auto", "file", "shuffle")
TIE_DESCRIPTIONS = {
    "file": "keep their row order",
    "reverse": "are read from the last row to the first",
    "shuffle": "are shuffled with a fixed seed",
}
TIE_SEED = 0
MAX_OUT_OF_ORDER_RATE = 0.05  # of steps in time, in a file that counts as chronological
MAX_UNSORTED_RATE = 0.005  # of steps in item id, in rows that count as sorted by item
MIN_UNTIED_RATE = 0.01  # of steps within histories; fewer changes of time may be odd rows
MIN_TIE_COUNT = 10  # fewer tied pairs can descend by chance
MIN_STEP_COUNT = 1_000  # a smaller log without times may be an example that was typed in id order
MAX_EVENT_COUNT = 2**31 - 1  # event indices are int32


def build_log(columns: dict[str, np.ndarray], users: pd.Index, items: pd.Index, ties: str) -> Log:
    """Build a log from the parsed columns `user` and `item`, and optionally `time` and `rating`.

    The columns are in file order. They are popped from `columns`, so a large log is never in memory twice.
    """
    if ties not in TIE_ORDERS:
        raise ValueError(f"ties must be one of {', '.join(TIE_ORDERS)}, not {ties!r}.")
    offsets = np.append(0, np.cumsum(count_codes(columns["user"], len(users))))
    if offsets[-1] > MAX_EVENT_COUNT:
        raise ValueError(
            f"A log holds up to {MAX_EVENT_COUNT:,} events, not {offsets[-1]:,}. Drop the oldest."
        )
    rows, has_timestamps = group_rows(columns.pop("user"), offsets), "time" in columns
    time = columns.pop("time")[rows] if has_timestamps else rows.astype(np.int64) * SECOND
    if has_timestamps:
        order, reason = ties, f"ties={ties!r} was given"
        if ties == "auto":
            order, reason = _select_tie_order(offsets, rows, columns["item"], time, items)
        note = f"Events at the same time {TIE_DESCRIPTIONS[order]}, because {reason}."
    elif ties != "file" and _is_sorted_by_item(offsets, columns["item"][rows]):
        order, note = (
            "shuffle",
            "There is no time column. Each history was sorted by item, so it is shuffled.",
        )
    else:
        order, note = "file", "There is no time column, so row order is time."
    if order == "shuffle":
        _shuffle_histories(
            rows, time if has_timestamps else time.copy(), offsets, np.random.default_rng(TIE_SEED)
        )
    _sort_histories(rows, time, offsets, order == "reverse")
    item, rating = columns.pop("item")[rows], columns.pop("rating")[rows] if columns else None
    ties = "shuffle" if order == "shuffle" else "file"
    return Log(
        users, items, offsets, item, time, rating, ties=ties, has_timestamps=has_timestamps, notes=(note,)
    )


def split_into_sessions(log: Log, max_gap: int) -> Log:
    """Start a new history at each pause above `max_gap`. User u's histories are u/1, u/2 and so on."""
    is_start = np.append(True, np.diff(log.time) > max_gap)
    is_start[log.offsets[:-1]] = True
    starts = np.flatnonzero(is_start)
    user = log.user[starts]
    session_number = np.arange(1, len(starts) + 1) - np.searchsorted(user, user)
    users = log.users[user] + "/" + pd.Index(session_number).astype("str")
    return replace(log, users=users, offsets=np.append(starts, len(log)))


def _select_tie_order(
    offsets: np.ndarray, rows: np.ndarray, item: np.ndarray, time: np.ndarray, items: pd.Index
) -> tuple[str, str]:
    """Return a key of TIE_DESCRIPTIONS and the reason. Row order counts only if the file is chronological."""
    ranks = np.arange(len(items)), np.argsort(items.argsort())  # numeric and lexicographic
    counts = [_count_steps(offsets, rows, item, time, item_rank) for item_rank in ranks]
    (forward, backward), scope, step_count = counts[0][:2], "within histories", len(rows) - len(offsets) + 1
    is_scant = step_count >= 2 * MIN_TIE_COUNT and forward + backward <= max(2, MIN_UNTIED_RATE * step_count)
    if is_scant:  # histories lie within one date, so only the order of the histories tells the direction
        file_time = np.empty_like(time)
        file_time[rows] = time
        steps = np.diff(file_time)
        forward, backward, scope = int((steps > 0).sum()), int((steps < 0).sum()), "between rows"
    reason = f"{backward / max(forward + backward, 1):.1%} of the changes of time {scope} go backward"
    is_ordered = not backward or (
        forward != backward and _is_one_sided(forward, backward, MAX_OUT_OF_ORDER_RATE)
    )
    if not (is_ordered or is_scant):
        return "shuffle", reason
    for *_, rising, falling in counts:
        if (rising and not falling) or (
            rising + falling >= MIN_TIE_COUNT and _is_one_sided(rising, falling, MAX_UNSORTED_RATE)
        ):
            return "shuffle", "the file sorts them by item"
    return "reverse" if is_ordered and backward > forward + is_scant else "file", reason


def _is_one_sided(up_count: int, down_count: int, max_rate: float) -> bool:
    """Return whether the steps in the rarer direction are at most `max_rate` of all, or a single one."""
    return min(up_count, down_count) <= max(1, max_rate * (up_count + down_count))


def _is_sorted_by_item(offsets: np.ndarray, item: np.ndarray) -> bool:
    """Return whether histories ascend by item id.

    Steps to the next id, as between episodes, are real order.
    """
    steps = np.delete(np.diff(item), offsets[1:-1] - 1)
    return len(steps) >= MIN_STEP_COUNT and bool(
        np.mean(steps < 0) <= MAX_UNSORTED_RATE and np.mean(steps <= 1) <= 0.5
    )


@kernel
def _count_steps(
    offsets: np.ndarray, rows: np.ndarray, item: np.ndarray, time: np.ndarray, item_rank: np.ndarray
) -> tuple[int, int, int, int]:
    """Count the steps forward and backward in time, and the tied steps up and down in `item_rank`."""
    forward = backward = rising = falling = 0
    for u in range(len(offsets) - 1):
        for n in range(offsets[u] + 1, offsets[u + 1]):
            forward, backward = forward + (time[n] > time[n - 1]), backward + (time[n] < time[n - 1])
            if time[n] == time[n - 1]:
                step = item_rank[item[rows[n]]] - item_rank[item[rows[n - 1]]]
                rising, falling = rising + (step > 0), falling + (step < 0)
    return forward, backward, rising, falling


@kernel
def group_rows(key: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return the row indices in a stable counting sort by `key`, in which key k starts at `offsets[k]`."""
    rows, cursor = np.empty(len(key), np.int32), offsets.copy()
    for row, k in enumerate(key):
        rows[cursor[k]] = row
        cursor[k] += 1
    return rows


@kernel
def _shuffle_histories(
    rows: np.ndarray, time: np.ndarray, offsets: np.ndarray, rng: np.random.Generator
) -> None:
    for u in range(len(offsets) - 1):
        for i in range(offsets[u], offsets[u + 1]):
            j = offsets[u] + int(rng.random() * (i - offsets[u] + 1))
            rows[i], rows[j] = rows[j], rows[i]
            time[i], time[j] = time[j], time[i]


@kernel
def _sort_histories(rows: np.ndarray, time: np.ndarray, offsets: np.ndarray, reverses_first: bool) -> None:
    for u in range(len(offsets) - 1):
        start, stop, n = offsets[u], offsets[u + 1], offsets[u] + 1
        for i in range(start, (start + stop) // 2 if reverses_first else start):
            j = start + stop - 1 - i
            rows[i], rows[j] = rows[j], rows[i]
            time[i], time[j] = time[j], time[i]
        while n < stop and time[n - 1] <= time[n]:
            n += 1
        if n < stop:
            order = start + np.argsort(time[start:stop], kind="mergesort")
            sorted_rows, sorted_time = rows[order], time[order]
            for n in range(stop - start):
                rows[start + n], time[start + n] = sorted_rows[n], sorted_time[n]
