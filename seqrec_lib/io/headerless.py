"""Assigns roles to the columns of a table without a header, by their position and content."""

import pandas as pd

from seqrec_lib.io.delimited import SEQUENCES_HINT
from seqrec_lib.io.parsing import is_mostly, parse_numbers
from seqrec_lib.io.timestamps import DATE, holds_times

MAX_RATING_LEVELS = 101
SAMPLE_ROWS, MIN_ROWS = 200_000, 30  # fewer rows give no evidence about which column is the user
ITEM_LIKE, USER_LIKE = (
    r"(?i)(item|product|movie|sku)\W?_?\w*\d|B0[0-9A-Z]{8}",
    r"(?i)(user|customer|u)\W?_?\d+|.+@.+\..+",
)
NUMBERS_HINT = (
    "Give the columns' numbers with the user, item, time and rating options, and '' for one that it lacks."
)

type Roles = dict[str, int]  # per role that the table has: its column index


def assign_roles_by_content(frame: pd.DataFrame, given: Roles, unset: list[str]) -> Roles:
    """The time is the column that looks like one. The others are user, item and rating, in that order."""
    roles, columns = dict(given), [column for _, column in frame.iloc[:SAMPLE_ROWS].items()]
    free = [i for i, column in enumerate(columns) if i not in given.values() and column.notna().any()]
    id_roles = [role for role in ("user", "item") if role in unset]
    if (
        "time" in unset
        and len(free) > len(id_roles)
        and (time := _find_time(columns, free, len(id_roles))) >= 0
    ):
        roles["time"] = free.pop(free.index(time))
    roles |= dict(zip(id_roles, free, strict=False))
    if "item" not in roles:
        raise ValueError(f"The table has no header, and no column for the item. {NUMBERS_HINT}")
    users = columns[roles["user"]] if "user" in roles else pd.Series(0, columns[0].index)
    # A column before the user's that is constant for each user is a coarser id, such as a session's owner.
    others = [
        i
        for i in free[len(id_roles) :]
        if i > roles.get("user", 0) or columns[i].groupby(users).nunique().max() > 1
    ]
    if len(id_roles) == 2 and roles.get("time") == 1 and len(others) == 1:
        return roles  # YOOCHOOSE's order: session, time, item, category
    if len(others) == 1 and "rating" in unset and _holds_ratings(columns[others[0]], users):
        items = columns[roles["item"]]
        is_consecutive = items == items.groupby(users).shift()
        if "item" in unset and is_consecutive.sum() > max(1, 0.3 * len(items)):
            raise ValueError(
                f"The table has no header, and column {items.name} could hold sessions or items. "
                f"{NUMBERS_HINT}"
            )
        roles["rating"] = others.pop()
    if others and (id_roles or "rating" in unset):
        raise ValueError(
            f"The table has no header, and it is not clear what column {others[0] + 1} holds. "
            f"{NUMBERS_HINT} {SEQUENCES_HINT}"
        )
    if len(id_roles) == 2 and _may_be_transposed(
        users, columns[roles["item"]], columns[roles["time"]] if "time" in roles else None
    ):
        first, second = roles["user"] + 1, roles["item"] + 1
        raise ValueError(
            f"The table has no header, and column {first} looks like items. Which column is the user? "
            f"Pass user={first}, item={second} or user={second}, item={first} (--user and --item)."
        )
    return roles


def _find_time(columns: list[pd.Series], free: list[int], id_count: int) -> int:
    dates = [index for index in free if is_mostly(columns[index], DATE)]
    found = dates or [index for index in free if holds_times(columns[index])]
    if len(found) > 1:
        numbers = " or ".join(str(index + 1) for index in found)
        raise ValueError(f"Column {numbers} could be the time. Give its number with the time option.")
    if found and not dates and found[0] in free[:id_count]:
        raise ValueError(
            f"Column {found[0] + 1} could hold times or ids. Give the time's number with the time option, "
            "or '' if there is none."
        )
    return found[0] if found else -1


def _holds_ratings(column: pd.Series, users: pd.Series) -> bool:
    """Return whether it has numbers with few levels that are not each user's step counter."""
    numbers = parse_numbers(column)
    steps = numbers.groupby(users).diff().dropna()
    is_counter = len(steps) > 2 and (steps > 0).mean() > 0.95
    return numbers.notna().mean() > 0.9 and numbers.nunique() <= MAX_RATING_LEVELS and not is_counter


def _may_be_transposed(users: pd.Series, items: pd.Series, times: pd.Series | None) -> bool:
    """Return whether the ids' spelling, spread in time or counts suggest that the item is first."""
    if is_mostly(users, ITEM_LIKE) or is_mostly(items, USER_LIKE):
        return True
    if len(users) < MIN_ROWS or is_mostly(users, USER_LIKE) or is_mostly(items, ITEM_LIKE):
        return False
    if times is not None:  # a user is active for a shorter time than an item is
        ranks = parse_numbers(times.astype("str").str.replace(r"[-/: TZ]", "", regex=True)).rank()
        user_spread, item_spread = (ranks.groupby(ids).std().median() for ids in (users, items))
        if max(user_spread, item_spread) > 2 * min(user_spread, item_spread):
            return user_spread > item_spread
    is_grouped_by_item = (items == items.shift()).mean() > max(0.5, (users == users.shift()).mean())
    return is_grouped_by_item or items.nunique() > 3 * users.nunique()
