"""Parses columns of ids and numbers, or names the row that is invalid."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from seqrec_lib.data.ids import compute_id_keys, format_ids, normalize_numbers

# A long number that a spreadsheet rounded to fit its cell.
ROUNDED_NUMBER = r"\d([.,]\d{1,5})?E\+(09|[1-9]\d)"
ROUNDED_ERROR = "has lost digits in a spreadsheet", "Format the column as text, and export it again"
EMPTY_ERROR = "is empty", "Fill it in or delete the row"
# What databases and analytics exports write in the user column of an event that has no user.
NULL_USER = (
    r"^[[:punct:]\s]*(?:(?i:null|none|undefined|unknown|anon(?:ymous)?|guest|missing|not set|n/a)|"
    r"NA|na|NaN|nan|NAN|NaT|nil|\\N|0{8}(?:-0{4}){3}-0{12}|)[[:punct:]\s]*$"
)
SENTINEL_USERS, SENTINEL_FACTOR = ["0", "-1"], 5  # these mean no user if they far outnumber every other id


def mark_null_users(column: pd.Series) -> np.ndarray:
    codes, distinct = _factorize_ids(column)
    text, counts = (
        normalize_numbers(_format_distinct(distinct)),
        np.bincount(codes + 1, minlength=len(distinct) + 1)[1:],
    )
    is_null = pc.match_substring_regex(pa.array(text), NULL_USER).to_numpy(zero_copy_only=False)
    is_sentinel = text.isin(SENTINEL_USERS)
    if len(other_counts := counts[~(is_null | is_sentinel)]) >= 10:
        is_null |= is_sentinel & (counts > SENTINEL_FACTOR * other_counts.max())
    return np.append(is_null, True)[codes]


def _factorize_ids(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    try:
        return pd.factorize(column)
    except TypeError:
        raise ValueError(f"{column.name!r} holds lists or objects, and must hold one id per row.") from None


def _format_distinct(distinct: pd.Index) -> pd.Index:
    is_plain = distinct.inferred_type in ("string", "integer")
    return distinct.astype("str").str.strip() if is_plain else format_ids(distinct)


def parse_ids(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Return a code per row, and the distinct ids in an order that does not depend on row order."""
    codes, distinct = _factorize_ids(column)
    raise_for_invalid_row(codes < 0, column, *EMPTY_ERROR)
    if pd.api.types.is_integer_dtype(distinct) and distinct.min() >= 0:
        order = distinct.argsort()
        ids = pd.Index(pa.array(distinct[order]).cast(pa.large_string()), dtype="str")
        return np.argsort(order).astype(np.int32)[codes], ids
    if pd.api.types.is_float_dtype(distinct):
        is_inexact = abs(distinct.to_numpy()) >= 2 ** (np.finfo(distinct.to_numpy().dtype).nmant + 1)
        problem = "is too long for a floating-point column"
        raise_for_invalid_row(is_inexact[codes], column, problem, "Read the ids as text")
    text = _format_distinct(distinct)
    raise_for_invalid_row((text == "")[codes], column, *EMPTY_ERROR)
    raise_for_invalid_row(text.str.fullmatch(ROUNDED_NUMBER)[codes], column, *ROUNDED_ERROR)
    merged_codes, ids = merge_ids(text)
    return merged_codes[codes], ids


def merge_ids(spellings: pd.Index) -> tuple[np.ndarray, pd.Index]:
    """Return a code per spelling, and the distinct ids. Each id keeps one of its spellings."""
    codes, ids = pd.factorize(normalize_numbers(spellings), sort=True)
    order = np.argsort(ids.str.len(), kind="stable")  # shorter first is numeric order for integers
    keys = compute_id_keys(ids[order])
    return pd.factorize(keys)[0].astype(np.int32)[np.argsort(order)[codes]], ids[order][~keys.duplicated()]


def parse_ratings(column: pd.Series) -> np.ndarray:
    fix = 'Fill it in, or pass rating="" (--rating "") to read the events without ratings'
    raise_for_invalid_row(column.isna(), column, "is empty", fix)
    numbers = parse_numbers(column).to_numpy(np.float32)
    raise_for_invalid_row(~np.isfinite(numbers), column, "is not a number", "Write ratings as 4 or 3.5")
    return numbers


def parse_numbers(column: pd.Series) -> pd.Series:
    """Return NaN for a non-number. A comma is a decimal mark, unless it might separate thousands."""
    if pd.api.types.is_numeric_dtype(column):
        values = column.to_numpy(float, na_value=np.nan) if column.hasnans else column.to_numpy()
        return pd.Series(values, column.index, copy=False)
    if (numbers := try_cast(column.astype("str"), pa.int64(), pa.float64())) is not None:
        return numbers
    codes, distinct = pd.factorize(column.astype("str"), use_na_sentinel=False)
    decimal_comma = r"^(-?\d+),(\d{1,2}|\d{4,})$|^(\d{4,}),(\d+)$"
    text = distinct.str.strip().str.replace(decimal_comma, r"\1\3.\2\4", regex=True)
    is_grouped = text.str.fullmatch(r"\d{1,3}([,. '\xa0\x{202f}]\d{3}){2,}")
    text = text.where(~is_grouped, text.str.replace(r"\D", "", regex=True))
    return pd.Series(pd.to_numeric(text, errors="coerce")[codes], column.index)


def try_cast(text: pd.Series, *dtypes: pa.DataType) -> pd.Series | None:
    """Cast to the first type that fits every cell. Arrow does that many times faster than pandas."""
    cells = pa.array(text)
    for dtype in dtypes:
        with suppress(pa.ArrowInvalid):
            cells[:100].cast(dtype)  # a failing cast is slow
            return pd.Series(cells.cast(dtype).to_numpy(zero_copy_only=False), text.index, copy=False)
    return None


def sample_column(column: pd.Series, size: int = 1000) -> pd.Series:
    """Return about `size` evenly spread cells, less the empty ones."""
    return column.iloc[:: 1 + len(column) // size].dropna()


def is_mostly(column: pd.Series, pattern: str) -> bool:
    """Return whether more than half of a sample of the cells match `pattern`."""
    return sample_column(column).astype("str").str.strip().str.fullmatch(pattern).mean() > 0.5


def raise_for_invalid_row(
    is_invalid: np.ndarray | pd.Series, column: pd.Series, problem: str, fix: str
) -> None:
    """Raise a ValueError that names the first invalid row by the column's index."""
    if is_invalid.any():
        row = int(np.argmax(is_invalid))
        value = column.iloc[row]
        shown = "" if pd.isna(value) is True or not str(value).strip() else f" {str(value)[:60]!r}"
        raise ValueError(f"{column.index.name} {column.index[row]}: {column.name!r}{shown} {problem}. {fix}.")
