"""Writes recommendation lists as CSV or Parquet."""

import re
import sys
import warnings
from contextlib import suppress
from pathlib import Path

import pandas as pd
from pyarrow import parquet

from seqrec_lib.runtime.atomic_write import atomic_write, check_writable

EXPORT_COLUMNS = r"(user,)?rank,item,(title,)?score(,long_term,short_term,?[\w,]*|,fallback)?"
FORMULA = r"^([=+@\t\r]|-[\d.]*[^\d.])"  # the start of a cell that a spreadsheet would evaluate


def check_export_path(path: str | Path) -> None:
    """Raise unless `path` is a new .csv or .parquet file, or one that holds earlier lists."""
    if Path(path).suffix.lower() not in (".csv", ".parquet"):
        raise ValueError(f"The output must be a .csv or a .parquet file, not {path}.")
    check_writable(path, _holds_lists, "a file of recommendations")


def write_lists(lists: pd.DataFrame, path: Path | None) -> None:
    """Write to `path`, or CSV to standard output. A CSV file's byte-order mark tells Excel its encoding."""
    lists = lists.copy(deep=False)
    lists.attrs = {}
    if path and path.suffix.lower() == ".parquet":
        with atomic_write(path) as temporary:
            return lists.to_parquet(temporary, index=False)
    escaped = escape_formulas(lists)
    if escaped_count := int(
        (escaped != lists)[lists.columns.intersection(["user", "item", "title"])].to_numpy().sum()
    ):
        warnings.warn(
            f"{escaped_count:,} ids or titles that a spreadsheet would evaluate were prefixed with an "
            "apostrophe. For exact ids, write a .parquet file.",
            stacklevel=2,
        )
    if not path:
        return escaped.to_csv(sys.stdout, index=False, lineterminator="\n")
    with atomic_write(path) as temporary:
        return escaped.to_csv(temporary, index=False, encoding="utf-8-sig")


def escape_formulas(table: pd.DataFrame) -> pd.DataFrame:
    """Prefix an apostrophe to each text cell that a spreadsheet would take for a formula."""
    names = [name for name, column in table.items() if pd.api.types.is_string_dtype(column)]
    return table.assign(**{name: table[name].str.replace(FORMULA, r"'\1", regex=True) for name in names})


def add_titles(lists: pd.DataFrame, titles: dict[str, str]) -> pd.DataFrame:
    """Insert a `title` column after `item`, if there are any titles."""
    if titles:
        lists = lists.copy(deep=False)
        lists.insert(
            lists.columns.get_loc("item") + 1, "title", lists["item"].map(titles).astype("str").fillna("")
        )
    return lists


def mark_fallbacks(lists: pd.DataFrame) -> pd.DataFrame:
    """Append a `fallback` column, which is true in the lists of popular items."""
    fallback = lists.attrs["fallback"]
    return lists.assign(fallback=lists["user"].isin(fallback) if "user" in lists else fallback)


def _holds_lists(path: Path) -> bool:
    with suppress(ValueError, OSError):
        is_parquet = path.suffix.lower() == ".parquet"
        columns = parquet.read_schema(path).names if is_parquet else pd.read_csv(path, nrows=0).columns
        return bool(re.fullmatch(EXPORT_COLUMNS, ",".join(columns)))
    return False
