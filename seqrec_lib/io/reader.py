"""`read_log`: from tables of events to a log."""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from seqrec_lib.data.ids import IdLookup, format_ids
from seqrec_lib.data.log import SECOND, Log
from seqrec_lib.data.ordering import split_into_sessions
from seqrec_lib.io import native_formats
from seqrec_lib.io.delimited import RawTable
from seqrec_lib.io.events import ParsedEvents, join_events, parse_events
from seqrec_lib.io.nested import expand_event_lists, expand_item_lists
from seqrec_lib.io.parsing import mark_null_users
from seqrec_lib.io.schema import (
    TITLE_NAMES,
    ColumnOptions,
    assign_roles,
    count_role_names,
    find_title_columns,
    matches_name,
)
from seqrec_lib.io.tables import FORMATS, read_table, wrap_frame

type Source = str | Path | pd.DataFrame


def read_log(
    source: Source | Sequence[Source],
    *,
    user: str | int | None = None,
    item: str | int | None = None,
    time: str | int | None = None,
    offset: str | int | None = None,
    rating: str | int | None = None,
    session_gap: str | float | pd.Timedelta | None = None,
    ties: str = "auto",
    titles: Source | Mapping[str, str] | None = None,
    day_first: bool | None = None,
    encoding: str | None = None,
    format: str = "auto",
) -> Log:
    """Read events into a log. Its `report()` lists each decision that was made.

    Args:
        source: A DataFrame, a file of delimited text, JSON Lines or Parquet, or a list of those.
        user, item, time, offset, rating: A column's name, its number from 1, or "" for none. By default,
            columns with usual names are found. `offset` is added to `time`. Without times, row order is time.
        session_gap: The longest pause within a history, in seconds or as a span such as "30min".
        ties: The order of a user's events with equal times: "file", "shuffle", or "auto", which keeps row
            order if the file is chronological.
        titles: A table or mapping of item ids and titles.
        day_first: Whether 01/02/2024 is in February. Needed only if no row tells.
        encoding: The text encoding, unless it is UTF-8, UTF-16 with a byte-order mark, or Windows-1252.
        format: "sequences" for one history per line: the user, and then the items from oldest to newest.
            "events" for one event per row, where ids would otherwise be taken for lists.
    """
    labels = {"user": user, "item": item, "time": time, "offset": offset, "rating": rating}
    options = {role: None if label is None else str(label) for role, label in labels.items()}
    sources: list[Any] = list(source) if isinstance(source, list | tuple) else [source]
    _check_arguments(sources, format, encoding)
    max_gap = None if session_gap is None else _parse_gap(session_gap)
    parts = [_read_source(each, options, day_first, encoding, format, len(sources) > 1) for each in sources]
    names = [_get_name(each) for each in sources]
    name = names[0] + f" and {len(names) - 1} more" * (len(names) > 1)
    parts = [part for part in parts if part.columns]
    if not parts:
        raise ValueError(f"{name} has no events.")
    for role in ("time", "rating"):
        if len({role in part.columns for part in parts}) > 1:
            raise ValueError(f'Only some of the sources have a {role} column. Pass {role}="" to ignore it.')
    log = replace(join_events(parts, ties), name=name)
    if not isinstance(sources[0], pd.DataFrame):
        log = native_formats.attach_metadata(log, Path(sources[0]))
    if max_gap is not None:
        if not log.has_timestamps:
            raise ValueError(f"session_gap needs times, and {name} has no time column.")
        note = f"{len(log.users):,} users were cut into sessions at pauses over {max_gap / SECOND:,g} s."
        log = replace(split_into_sessions(log, max_gap), notes=(*log.notes, note))
    if titles is not None:
        known = match_titles(read_titles(titles, encoding, options["item"]), log.items)
        log = replace(log, titles=known, notes=(*log.notes, f"{len(known):,} of its items have titles."))
    return log


def read_titles(
    source: Source | Mapping[str, str], encoding: str | None = None, item_label: str | None = None
) -> dict[str, str]:
    """Read ids and titles from the columns with usual names or `item_label`, or else from the first two."""
    if isinstance(source, Mapping):
        return dict(zip(format_ids(source), map(str, source.values()), strict=True))
    if isinstance(source, pd.DataFrame):
        table = wrap_frame(source)
    elif native_formats.has_netflix_titles(Path(source)):
        return native_formats.read_netflix_titles(Path(source))
    else:
        score_header = partial(count_role_names, options=dict.fromkeys(TITLE_NAMES), names=TITLE_NAMES)
        table = read_table(Path(source), score_header, encoding)
    indices = find_title_columns(list(table.frame.columns), item_label if table.has_header else None)
    rows = table.frame.iloc[:, indices].dropna()
    return dict(zip(format_ids(rows.iloc[:, 0]), rows.iloc[:, 1].astype("str").str.strip(), strict=True))


