"""Parses times into microseconds since 1970. The majority of a column's rows decides its form."""

import re
from functools import reduce

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from seqrec_lib.data.log import SECOND
from seqrec_lib.io.parsing import (
    EMPTY_ERROR,
    ROUNDED_ERROR,
    ROUNDED_NUMBER,
    is_mostly,
    parse_numbers,
    raise_for_invalid_row,
    sample_column,
    try_cast,
)

UNITS = ("seconds", "milliseconds", "microseconds", "nanoseconds")
UNIT_BOUNDS = np.array([10**11, 10**14, 10**17])  # as a count of the coarser unit, each is the year 5138
EPOCH_SECONDS = 6e8, 4e9  # 1989 and 2096: the range in which a number is recognisable as a time
SPREADSHEET_DAYS = 25_569, 62_094  # 1970 and 2070
CLOCK = (
    r"(?P<hour>[01]?\d|2[0-4]):(?P<minute>[0-5]\d)(?::(?P<second>[0-6]\d(?:[.,]\d+)?))?"
    r"[ \x{a0}\x{202f}]?(?:(?P<half>[AaPp])\.?[Mm]\.?)?"
)
ZONE = r" ?(?:Z|UTC|GMT)? ?(?:(?P<sign>[+-])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?"
# Dates are matched after their separators have become spaces, and month names three letters.
UNAMBIGUOUS_FORMATS = (
    "%Y %m %d",
    "%Y %b %d",
    "%d %b %Y",
    "%b %d %Y",
    "%d %b %y",
    "%b %d %y",
    "%Y %m",
    "%Y%m%dT%H%M%S",
    "%Y%m%d %H%M%S",
    "%Y%m%d",
)
FORMATS_BY_DAY_FIRST = {
    True: ("%d %m %Y", "%d %m %y", "%d %m %Y %I %p"),
    False: ("%m %d %Y", "%m %d %y", "%m %d %Y %I %p"),
}
DATE = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?.*|\d\d?[-/. ](\d\d?|[A-Za-z]{3,})[-/. ]\d\d.*"
    r"|([A-Za-z]{3,},? )?([A-Za-z]{3,} +\d\d?|\d\d? [A-Za-z]{3,}),? (\d\d:.* )?\d{4}.*"
)
FORM_ERROR = "is not a time like the others", "Write all times as 2024-12-31 23:59:59, or as epoch seconds"


