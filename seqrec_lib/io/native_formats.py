"""Reads the original files of MovieLens, the Netflix Prize and YOOCHOOSE into a column per role."""

import re
import tarfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from seqrec_lib.data.log import Log
from seqrec_lib.io.events import join_events, parse_events
from seqrec_lib.io.tables import read_bytes
from seqrec_lib.runtime.progress import track_progress

type Columns = dict[str, pd.Series]

RATING_TYPES = {"user": pa.int32(), "item": pa.int32(), "rating": pa.float32(), "time": pa.int64()}
YOOCHOOSE_MIN_CLICKS = 5
YOOCHOOSE_100K_TEST = "yoochoose-clicks-100k_test.txt"


def find_reader(path: Path) -> Callable[[Path], Columns] | None:
    """Return the reader of a layout that is no plain table or that prescribes a protocol."""
    if re.fullmatch(r"yoochoose-clicks\.dat(\.gz)?", path.name):
        return read_yoochoose
    has_netflix_name = re.fullmatch(r"(combined_data_\d+|mv_\d+)\.txt(\.gz)?|training_set(\.tar)?", path.name)
    if has_netflix_name or any(path.glob("combined_data_*.txt")) or any(path.glob("mv_*.txt")):
        return read_netflix
    if path.is_file():
        with path.open("rb") as file:
            return read_netflix if re.match(rb"\d+:\r?\n\d+,\d,\d{4}-", file.read(40)) else None
    return None


def attach_metadata(log: Log, path: Path) -> Log:
    """Add what the layout of `path` brings besides events: Netflix's titles, or YOOCHOOSE's filter."""
    reader = find_reader(path)
    if reader is read_yoochoose:
        return replace(log, min_clicks=YOOCHOOSE_MIN_CLICKS)
    title_paths = [*path.glob("movie_titles.*"), *path.parent.glob("movie_titles.*")] if reader else []
    return replace(log, titles=read_netflix_titles(title_paths[0])) if title_paths else log


def load_ml_1m(path: Path, ties: str) -> Log:
    names = ["user", "_", "item", "__", "rating", "___", "time"]  # `::` encloses an empty column
    log = _build_log([_read_csv(path, RATING_TYPES, ":", names)], ties)
    return replace(
        log, titles={row[0]: row[1] for row in _read_title_rows(path.with_name("movies.dat"), "::")}
    )


def load_ml_100k(path: Path, ties: str) -> Log:
    log = _build_log([_read_csv(path, RATING_TYPES, "\t")], ties)
    return replace(log, titles={row[0]: row[1] for row in _read_title_rows(path.with_name("u.item"), "|")})


def load_ml_latest_small(path: Path, ties: str) -> Log:
    log = _build_log([_read_csv(path, RATING_TYPES, has_header=True)], ties)
    if not path.with_name("movies.csv").exists():
        return log
    movies = pd.read_csv(path.with_name("movies.csv"), dtype=str, keep_default_na=False)
    return replace(log, titles=dict(zip(movies["movieId"], movies["title"], strict=True)))


def load_yoochoose_100k(path: Path, ties: str) -> Log:
    types = {"user": pa.int32(), "item": pa.int64(), "time": pa.float64()}
    train, test = (
        _read_csv(each, types, "\t", has_header=True) for each in (path, path.with_name(YOOCHOOSE_100K_TEST))
    )
    return replace(_build_log([train, test], ties), test_users=pd.Index(test["user"].unique()).astype("str"))


def read_yoochoose(path: Path) -> Columns:
    types = {"user": pa.int32(), "time": pa.timestamp("us", "UTC"), "item": pa.int32()}
    return _to_columns([_read_csv(path, types, names=[*types, "category"])])


def read_netflix(path: Path) -> Columns:
    """Read one file, or all in a directory or a tar: `combined_data_*.txt` or `mv_*.txt`."""
    types, tables = {"user": pa.int32(), "rating": pa.float32(), "time": pa.timestamp("us")}, []
    for movie, rows in track_progress(_iter_netflix_movies(_iter_netflix_files(path)), "reading", "movie"):
        table = _read_csv(pa.BufferReader(rows), types)
        tables.append(table.append_column("item", pa.array(np.full(len(table), movie, np.int32))))
    if not tables:
        raise ValueError(f"{path} holds no ratings under a `movie:` line.")
    return _to_columns(tables)


def has_netflix_titles(path: Path) -> bool:
    is_named = path.name.startswith("movie_titles.") and path.is_file()
    return is_named and bool(re.match(rb"\d+,(\d{4}|NULL),", path.read_bytes()))


def read_netflix_titles(path: Path) -> dict[str, str]:
    """A title may hold bare commas, so only the first two are delimiters."""
    rows = _read_title_rows(path, ",", 2)
    return {movie: title if year == "NULL" else f"{title} ({year})" for movie, year, title in rows}


def _build_log(tables: list[pa.Table], ties: str) -> Log:
    return join_events([parse_events(_to_columns(tables))], ties)


def _to_columns(tables: list[pa.Table]) -> Columns:
    """Concatenate and clear `tables`, so that a large log is never in memory twice."""
    table, columns = pa.concat_tables(tables), {}
    tables.clear()
    index = pd.RangeIndex(1, len(table) + 1, name="Event")
    for role in table.column_names:
        columns[role] = pd.Series(table[role].to_numpy(), index, name=role, copy=False)
        table = table.drop_columns(role)
        pa.default_memory_pool().release_unused()
    return columns


def _read_csv(
    source: Path | pa.BufferReader,
    types: dict[str, pa.DataType],
    delimiter: str = ",",
    names: list[str] | None = None,
    has_header: bool = False,
) -> pa.Table:
    try:
        return csv.read_csv(
            source,
            csv.ReadOptions(column_names=names or list(types), skip_rows=int(has_header)),
            csv.ParseOptions(delimiter=delimiter),
            csv.ConvertOptions(column_types=types, include_columns=list(types)),
        )
    except pa.ArrowInvalid as error:
        name = source if isinstance(source, Path) else "A Netflix file"
        raise ValueError(f"{name} is not in the data set's original layout. {error}") from None


def _read_title_rows(path: Path, delimiter: str, max_splits: int = -1) -> list[list[str]]:
    """Titles are optional. Lines are split as bytes, since Latin-1 text has more line terminators."""
    lines = path.read_bytes().splitlines() if path.exists() else []
    return [line.decode("latin-1").split(delimiter, max_splits) for line in lines if line.strip()]


def _iter_netflix_files(path: Path) -> Iterator[bytes]:
    if path.suffix != ".tar":
        yield from map(
            read_bytes, sorted(path.glob("combined_data_*.txt")) or sorted(path.glob("mv_*.txt")) or [path]
        )
        return
    with tarfile.open(path) as archive:
        for member in sorted(archive, key=lambda member: member.name):
            if file := archive.extractfile(member):
                yield file.read()


def _iter_netflix_movies(files: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
    """Yield each movie that has ratings, with the lines under its `movie:` line."""
    for text in files:
        colon = text.find(b":")
        while colon >= 0:
            movie, next_colon = int(text[text.rfind(b"\n", 0, colon) + 1 : colon]), text.find(b":", colon + 1)
            rows = text[colon + 1 : len(text) if next_colon < 0 else text.rfind(b"\n", 0, next_colon)]
            if rows.strip():
                yield movie, rows
            colon = next_colon
