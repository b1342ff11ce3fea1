"""Parses delimited text, as people and spreadsheets save it, into a table of strings."""

import csv
import re
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

DOUBLE_COLON = "\x1f"  # replaces `::`, because CSV parsers take one character
DELIMITERS = {
    DOUBLE_COLON: "`::`",
    "\t": "tabs",
    ";": "semicolons",
    "|": "bars",
    ",": "commas",
    " ": "spaces",
}
MAX_HEADER_LINE, SAMPLE_BYTES = 100, 1 << 20
SEQUENCES_HINT = 'If each line is one history, pass format="sequences" (--format sequences).'

type HeaderScorer = Callable[[list[str]], int]  # the number of roles that a line's cells name
type Rows = list[list[str]]


class RawTable(NamedTuple):
    frame: pd.DataFrame  # indexed by line or row number. Without a header, the columns are "1", "2", ...
    has_header: bool
    notes: list[str]


def parse_delimited(content: bytes, score_header: HeaderScorer, is_numbered: bool) -> RawTable:
    """Parse UTF-8 text. `is_numbered` says that the caller names columns by number."""
    lines = content[:SAMPLE_BYTES].splitlines(keepends=True)[: 2 * MAX_HEADER_LINE]
    readings = {each: [_split_line(line, each) for line in lines] for each in DELIMITERS}
    delimiter, start, has_header = _detect_layout(readings, score_header, is_numbered)
    rows = [cells for cells in readings[delimiter][start:] if any(cells)]
    if not rows:
        return RawTable(pd.DataFrame(), True, [])
    header, width = rows[0], _get_modal_width(rows[1:] or rows)
    if has_header and (
        any(header[width:]) or _get_modal_width([_trim(cells) for cells in rows]) > len(header)
    ):
        width = len(header)  # the rows differ from the header by more than a trailing delimiter
    body = _normalize_delimiters(content[sum(map(len, lines[: start + has_header])) :], delimiter)
    frame, blank_count = _read_rows(body, delimiter, width, start + has_header, has_header)
    labels = [*header, *[""] * width][:width] if has_header else [str(n + 1) for n in range(width)]
    repeated_lines = _find_repeated_headers(frame, labels) if has_header else []
    dropped = {
        "lines above the table": start,
        "blank lines": blank_count,
        "rules and repeats of the header": len(repeated_lines),
    }
    notes = [f"It is separated by {DELIMITERS[delimiter]}, with {'a' if has_header else 'no'} header."]
    notes += [f"Left out, as {reason}: {count:,}." for reason, count in dropped.items() if count]
    frame = frame.drop(repeated_lines) if len(repeated_lines) else frame
    return RawTable(frame.set_axis(labels, axis="columns"), has_header, notes)


def _find_repeated_headers(frame: pd.DataFrame, labels: list[str]) -> list[int]:
    """Return the lines that repeat the header in any letter case, or that underline it with dashes."""

    def normalize_cells(column: pd.Series) -> pd.Series:
        return column.fillna("").str.strip(' \t\ufeff"#').str.lower()

    header, lines = normalize_cells(pd.Series(labels, dtype="str")), []
    key = normalize_cells(frame[int((header != "").argmax())])
    candidates = frame[key.isin(header[header != ""]) | key.str.startswith("---")].apply(normalize_cells)
    for line, *cells in candidates.itertuples():
        if cells == header.tolist() or not "".join(cells).strip("-:"):
            lines.append(line)
        elif sorted(cells) == sorted(header):
            raise ValueError(
                f"Line {line} is a header with the columns in another order. Read the parts as separate "
                f"files."
            )
    return lines


def _normalize_delimiters(text: bytes, delimiter: str) -> bytes:
    if delimiter == " ":  # aligned columns are padded with spaces
        return re.sub(rb" (?: *(?![^\r\n])|(?<![^\r\n] ) *|(?<=  ) *)", b"", text)
    return text.replace(b"::", delimiter.encode()) if delimiter == DOUBLE_COLON else text