def parse_times(column: pd.Series, day_first: bool | None, notes: list[str]) -> np.ndarray:
    """Parse datetimes, dates as text, or numbers. Append the decision about a number's unit to `notes`."""
    raise_for_invalid_row(column.isna(), column, *EMPTY_ERROR)
    if pd.api.types.is_timedelta64_dtype(column):
        return column.to_numpy("timedelta64[us]").view(np.int64)
    if pd.api.types.is_datetime64_any_dtype(column):
        return _to_microseconds(column)
    if parse_numbers(sample_column(column)).notna().mean() < 0.5:
        return _parse_text(column.astype("str").str.strip(), day_first)
    numbers = parse_numbers(column)
    raise_for_invalid_row(~np.isfinite(numbers), column, *FORM_ERROR)
    if numbers.dtype.kind == "f" and not pd.api.types.is_numeric_dtype(column):
        raise_for_invalid_row(column.astype("str").str.fullmatch(ROUNDED_NUMBER), column, *ROUNDED_ERROR)
    sample = sample_column(numbers)
    for form, width in {"%Y%m%d": 8, "%Y%m%d%H": 10, "%Y%m%d%H%M": 12, "%Y%m%d%H%M%S": 14}.items():
        is_in_range = (sample // 10 ** (width - 4)).between(1970, 2070)
        if is_in_range.mean() > 0.5 and _parse_compact_dates(sample, form).notna().mean() > 0.5:
            dates = _parse_compact_dates(numbers, form)
            raise_for_invalid_row(dates.isna(), column, *FORM_ERROR)
            notes.append(f"Times are dates of the form {form}, which most of them match.")
            return _to_microseconds(dates)
    is_day_like = "date" in str(column.name).lower() or (sample % 1 > 0).mean() > 0.25
    if is_day_like and sample.between(*SPREADSHEET_DAYS).mean() > 0.9:
        raise_for_invalid_row(~numbers.between(1, 2 * SPREADSHEET_DAYS[1]), column, *FORM_ERROR)
        notes.append("Times are a spreadsheet's day numbers, judging by their range.")
        return _to_microseconds(pd.to_datetime(numbers, unit="D", origin="1899-12-30").dt.round("ms"))
    return _parse_epoch_numbers(numbers.to_numpy(), column, notes)


def parse_offsets(column: pd.Series) -> np.ndarray:
    """Parse times of day or numbers. Numbers are seconds, unless their name or size says milliseconds."""
    raise_for_invalid_row(column.isna(), column, *EMPTY_ERROR)
    if (numbers := parse_numbers(column)).notna().mean() > 0.5:
        raise_for_invalid_row(~np.isfinite(numbers), column, "is not a number", "Use one form throughout")
        name, is_large = str(column.name).lower(), numbers.abs() > 86_400
        exceeds_day = is_large.sum() > max(0.05 * len(numbers), len(numbers) > 2)
        is_milliseconds = re.search("milli|msec|ms$|timeframe", name) or (exceeds_day and "sec" not in name)
        return np.rint(numbers.to_numpy() * (1e3 if is_milliseconds else 1e6)).astype(np.int64)
    parts = _extract_groups(column.astype("str").str.strip(), f"^(?:0 days )?{CLOCK}$")
    raise_for_invalid_row(parts["hour"].isna(), column, "is not a time of day", "Write it as 23:59:59")
    return _compute_clock_offsets(parts)


def holds_times(column: pd.Series) -> bool:
    return (
        is_mostly(column, DATE)
        or pd.Series(mark_epoch_times(parse_numbers(sample_column(column)))).mean() > 0.7
    )


def mark_epoch_times(numbers: np.ndarray) -> np.ndarray:
    """Return, per number, whether it lies in EPOCH_SECONDS in one of the UNITS."""
    seconds = numbers / 1000.0 ** np.searchsorted(UNIT_BOUNDS, numbers, side="right")
    return (seconds >= EPOCH_SECONDS[0]) & (seconds <= EPOCH_SECONDS[1])


def _parse_epoch_numbers(numbers: np.ndarray, column: pd.Series, notes: list[str]) -> np.ndarray:
    """Use the median's unit. A row that is a recognisable time in another unit is converted by itself."""
    median = np.quantile(np.abs(numbers[:: 1 + len(numbers) // 10_000]), 0.5, method="lower")
    unit = int(np.searchsorted(UNIT_BOUNDS, median, side="right"))
    notes.append(f"Times are {UNITS[unit]} since 1970, judging by their median.")
    low, high = [-UNIT_BOUNDS[0], *UNIT_BOUNDS, 2**63 - 1][unit : unit + 2]
    rows = np.flatnonzero((numbers < low) | (numbers >= high))
    is_converted = mark_epoch_times(numbers[rows]) & mark_epoch_times(median)
    problem = f"is too large for {UNITS[unit]}, the unit of the other times"
    raise_for_invalid_row(
        ~is_converted & (abs(numbers[rows]) >= high), column.iloc[rows], problem, FORM_ERROR[1]
    )
    times, rows = _scale_to_microseconds(numbers, unit), rows[is_converted]
    row_units = np.searchsorted(UNIT_BOUNDS, numbers[rows], side="right")
    for row_unit in np.unique(row_units):
        selected = rows[row_units == row_unit]
        times[selected] = _scale_to_microseconds(numbers[selected], row_unit)
        notes.append(f"Times converted from {UNITS[row_unit]}: {len(selected):,}.")
    is_outlier = (times < EPOCH_SECONDS[0] * SECOND) | (times > EPOCH_SECONDS[1] * SECOND)
    if mark_epoch_times(median) and is_outlier.any():
        line = f"{column.index.name} {column.index[is_outlier.argmax()]}".lower()
        notes.append(f"Times outside 1989 to 2096: {is_outlier.sum():,}, the first in {line}.")
    return times


def _scale_to_microseconds(numbers: np.ndarray, unit: int) -> np.ndarray:
    if UNITS[unit] == "nanoseconds":
        return (numbers // 1000).astype(np.int64)
    if numbers.dtype.kind == "f":
        return np.rint(numbers.astype(np.float64) * (SECOND // 1000**unit)).astype(np.int64)
    return numbers.astype(np.int64) * (SECOND // 1000**unit)


def _parse_compact_dates(numbers: pd.Series, form: str) -> pd.Series:
    return pd.to_datetime(numbers.astype(np.int64).astype("str"), format=form, errors="coerce")


def _parse_text(text: pd.Series, day_first: bool | None) -> np.ndarray:
    """Parse the date and the time of day apart, because a spreadsheet drops the parts that are zero."""
    if (timestamps := try_cast(text, pa.timestamp("us", "UTC"), pa.timestamp("us"))) is not None:
        return _to_microseconds(timestamps)
    row_codes, distinct = pd.factorize(text)
    parts = _extract_groups(
        distinct, f"^(?P<before>.*?)(?:(?:^|[T ,:_]+){CLOCK}{ZONE}(?P<after>.*))?$"
    ).fillna("")
    date_codes, dates = pd.factorize(parts["before"] + " " + parts["after"])
    codes = date_codes[row_codes]
    dates = dates.str.replace(
        r"(?i)\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*|\b(utc|gmt|at)\b|z $", "", regex=True
    )
    dates = dates.str.replace(r"(\d)(?:st|nd|rd|th)\b|([A-Za-z]{3})[A-Za-z]+", r"\1\2", regex=True)
    dates = dates.str.replace(r"[^0-9A-Za-z]+", " ", regex=True).str.strip()
    orders = [True, False] if day_first is None else [day_first]
    readings = [_parse_dates(dates, *FORMATS_BY_DAY_FIRST[order], *UNAMBIGUOUS_FORMATS) for order in orders]
    best, *others = sorted(readings, key=lambda reading: reading.isna()[codes].sum())
    raise_for_invalid_row(best.isna()[codes], text, *FORM_ERROR)
    if others and not others[0].hasnans:
        fix = "Say which with the day_first option (--day-first or --month-first)"
        raise_for_invalid_row((best != others[0])[codes], text, "could have the day or the month first", fix)
    year_first = _parse_dates(dates, "%y %m %d")
    if day_first is None and not year_first.hasnans and np.ptp(year_first) < np.ptp(best):
        fix = "Write years with four digits, or if the year comes last, use the day_first option"
        raise_for_invalid_row((best != year_first)[codes], text, "could have the year first", fix)
    zone_minutes = 60 * _to_floats(parts["zone_hour"]) + _to_floats(parts["zone_minute"])
    zone_offsets = np.where(parts["sign"] == "-", -zone_minutes, zone_minutes).astype(np.int64) * 60 * SECOND
    return _to_microseconds(best)[codes] + (_compute_clock_offsets(parts) - zone_offsets)[row_codes]


def _parse_dates(dates: pd.Index, *formats: str) -> pd.DatetimeIndex:
    """Parse each date with the first format that fits it."""
    readings = [pd.to_datetime(dates, format=form, errors="coerce").as_unit("us") for form in formats]
    return reduce(lambda first, second: first.where(first.notna(), second), readings)


def _extract_groups(text: pd.Series, pattern: str) -> pd.DataFrame:
    """Compute `text.str.extract(pattern)` in Arrow, with no Python call per row."""
    return pa.Table.from_struct_array(pc.extract_regex(pa.array(text), pattern)).to_pandas()


def _compute_clock_offsets(parts: pd.DataFrame) -> np.ndarray:
    hour, minute, second = (_to_floats(parts[name]) for name in ("hour", "minute", "second"))
    hour = np.where(parts["half"] == "", hour, hour % 12 + 12 * parts["half"].isin(["P", "p"]))
    return np.rint((3600 * hour + 60 * minute + second) * SECOND).astype(np.int64)


def _to_floats(digits: pd.Series) -> np.ndarray:
    return parse_numbers("0" + digits.str.replace(",", ".")).to_numpy(float)


def _to_microseconds(timestamps: pd.Series | pd.DatetimeIndex) -> np.ndarray:
    return timestamps.to_numpy("datetime64[us]").view(np.int64)
