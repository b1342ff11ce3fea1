"""A large log is parsed once, and from then on memory-mapped from the cache directory."""

import shutil
import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import fields
from functools import partial, reduce
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import feather

from seqrec_lib.data.log import Log
from seqrec_lib.runtime.atomic_write import read_checked_json, write_checked_json
from seqrec_lib.runtime.fingerprint import UncacheableError, compute_digest, compute_source_digest
from seqrec_lib.runtime.paths import get_cache_directory

MIN_CACHED_BYTES = 50_000_000  # less text is read in about a second


def load_cached_log(read: Callable[[], Log], sources: Iterable[Path], *options: Any) -> Log:
    """Return `read()`, unless the same code has read the same files with the same options before."""
    paths = sorted(path.resolve() for path in sources)
    versions = [
        get_file_version(each)
        for path in paths
        for each in (sorted(path.iterdir()) if path.is_dir() else [path])
    ]
    if sum(size for size, *_ in versions) < MIN_CACHED_BYTES:
        return read()
    try:
        directory = (
            get_cache_directory("logs")
            / compute_digest(paths, options)
            / compute_digest(compute_source_digest(), versions)
        )
    except UncacheableError:
        return read()
    with suppress(OSError, ValueError):  # missing or damaged
        return _open_entry(directory)
    log = read()
    shutil.rmtree(directory.parent, ignore_errors=True)
    with suppress(OSError):  # another process was quicker, or the disk is full: the log is right either way
        _write_entry(log, directory)
    return log


def get_file_version(path: Path) -> list[int]:
    """A file's ctime changes with any write, even one that keeps its size and resets its mtime."""
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]


def _write_entry(log: Log, directory: Path) -> None:
    directory.parent.mkdir(exist_ok=True)
    with TemporaryDirectory(dir=directory.parent) as temporary:
        entry, metadata = Path(temporary, "log"), {}
        entry.mkdir()
        for name, value in ((each.name, getattr(log, each.name)) for each in fields(log)):
            if isinstance(value, np.ndarray):
                np.save(entry / f"{name}.npy", value)
            elif isinstance(value, pd.Index):
                feather.write_feather(
                    pa.table([pa.array(value)], [name]), entry / f"{name}.arrow", "uncompressed"
                )
            else:
                metadata[name] = value
        checksums = {path.name: _compute_checksum(path) for path in entry.iterdir()}
        write_checked_json(entry / "metadata.json", [checksums, metadata])
        entry.rename(directory)


def _open_entry(directory: Path) -> Log:
    entry: Any = read_checked_json(directory / "metadata.json") or ({}, {})
    checksums, values = entry
    paths = [directory / name for name in checksums]
    with ThreadPoolExecutor() as pool:
        if not paths or list(pool.map(_compute_checksum, paths)) != list(checksums.values()):
            raise ValueError(f"The cache entry {directory} is missing or damaged.")
    for path in paths:
        if path.suffix == ".npy":
            values[path.stem] = np.asarray(np.load(path, mmap_mode="c"))
        else:
            values[path.stem] = pd.Index(pd.array(feather.read_table(path, memory_map=True)[0], dtype="str"))
    return Log(**values | {"notes": tuple(values["notes"])})


def _compute_checksum(path: Path) -> int:
    with path.open("rb") as file:
        return reduce(
            lambda checksum, block: zlib.crc32(block, checksum), iter(partial(file.read, 1 << 20), b""), 0
        )