def _split_line(line: bytes, delimiter: str) -> list[str]:
    text = _normalize_delimiters(line, delimiter).decode(errors="ignore").strip("\r\n")
    text = text.removeprefix("# ")  # numpy.savetxt writes its header as a comment
    try:
        return [cell.strip() for cell in next(csv.reader([text], delimiter=delimiter), [])]
    except csv.Error:
        return []


def _trim(cells: list[str]) -> list[str]:
    return cells[: max((n + 1 for n, cell in enumerate(cells) if cell), default=0)]


def _get_modal_width(rows: Rows) -> int:
    return Counter(map(len, rows)).most_common(1)[0][0]


def _detect_layout(
    readings: dict[str, Rows], score_header: HeaderScorer, is_numbered: bool
) -> tuple[str, int, bool]:
    """Return the delimiter, the index of the table's first line, and whether that line is a header."""
    tables = {each: [cells for cells in rows if sum(map(bool, cells)) > 1] for each, rows in readings.items()}
    has_other_delimiter = any(len(rows) > 1 for each, rows in tables.items() if each != " ")
    headers = [
        (score_header(cells), -index, each)
        for each, rows in readings.items()
        for index, cells in enumerate(rows[:MAX_HEADER_LINE])
        if each != " " or (tables[each] and not has_other_delimiter)
    ]
    score, negated_index, delimiter = max(headers, default=(0, 0, ","))
    if score > 1:
        rows, index = readings[delimiter], -negated_index
        data_index = _find_data_line(rows[:index], [cells for cells in rows[index + 1 :] if any(cells)])
        if data_index is None:
            return delimiter, index, True
        if not is_numbered:
            raise ValueError(
                f"Line {index + 1} looks like a header, but line {data_index + 1} above it looks like data. "
                "Make the header the first line, or give the columns' numbers with the user and item "
                "options."
            )
        return delimiter, data_index, False
    fits = {
        each: sum(len(cells) == _get_modal_width(rows) for cells in rows) for each, rows in tables.items()
    }
    delimiter = next(each for each in fits if fits[each] >= 0.8 * max(fits.values()))
    width = _get_modal_width(tables[delimiter] or [[]])
    if not (rows := [cells for cells in tables[delimiter] if len(cells) == width]):
        return ",", 0, True
    index = readings[delimiter].index(rows[0])
    if (data_index := _find_data_line(readings[delimiter][:index], rows, is_ragged=True)) is not None:
        return delimiter, data_index, False
    return delimiter, index, score_header(rows[0]) > 0 or _is_header(rows, is_numbered)


def _find_data_line(lines: Rows, data_rows: Rows, is_ragged: bool = False) -> int | None:
    """Return the index of the first line with digits and words in the same cells as a data row has them."""
    shapes = {_get_shape(cells) for cells in data_rows}
    for index, shape in enumerate(map(_get_shape, lines)):
        is_prefix = is_ragged and any(shape[: len(other)] == other[: len(shape)] for other in shapes)
        if len(shape) > 1 and (shape in shapes or (is_prefix and any(shape))):
            return index
    return None


def _get_shape(cells: list[str]) -> tuple[bool | None, ...]:
    return tuple(bool(re.search(r"\d", cell)) if cell else None for cell in _trim(cells))


def _is_header(rows: Rows, is_numbered: bool) -> bool:
    """Return whether the first row has words above numbers.

    It is data if it has digits or its cells recur.
    """
    has_digit = np.array([[bool(re.search(r"\d", cell)) for cell in cells] for cells in rows])
    if any(cell.isdigit() for cell in rows[0]):
        return False
    if len(rows) > 1 and (~has_digit[0] & has_digit[1:].all(0)).any():
        return True
    recurs = any(top and top in rest for top, *rest in zip(*rows, strict=True))
    return not (has_digit[0].any() or recurs or is_numbered)


