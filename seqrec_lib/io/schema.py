"""Assigns a table's columns to the roles user, item, time, offset and rating. Doubt is an error."""

import re

import numpy as np
import pandas as pd

from seqrec_lib.io.headerless import Roles, assign_roles_by_content
from seqrec_lib.io.parsing import is_mostly, parse_numbers
from seqrec_lib.io.timestamps import CLOCK, holds_times

# Patterns for a column's name in lower case, less spaces, punctuation and a type after a colon.
ID = "(id|idx|key|no|number)?"
ITEM_WORDS = "(item|movie|film|product|article|book|song|track|video)"
LIST_NAMES = rf"{ITEM_WORDS}(id)?(s|list|seq|sequence)|sequence|history"
ROLE_NAMES = {  # a later pattern counts only if no column matches an earlier one
    "user": [rf"(user|session|usersession|customer|visitor|client|member|reviewer){ID}|uid|sid"],
    "item": [rf"{ITEM_WORDS}{ID}|iid|sku|asin|isbn", f"{LIST_NAMES}|aid|parentasin"],
    "time": [
        r"(event|unix|click|rating|unixreview)?(time(stamp)?|date(time)?|ts)(ms|utc)?|(created|rated)at",
        r"(time(stamp)?|date)(s|list)",
    ],
    "offset": [r"timeframe|(time)?offset(ms|s|seconds)?"],
    "rating": [r"(user|book|movie|star)?ratings?|stars", "overall|ratinglist"],
}
TITLE_NAMES = {
    "item": [ROLE_NAMES["item"][0], "id", ".*id"],
    "title": [r"(item|movie|film|product|book)?(title|name)", ".*(title|name)"],
}
TIME_WORDS, ORDER_WORDS = (
    r".*((?<!sen)time|(?<!candi)(?<!vali)date).*",
    r".*(order|seq|position|step).*|pos|rank",
)

type ColumnOptions = dict[str, str | None]  # per role: a column's name or number, "" for none, None for unset


def count_role_names(
    cells: list[str], options: ColumnOptions, names: dict[str, list[str]] = ROLE_NAMES
) -> int:
    """Return the number of roles that a line would name if it were the header."""
    words = {role: None if label and label.isdigit() else label for role, label in options.items()}
    return sum(bool(_find_columns(cells, words[role], names[role])) for role in options)


def assign_roles(frame: pd.DataFrame, has_header: bool, options: ColumnOptions) -> Roles:
    labels = list(frame.columns)
    roles = {role: _find_role(labels, role, label, []) for role, label in options.items() if label}
    if len(set(roles.values())) < len(roles):
        raise ValueError("One column is given two roles. Name a different column for each.")
    unset = [role for role, label in options.items() if label is None]
    if not has_header:
        return _check_offset(frame, assign_roles_by_content(frame, roles, unset), options)
    free = [index for index in range(len(labels)) if index not in roles.values()]
    clocks = [i for i in free if matches_name(labels[i], TIME_WORDS) and is_mostly(frame.iloc[:, i], CLOCK)]
    if len(clocks) == 1 and "offset" in unset and options["time"] != "":
        roles["offset"] = clocks[0]  # times of day beside the dates
    for role in unset:
        if role not in roles and (index := _find_role(labels, role, None, list(roles.values()))) >= 0:
            roles[role] = index
    _check_unused_columns(frame, roles := _check_offset(frame, roles, options), unset)
    return {role: roles[role] for role in options if role in roles}


def find_title_columns(labels: list[str], item_label: str | None) -> list[int]:
    """Return the indices of the id and the title in a table of items."""
    named = [index for index, label in enumerate(labels) if label]
    titles = _find_columns(labels, None, TITLE_NAMES["title"])
    ids = [i for i in named if labels[i] == item_label] or _find_columns(labels, None, TITLE_NAMES["item"])
    id_index = next(iter(ids or [i for i in named if i not in titles] or named), 0)
    if not (others := [i for i in (*titles, *named) if i != id_index]):
        raise ValueError("The titles need two columns: the item's id, and its title.")
    return [id_index, others[0]]


