"""Parses one history, given in the user's ids, into a log over a model's catalogue."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from seqrec_lib.data.ids import IdLookup, format_ids
from seqrec_lib.data.log import Log
from seqrec_lib.io.parsing import parse_ratings
from seqrec_lib.io.schema import ROLE_NAMES, assign_roles, count_role_names
from seqrec_lib.io.timestamps import parse_offsets, parse_times

type History = Iterable[object] | pd.DataFrame

_SINGLE_USER = format_ids([""])


def parse_history(history: History, items: IdLookup) -> tuple[Log, list[str]]:
    """Return the events on known items, and the ids of the unknown ones."""
    time = rating = None
    if isinstance(history, pd.DataFrame):
        history, time, rating = _parse_frame(history)
    ids = format_ids([history] if np.isscalar(history) else history)
    codes = items.find(ids)
    known = np.flatnonzero(codes >= 0)
    columns = codes[known].astype(np.int32), known if time is None else time[known]
    rating, offsets = None if rating is None else rating[known], np.array([0, len(known)])
    return Log(_SINGLE_USER, items.ids, offsets, *columns, rating, has_timestamps=time is not None), list(
        ids[codes < 0]
    )


def _parse_frame(frame: pd.DataFrame) -> tuple[pd.Series, np.ndarray | None, np.ndarray | None]:
    """Return items, times and ratings in time order, from the columns that `read_log` would use."""
    events = frame.set_axis(pd.RangeIndex(1, len(frame) + 1, name="Row")).rename(columns=str)
    user_option = None if count_role_names(list(events), {"user": None}) else ""
    roles = assign_roles(events, True, dict.fromkeys(ROLE_NAMES) | {"user": user_option})
    columns = {role: events.iloc[:, index] for role, index in roles.items()}
    if "user" in columns and columns["user"].nunique() > 1:
        raise ValueError(
            "A history is a list of ids, or one user's frame. For more, use recommend_all(read_log(table))."
        )
    rating = parse_ratings(columns["rating"]) if "rating" in columns else None
    if "time" not in columns or events.empty:
        return columns["item"], None, rating
    time = parse_times(columns["time"], None, []) + (
        parse_offsets(columns["offset"]) if "offset" in columns else 0
    )
    steps = np.sign(np.diff(time))
    rows = np.arange(len(time))[:: -1 if steps.sum() < 0 else 1]  # a newest-first frame is read backwards
    rows = rows[np.argsort(time[rows], kind="stable")]
    return columns["item"].iloc[rows], time[rows], None if rating is None else rating[rows]
