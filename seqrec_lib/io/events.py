"""Parses the role columns of one or more tables, and joins them into a log."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from seqrec_lib.data.log import Log
from seqrec_lib.data.ordering import build_log
from seqrec_lib.io.parsing import merge_ids, parse_ids, parse_ratings
from seqrec_lib.io.timestamps import parse_offsets, parse_times


class ParsedEvents(NamedTuple):
    columns: dict[str, np.ndarray]  # in file order; "user" and "item" are indices into `ids`
    ids: dict[str, pd.Index]
    notes: list[str]


def parse_events(columns: dict[str, pd.Series], day_first: bool | None = None) -> ParsedEvents:
    """Parse a column per role. Each is popped from `columns`, so a large log is never in memory twice."""
    events = ParsedEvents({}, {}, [])
    for role in ("user", "item"):
        events.columns[role], events.ids[role] = parse_ids(columns.pop(role))
    if "rating" in columns:
        events.columns["rating"] = parse_ratings(columns.pop("rating"))
    if "time" in columns:
        events.columns["time"] = parse_times(columns.pop("time"), day_first, events.notes)
    if "offset" in columns:
        events.columns["time"] = events.columns["time"] + parse_offsets(columns.pop("offset"))
    pa.default_memory_pool().release_unused()
    return events


def join_events(parts: list[ParsedEvents], ties: str) -> Log:
    """Concatenate the parts, which must have the same roles, and sort them into a log."""
    if len(parts) > 1 and "time" in parts[0].columns:  # the order of the sources must not look like disorder
        is_newest_first = sum(np.sign(np.diff(part.columns["time"])).sum() for part in parts) < 0
        parts = sorted(parts, key=lambda part: np.median(part.columns["time"]), reverse=bool(is_newest_first))
    columns, ids = parts[0].columns, parts[0].ids
    if len(parts) > 1:
        for role in ids:
            codes, merged = merge_ids(ids[role].append([part.ids[role] for part in parts[1:]]))
            for part, mapping in zip(
                parts, np.split(codes, np.cumsum([len(each.ids[role]) for each in parts])), strict=False
            ):
                part.columns[role] = mapping[part.columns[role]]
            ids[role] = merged
        columns = {role: np.concatenate([part.columns.pop(role) for part in parts]) for role in list(columns)}
    log = build_log(columns, ids["user"], ids["item"], ties)
    return replace(log, notes=(*(note for part in parts for note in part.notes), *log.notes))
