"""Descriptive statistics of a log and of its splits."""

from typing import Any

import numpy as np
import pandas as pd

from seqrec_lib import Log
from seqrec_lib.data.splits import split_log
from seqrec_lib.report.labels import get_label
from seqrec_lib.report.subsets import count_retained_events

ROLES = ("training", "validation", "test")


def summarize_log(log: Log) -> dict[str, Any]:
    same_user = np.diff(log.user) == 0
    same_time = same_user & (np.diff(log.time) == 0)
    return {
        "data": get_label(log.name),
        "events": len(log),
        "histories": len(log.users),
        "items": len(log.items),
        "median length": np.median(log.lengths),
        "share of top tenth": np.sort(log.counts)[::-1][: len(log.items) // 10].sum() / len(log),
        "repeats last item": (np.diff(log.item) == 0)[same_user].mean(),
        "tied times": (np.append(same_time, False) | np.append(False, same_time)).mean(),
        "tie order": log.ties,
    }


def summarize_split(log: Log, protocol: str) -> dict[str, Any]:
    test = split_log(log, protocol)
    return {
        "data": get_label(log.name),
        "protocol": protocol,
        "training events": len(test.train),
        "validation targets": len(split_log(test.train, protocol).item),
        "test targets": len(test.item),
        "unknown to training": (test.item < 0).sum(),
        "left out": test.left_out,
    }


def compute_drift(log: Log, period_count: int = 10, top_count: int = 50) -> pd.DataFrame:
    """Return, per period of equal event count, the share of the first period's top items still in the top."""
    periods = np.array_split(log.item[np.argsort(log.time, kind="stable")], period_count)
    top_items = [np.argsort(-np.bincount(items), kind="stable")[:top_count] for items in periods]
    shares = [np.isin(top_items[0], items).mean() for items in top_items]
    columns = {"data": log.name, "period": range(1, period_count + 1), "share still in the top 50": shares}
    return pd.DataFrame(columns)


def build_timeline(log: Log, protocol: str, history_count: int = 30) -> pd.DataFrame:
    """Return the events of histories whose start times have evenly spaced ranks.

    `role` is one of ROLES, and `history` numbers the histories by start time.
    """
    train, by_start = split_log(log, protocol).train, np.argsort(log.time[log.offsets[:-1]], kind="stable")
    users = by_start[np.unique(np.linspace(0, len(by_start) - 1, history_count).astype(int))]
    lengths = [count_retained_events(log, part)[users] for part in (split_log(train, protocol).train, train)]
    frames = []
    for index, (user, *ends) in enumerate(zip(users, *lengths, strict=True)):
        events = log.slice_histories(user, user + 1).to_frame()
        roles = np.searchsorted(ends, events.index, side="right")  # every protocol trains on a prefix
        frames.append(events.assign(history=index, role=np.take(ROLES, roles)))
    return pd.concat(frames).assign(data=log.name)