def _escape_literal_quotes(body: bytes, delimiter: str, width: int, line_offset: int) -> bytes:
    """Quote each cell whose leading quote is part of its text, as in `"Dawn" (Live)` or `"Open Title`."""
    separator = f"{delimiter}\r\n"
    plain_cell = f'(?:"(?:[^"\r\n]|"")*"|[^"{separator}][^{separator}]*|)'
    # Arrow's linear-time matcher clears the usual file many times faster than the search below.
    if pc.match_substring_regex(
        pa.scalar(body, pa.large_binary()), f"^(?:{plain_cell}[{separator}])*{plain_cell}$"
    ).as_py():
        return body
    inside, tail = f"[^{separator}]", f" *+(?![^{separator}])"
    valid_text = f'(?:[^"]++|(?<={inside})"|"(?:[^"\r\n]++|"")*+"{tail})*+'
    multiline_cell = re.compile(f'"(?:[^"]++|"")*+"{tail}'.encode())
    next_suspect, pieces, position = re.compile(f'({valid_text})("{inside}*+)'.encode()), [], 0
    while match := next_suspect.match(body, position):
        cell, position = match[2], match.end()
        quoted = multiline_cell.match(body, match.start(2))
        if quoted and not _spans_rows(body, quoted, delimiter, width):
            cell, position = quoted[0], quoted.end()
        elif delimiter == "\t" or cell.count(b'"') % 2 == 0:
            cell = b'"' + cell.replace(b'"', b'""') + b'"'
        else:
            line = line_offset + len(body[:position].splitlines())
            raise ValueError(f"Line {line} has a quote that takes in later rows. Close or delete it.")
        pieces += [match[1], cell]
    return b"".join([*pieces, body[position:]]) if pieces else body


def _spans_rows(body: bytes, cell: re.Match[bytes], delimiter: str, width: int) -> bool:
    """Return whether most lines of a multi-line cell are shaped like rows, as between two stray quotes."""
    before = body[max(cell.start() - 4096, 0) : cell.start() + 1].splitlines()[-1][:-1]
    after = body[cell.end() - 1 : cell.end() + 4096].splitlines()[0][1:]
    rows = [
        line.decode(errors="ignore").split(delimiter)
        for line in (before + cell[0] + after).splitlines()
        if line
    ]
    return (
        np.mean(
            [len(cells) == width and _get_shape(cells[:1]) == _get_shape(rows[0][:1]) for cells in rows]
        ).item()
        > 0.5
    )


def _read_rows(
    body: bytes, delimiter: str, width: int, line_offset: int, has_header: bool
) -> tuple[pd.DataFrame, int]:
    """Return every cell as text, so that `007` and `NA` stay as written, and the count of blank lines."""
    blank_rows, errors, names = [], [], [str(n) for n in range(width)]

    def handle_invalid_row(row: arrow_csv.InvalidRow) -> str:
        if not row.text.strip(f'{delimiter} \t"\x1a'):
            blank_rows.append(row.number - 1)
            return "skip"
        errors.append(
            f"Line {line_offset + row.number} has {row.actual_columns} cells, and the table has {width} "
            f"columns: {row.text[:60]!r}. Put quotes around a cell that holds a separator, or delete the "
            "line. " + SEQUENCES_HINT * (not has_header)
        )
        return "error"

    has_quoting = delimiter != DOUBLE_COLON and b'"' in body
    try:
        frame = arrow_csv.read_csv(
            pa.BufferReader(
                _escape_literal_quotes(body, delimiter, width, line_offset) if has_quoting else body or b"\n"
            ),
            arrow_csv.ReadOptions(use_threads=False, column_names=names, block_size=1 << 24),
            arrow_csv.ParseOptions(
                delimiter=delimiter,
                quote_char=has_quoting and '"',
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=handle_invalid_row,
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.large_string()),
                null_values=["", " "],
                strings_can_be_null=True,
            ),
        ).to_pandas(types_mapper=lambda _: pd.StringDtype(na_value=np.nan))
    except pa.ArrowInvalid as error:
        raise ValueError(errors[0].strip() if errors else str(error)) from None
    lines = pd.RangeIndex(line_offset + 1, line_offset + 1 + len(frame) + len(blank_rows), name="Line")
    return frame.set_axis(lines.delete(blank_rows)).set_axis(range(width), axis="columns"), len(blank_rows)
