"""Writes files so that an interruption never leaves a partial one, and a damaged one is detected."""

import json
import os
import shutil
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any
from uuid import uuid4


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path`, or the target of that link, once the block ends."""
    target = _resolve_regular_file(path)
    temporary = target.with_name(f".{uuid4().hex[:12]}.draft{path.suffix}")
    with _name_errors(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            with temporary.open("rb+") as file:  # or a power cut could leave the new name on an empty file
                os.fsync(file.fileno())
            with suppress(FileNotFoundError):
                shutil.copymode(target, temporary)
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)


def write_atomically(path: Path, content: str | bytes) -> None:
    with atomic_write(path) as temporary:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)


def check_writable(
    path: str | Path, is_replaceable: Callable[[Path], bool] | None = None, kind: str = ""
) -> None:
    """Raise before long work if `path` cannot be written, or holds content that `is_replaceable` rejects."""
    target = _resolve_regular_file(path)
    if is_replaceable and target.exists() and target.stat().st_size and not is_replaceable(target):
        raise ValueError(f"{path} exists and is not {kind}. Choose another output, or delete that file.")
    with _name_errors(Path(path)):
        target.parent.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=target.parent).close()


def write_checked_json(path: Path, value: Any) -> None:
    """Write a cache entry with a checksum on its first line."""
    content = json.dumps(value).encode()
    write_atomically(path, b"%08x\n%s" % (zlib.crc32(content), content))


def read_checked_json(path: Path) -> Any:
    """Return the value of a cache entry, or None if it is missing or damaged."""
    try:
        checksum, _, content = path.read_bytes().partition(b"\n")
    except FileNotFoundError:
        return None
    return json.loads(content) if checksum == b"%08x" % zlib.crc32(content) else None


def _resolve_regular_file(path: str | Path) -> Path:
    target = Path(path).resolve()
    if str(path).endswith((os.sep, "/", "/.")) or (Path(path).exists() and not target.is_file()):
        raise ValueError(f"{path} is a directory or a special file. Name a regular file as the output.")
    return target


@contextmanager
def _name_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise OSError(error.errno, f"Cannot write {path}: {reason}.") from None
