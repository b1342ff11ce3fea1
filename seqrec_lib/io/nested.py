"""Expands tables that hold a whole history in one row into one event per row."""

import ast
import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from seqrec_lib.io.delimited import RawTable
from seqrec_lib.io.parsing import raise_for_invalid_row, sample_column
from seqrec_lib.io.schema import LIST_NAMES, count_role_names, matches_name

BRACKETED = r"\[.*\]|\(.*\)|\{.*\}"
LITERAL = r"""-?\d[\d.e+-]*|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*" """.strip()
LIST_ELEMENT = re.compile(rf"({LITERAL})(?=[\s,]|$)|[^\s,][^,]*")
NUMPY_SCALAR = r"np\.\w+\(([^()]*)\)"
CODE = r"[\w.:-]*\d[\w.:-]*"  # an id that is no word
GROUPED_NUMBER = r"\d{1,3}([, ]\d{3})*|\d+,\d{1,2}"


def expand_event_lists(table: RawTable, item_option: str | None) -> RawTable:
    """Expand a column of lists of objects, if their fields have the item and the table's columns do not."""
    frame, option = table.frame, {"item": item_option}
    for index, (label, column) in enumerate(frame.items()):
        first = next((next(iter(cell)) for cell in _sample_lists(column) if len(cell)), None)
        outer = frame.iloc[:, np.arange(frame.shape[1]) != index] if isinstance(first, dict) else None
        if outer is not None and count_role_names(list(first or ()), option) > count_role_names(
            list(outer), option
        ):
            events = column.reset_index(drop=True).explode().dropna()
            fields = pd.DataFrame(events.tolist(), dtype=object).set_axis(frame.index[events.index])
            notes = [*table.notes, f"Each object in {label!r} is an event."]
            return RawTable(pd.concat([outer.iloc[events.index], fields], axis=1), True, notes)
    return table


def expand_item_lists(columns: dict[str, pd.Series], notes: list[str]) -> dict[str, pd.Series]:
    """If the item column holds lists, return one row per element. Other roles may hold parallel lists."""
    separator = _find_separator(columns["item"], columns["user"])
    if not (separator or _holds_lists(columns["item"])):
        return columns
    notes.append(f"Each element of the lists in {columns['item'].name!r} is an event.")
    number_list = rf"[\d.]+( *{re.escape(separator or ',')} *[\d.]+)+"
    lists = {
        role: _parse_lists(column, separator)
        for role, column in columns.items()
        if role == "item"
        or _holds_lists(column)
        or (separator and role != "user" and _compute_share(column, number_list) > 0.1)
    }
    lengths = {role: pc.list_value_length(cells).fill_null(0).to_numpy() for role, cells in lists.items()}
    rows, expanded = np.repeat(np.arange(len(lengths["item"])), lengths["item"]), {}
    for role, column in columns.items():
        if role in lists:
            problem, fix = "differs in length from the list of items", "Give one value per item"
            raise_for_invalid_row(lengths[role] != lengths["item"], column, problem, fix)
            expanded[role] = (
                pc.list_flatten(lists[role]).to_pandas().set_axis(column.index[rows]).rename(column.name)
            )
        else:
            expanded[role] = column.iloc[rows]
    return expanded


def _sample_lists(column: pd.Series) -> list[Any]:
    cells = sample_column(column) if column.dtype.kind == "O" and column.dtype != "str" else []
    return [cell for cell in cells if pd.api.types.is_list_like(cell) and not isinstance(cell, dict)]


def _sample_text(column: pd.Series) -> pd.Series:
    return pd.Series([cell.strip() for cell in sample_column(column) if isinstance(cell, str)], dtype="str")


def _compute_share(column: pd.Series, pattern: str) -> float:
    return _sample_text(column).str.fullmatch(pattern).mean()


def _holds_lists(column: pd.Series) -> bool:
    """Return whether the cells are lists, or text in brackets with commas or only literals inside."""
    has_elements = _compute_share(column, rf"(?s).(.*,.*|\s*(({LITERAL}|\.\.\.)\s*)+).") > 0.25
    return bool(_sample_lists(column)) or (_compute_share(column, f"(?s){BRACKETED}") > 0.9 and has_elements)


def _find_separator(column: pd.Series, users: pd.Series) -> str | None:
    """Return the separator of lists without brackets. An id with parts has a constant number of them."""
    text, name = _sample_text(column), str(column.name)
    separator = next((each for each in "|;, " if text.str.contains(each, regex=False).mean() > 0.1), None)
    if separator is None or _holds_lists(column):
        return None
    length_count = text.str.count(re.escape(separator) + "+").nunique()
    has_codes = text.str.fullmatch(rf"{CODE}( *{re.escape(separator)} *{CODE})*").mean() > 0.9
    is_named = matches_name(name, LIST_NAMES) and (
        separator != " " or has_codes or not matches_name(name, ".*s")
    )
    if not (has_codes or is_named):
        return None
    if users.nunique() > 0.9 * len(users):
        return separator if is_named or length_count > 1 else None
    return (
        separator if length_count > 2 and (is_named or not text.str.fullmatch(GROUPED_NUMBER).all()) else None
    )


def _parse_lists(column: pd.Series, separator: str | None) -> pa.Array:
    if separator and not _holds_lists(column):
        return pc.split_pattern_regex(pa.array(column.astype("str").str.strip()), f" *[{separator}] *")
    if not _sample_lists(column):
        text = column.astype("str").str.replace(NUMPY_SCALAR, r"\1", regex=True).str.strip()
        is_nested = text.str.replace(LITERAL, "", regex=True).str.contains(r"(?s).[\[({]|\.\.\.")
        raise_for_invalid_row(
            is_nested, column, "is nested or abbreviated", "Write each list in full, with one id per element"
        )
        column = text.map(_parse_bracketed, "ignore")
    try:
        lists = pa.array(column, from_pandas=True)
        if pa.types.is_nested(lists.type.value_type) or any(
            isinstance(each, set) for each in _sample_lists(column)
        ):
            raise pa.ArrowInvalid("A set has no order, and a nested value is no id.")
    except pa.ArrowException as error:
        raise ValueError(f"{column.name!r} must hold a flat list of one type in every row. {error}") from None
    return lists


def _parse_bracketed(text: str) -> list[str | None]:
    elements = (
        match[0].strip() for match in LIST_ELEMENT.finditer(text[1:-1] if text[:1] in "[({" else text)
    )
    return [
        ast.literal_eval(each)
        if re.fullmatch(LITERAL, each) and each[0] in "'\""
        else None
        if each in ("null", "None", "nan", "NULL")
        else each
        for each in elements
    ]