def matches_name(label: str, pattern: str) -> bool:
    return bool(re.fullmatch(pattern, _normalize_name(label)))


def _normalize_name(label: str) -> str:
    return re.sub(r"[\W_]", "", label.partition(":")[0].lower())


def _find_columns(labels: list[str], given: str | None, patterns: list[str]) -> list[int]:
    if given is None:
        tiers = ([i for i, label in enumerate(labels) if matches_name(label, each)] for each in patterns)
        return next(filter(None, tiers), [])
    if given.isdigit() and given not in labels:
        return [int(given) - 1] if 1 <= int(given) <= len(labels) else []
    exact = [i for i, label in enumerate(labels) if label == given != ""]
    return exact or [
        i for i, label in enumerate(labels) if _normalize_name(label) == _normalize_name(given) != ""
    ]


def _find_role(labels: list[str], role: str, given: str | None, taken: list[int]) -> int:
    """Return the role's column index, or -1 if an optional role has none."""
    found = _find_columns(
        ["" if i in taken else label for i, label in enumerate(labels)], given, ROLE_NAMES[role]
    )
    names, listing = [repr(labels[index]) for index in found], ", ".join(map(repr, labels))
    if len(found) > len(set(names)) == 1:
        raise ValueError(f"{len(found)} columns are called {names[0]}. Give the {role} option one's number.")
    if len(found) > 1:
        raise ValueError(f"{' or '.join(names)} could be the {role} column. Name one with the {role} option.")
    if given and not found:
        raise ValueError(f"There is no column {given!r}. The columns are {listing}.")
    if role in ("user", "item") and not found:
        raise ValueError(
            f"None of the columns {listing} is a usual name for the {role}. Name it with the {role} option; "
            "if the table has no header, give the column's number."
            + " For the events of a single user, give ''."
            * (role == "user")
        )
    return found[0] if found else -1


def _check_offset(frame: pd.DataFrame, roles: Roles, options: ColumnOptions) -> Roles:
    """Drop an offset that was not named, unless the times are bare dates. It may be a duration."""
    if options["offset"] and "time" not in roles:
        raise ValueError("An offset is added to a time. Name that column with the time option.")
    midnight = r"([ T]0?0:00(:00)?(\.0+)?(Z|\+00:00)?)?"
    if options["offset"] or (
        "time" in roles
        and is_mostly(
            frame.iloc[:, roles["time"]], rf"(\d{{8}}|\d{{5}}|[^:]*[-/. ][^:]*[-/. ][^:]*){midnight}"
        )
    ):
        return roles
    return {role: index for role, index in roles.items() if role != "offset"}


def _check_unused_columns(frame: pd.DataFrame, roles: Roles, unset: list[str]) -> None:
    """Raise if ignoring a column would lose events or their order."""
    for index, (label, column) in enumerate(frame.items()):
        if index in roles.values():
            continue
        if "item" in unset and matches_name(label, f"{ITEM_WORDS}(id)?(list|seq|sequence)"):
            raise ValueError(
                f"{label!r} holds lists of items, and {frame.columns[roles['item']]!r} single items. Join "
                "each history into one list, or name the column to read with the item option."
            )
        if "time" in unset and "time" not in roles:
            users = (
                frame.iloc[:, roles["user"]].astype("str").to_numpy()
                if "user" in roles
                else np.zeros(len(frame))
            )
            is_order = (
                matches_name(label, ORDER_WORDS) and (parse_numbers(column).groupby(users).diff() < 0).any()
            )
            if is_order or matches_name(label, TIME_WORDS) or holds_times(column):
                raise ValueError(
                    f"Is {label!r} the time? Name the column with the time option, or give '' for row order."
                )