def match_titles(titles: dict[str, str], items: pd.Index) -> dict[str, str]:
    """Return the titles of `items`, keyed by the spelling that `items` has."""
    indices = IdLookup(items).find(pd.Index(list(titles), dtype="str"))
    values = np.array(list(titles.values()), object)
    return dict(zip(items[indices[indices >= 0]], values[indices >= 0], strict=True))


def _check_arguments(sources: list[Source], format: str, encoding: str | None) -> None:
    if not sources:
        raise ValueError("source is an empty list. Give at least one file or DataFrame.")
    if format not in FORMATS:
        raise ValueError(f"format must be one of {', '.join(FORMATS)}, not {format!r}.")
    try:
        " ".encode(encoding or "utf-8")
    except LookupError:
        raise ValueError(f"encoding must name a text encoding, such as gbk, not {encoding!r}.") from None
    paths = Counter(Path(each).resolve() for each in sources if not isinstance(each, pd.DataFrame))
    if repeated := [path.name for path, count in paths.items() if count > 1]:
        raise ValueError(f"source lists {repeated[0]} twice, which would repeat its events.")


def _get_name(source: Source) -> str:
    return "log" if isinstance(source, pd.DataFrame) else Path(source).absolute().name


def _read_source(
    source: Source,
    options: ColumnOptions,
    day_first: bool | None,
    encoding: str | None,
    format: str,
    is_one_of_many: bool,
) -> ParsedEvents:
    prefix = f"{_get_name(source)}: " * is_one_of_many
    try:
        if isinstance(source, pd.DataFrame):
            columns, notes = _select_columns(wrap_frame(source), options, format)
        elif read_native := native_formats.find_reader(Path(source)):
            if given := [role for role, label in options.items() if label is not None]:
                raise ValueError(
                    f"{_get_name(source)} has a data set's own layout, so it takes no {given[0]} option."
                )
            columns, notes = read_native(Path(source)), ["It has a public data set's own layout."]
        else:
            is_numbered = any(label and label.isdigit() for label in options.values())
            score_header = partial(count_role_names, options=options)
            columns, notes = _select_columns(
                read_table(Path(source), score_header, encoding, is_numbered, format), options, format
            )
        events = parse_events(columns, day_first) if columns else ParsedEvents({}, {}, [])
    except ValueError as error:
        raise ValueError(f"{prefix}{error}") from None
    return events._replace(notes=[prefix + note for note in (*notes, *events.notes)])


def _select_columns(
    table: RawTable, options: ColumnOptions, format: str
) -> tuple[dict[str, pd.Series], list[str]]:
    """Return a column per role with one event per row, and the notes. Rows without a user are dropped."""
    table = expand_event_lists(table, options["item"])
    frame = table.frame
    if frame.empty:
        return {}, []
    roles, labels = assign_roles(frame, table.has_header, options), list(frame.columns)
    notes = [*table.notes, f"Columns: {', '.join(f'{role} {labels[i]!r}' for role, i in roles.items())}."]
    if unused := [label for index, label in enumerate(labels) if label and index not in roles.values()]:
        notes.append(f"Columns that are not used: {', '.join(map(repr, unused))}.")
    columns = {role: frame.iloc[:, index] for role, index in roles.items()}
    users = columns.setdefault("user", pd.Series(np.ones(len(frame), np.int8), frame.index))
    if (is_null := mark_null_users(users)).any():
        sessions = [
            label for label in unused if matches_name(label, ".*(session|visit|cookie|invoice(no|id)).*")
        ]
        hint = f" To keep them, pass user={sessions[0]!r}." if sessions else ""
        notes.append(f"Left out, as rows without a user in {users.name!r}: {is_null.sum():,}.{hint}")
        if is_null.all():
            raise ValueError(f"No row has a user in {users.name!r}.{hint}")
        warnings.warn(notes[-1], stacklevel=4)
        columns = {role: column[~is_null] for role, column in columns.items()}
    columns = columns if format == "events" else expand_item_lists(columns, notes)
    return columns if len(columns["item"]) else {}, notes


def _parse_gap(gap: str | float | pd.Timedelta) -> int:
    try:
        is_number = isinstance(gap, int | float | np.number) or str(gap).replace(".", "").isdigit()
        seconds = float(gap) if is_number else pd.Timedelta(gap).total_seconds()
    except ValueError:
        seconds = np.nan
    if not 0 < seconds < np.inf:
        raise ValueError(
            f"session_gap must be a number of seconds above 0, or a span such as '30min', not {gap!r}."
        )
    return round(seconds * SECOND)
