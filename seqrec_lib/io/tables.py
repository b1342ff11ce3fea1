"""Reads a file of any supported format, or a DataFrame, into a table whose index names each row."""

import codecs
import json
import logging
import re
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from seqrec_lib.io.delimited import HeaderScorer, RawTable, parse_delimited

FORMATS = ("auto", "events", "sequences")
GZIP_MAGIC, PARQUET_MAGIC, ARCHIVE_MAGICS = b"\x1f\x8b", b"PAR1", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
UTF8_SEQUENCE = re.compile(rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}")


def wrap_frame(frame: pd.DataFrame) -> RawTable:
    """Number the rows of a frame. A named index counts as columns."""
    index_names = [name for name in frame.index.names if name is not None and name not in frame]
    table = frame.reset_index(index_names) if index_names else frame
    table = table.set_axis(pd.RangeIndex(1, len(table) + 1, name="Row")).rename(columns=str)
    return _drop_empty_rows(RawTable(table, not pd.api.types.is_integer_dtype(frame.columns), []))


def read_table(
    path: Path,
    score_header: HeaderScorer,
    encoding: str | None = None,
    is_numbered: bool = False,
    format: str = "auto",
) -> RawTable:
    """Read Parquet, JSON Lines, delimited text or one history per line. Each may be gzipped."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    try:
        content = read_bytes(path)
        if content.startswith(PARQUET_MAGIC):
            return wrap_frame(pd.read_parquet(pa.BufferReader(content), dtype_backend="numpy_nullable"))
    except PermissionError:
        raise
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{path.name} is damaged or cut short: {error}") from None
    if content.startswith(ARCHIVE_MAGICS):
        raise ValueError(f"{path.name} is a workbook or an archive. Save the table in it as CSV.")
    content, encoding = _transcode_to_utf8(content, encoding, path.name)
    if format == "sequences":
        table = _parse_sequences(content, score_header)
    elif re.search(rb'^\s*(\[\s*)?\{\s*["\'][^"]', content[:1000], re.MULTILINE):
        table = _parse_json_lines(content, path.name)
    else:
        table = parse_delimited(content, score_header, is_numbered)
    return _drop_empty_rows(table._replace(notes=[f"It is {encoding} text.", *table.notes]))


def read_bytes(path: Path) -> bytes:
    """Return the content of a file, decompressed if it is gzipped."""
    content = path.read_bytes()
    return (
        pa.input_stream(pa.py_buffer(content), "gzip").read() if content.startswith(GZIP_MAGIC) else content
    )


def _transcode_to_utf8(content: bytes, encoding: str | None, name: str) -> tuple[bytes, str]:
    """Return the text as UTF-8, and its encoding. Raise if any character would be misread."""
    from bs4 import UnicodeDammit

    if not content:
        return content, "utf-8"
    logging.getLogger("bs4.dammit").setLevel(logging.ERROR)  # the error below says more
    has_bom = content.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF16_LE))
    given = [codecs.lookup(encoding).name] if encoding and not has_bom else []
    decoded = UnicodeDammit(content, given, user_encodings=["utf-8", "windows-1252"])
    text, used = decoded.unicode_markup or "", decoded.original_encoding or ""
    is_expected = used in given if given else used.startswith(("utf-", "windows-1252"))
    is_mixed = not given and used == "windows-1252" and _has_utf8_line(content)
    if "\0" in text[:1000]:
        raise ValueError(f"{name} is not {encoding or 'plain'} text. Save it as CSV in UTF-8.")
    if is_mixed or not is_expected or decoded.contains_replacement_characters:
        valid_prefix = content.decode(encoding or "utf-8", "replace").partition("\ufffd")[0]
        contrast = ", although other lines are" if is_mixed else ""
        line = len(re.split(r"\r\n?|\n", valid_prefix))
        raise ValueError(
            f"Line {line} of {name} is not {encoding or 'UTF-8'} text{contrast}. Correct it, or name the "
            "file's encoding with the encoding option."
        )
    return text.encode(), used


def _has_utf8_line(content: bytes) -> bool:
    """Return whether most non-ASCII bytes of some line form UTF-8 sequences, which is rarely chance."""
    lines = re.finditer(rb"[\x80-\xff][^\r\n]*", content) if UTF8_SEQUENCE.search(content) else ()
    remainders = (UTF8_SEQUENCE.subn(b"", line[0]) for line in lines)
    return any(count > len(re.findall(rb"[\x80-\xff]", rest)) for rest, count in remainders)


def _parse_json_lines(content: bytes, name: str) -> RawTable:
    """Parse one object per line, or one array of objects. The fields of an inner object become columns."""
    lines = [line.rstrip(b", \t") or b"{}" for line in content.splitlines()]
    try:  # Arrow's parser would refuse a field whose type varies, even an unused one
        records = json.loads(content if content.lstrip().startswith(b"[") else b"[%s]" % b",\n".join(lines))
        frame = pd.DataFrame(records, dtype=object)
    except json.JSONDecodeError as error:
        raise ValueError(f"{name} is not JSON Lines near line {error.lineno}: {error.msg}.") from None
    except (TypeError, AttributeError):
        raise ValueError(f"{name} is not JSON Lines: some values are no objects.") from None
    for label in [label for label, value in records[0].items() if isinstance(value, dict)]:
        fields = [each if isinstance(each, dict) else {} for each in frame.pop(label)]
        frame = pd.concat([frame, pd.DataFrame(fields, dtype=object).add_prefix(f"{label}.")], axis=1)
    return wrap_frame(frame)


def _parse_sequences(content: bytes, score_header: HeaderScorer) -> RawTable:
    """Parse one history per line: the user, and then the items from oldest to newest."""
    lines = pd.Series(content.splitlines(), dtype=object).str.decode("utf-8").astype("str")
    lines = lines.set_axis(pd.RangeIndex(1, len(lines) + 1, name="Line")).str.replace(
        r"^(\S+):\s", r"\1 ", regex=True
    )
    lines = lines.str.replace(r"""[\s,;|"\[\]\x1a]+""", " ", regex=True).str.strip()
    lines = lines[lines != ""]
    # Above histories of numeric user ids, a line that starts with a word is a title or a header.
    is_numeric = lines.str.match(r"\d+( |$)")
    header_count = int(is_numeric.argmax()) if is_numeric.mean() > 0.5 else 0
    header_count = header_count or int(len(lines) > 0 and score_header(lines.iloc[0].split()) > 1)
    cells = pc.split_pattern(pa.array(lines.iloc[header_count:]), " ")
    columns = {"user": pc.list_element(cells, 0), "item": pc.list_slice(cells, 1)}
    frame = pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype).set_axis(lines.index[header_count:])
    notes = ["It has one history per line.", f"Left out, as lines above the table: {header_count}."]
    return RawTable(frame.astype({"user": "str"}), True, notes[: 1 + bool(header_count)])


def _drop_empty_rows(table: RawTable) -> RawTable:
    is_empty = table.frame.isna().all(axis="columns")
    if not is_empty.any():
        return table
    return RawTable(
        table.frame[~is_empty],
        table.has_header,
        [*table.notes, f"Left out, as empty rows: {is_empty.sum():,}."],
    )
