"""Downloads and unpacks files. It writes only inside the cache directory."""

import gzip
import hashlib
import shutil
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from seqrec_lib.datasets.log_cache import get_file_version
from seqrec_lib.runtime.atomic_write import read_checked_json, write_checked_json
from seqrec_lib.runtime.fingerprint import compute_digest
from seqrec_lib.runtime.paths import get_cache_directory
from seqrec_lib.runtime.progress import get_progress_mode

ARCHIVE_SUFFIXES = (".zip", ".tar.gz", ".tgz", ".7z")
RETRY_COUNT, TIMEOUT_SECONDS = 2, 30


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(ARCHIVE_SUFFIXES)


def download_file(url: str, checksum: str | None, directory: Path) -> Path:
    """The file appears in `directory` only once it is complete and matches its checksum."""
    import pooch

    base_url, _, name = url.rpartition("/")
    if (
        is_archive(directory / name) and (directory / name).exists()
    ):  # unpacking checks it, without a hash per load
        return directory / name
    pooch.get_logger().setLevel("WARNING")
    registry = pooch.create(directory, f"{base_url}/", registry={name: checksum}, retry_if_failed=RETRY_COUNT)
    if (mode := get_progress_mode()) == "lines" and not (directory / name).exists():
        print(f"downloading {url}", file=sys.stderr, flush=True)
    downloader = pooch.HTTPDownloader(progressbar=mode in ("terminal", "notebook"), timeout=TIMEOUT_SECONDS)
    return Path(registry.fetch(name, downloader=downloader))


def verify_checksum(path: Path, checksum: str) -> None:
    algorithm, _, expected = checksum.partition(":")
    with path.open("rb") as file:
        if hashlib.file_digest(file, algorithm).hexdigest() != expected:
            raise ValueError(f"The {algorithm} checksum of {path.name} is not the published one.")


def unpack_archive(archive: Path, verify: Callable[[Path], None] | None = None) -> Path:
    """Return a directory with the archive's files. It is unpacked again if it or one of them has changed."""
    directory = (
        get_cache_directory("unpacked") / compute_digest(archive.resolve(), get_file_version(archive))[:16]
    )
    with FileLock(directory.with_suffix(".lock")):  # another process may be unpacking it
        if read_checked_json(directory.with_suffix(".json")) != _list_versions(directory):
            shutil.rmtree(directory, ignore_errors=True)
            _extract_archive(archive, directory)
            if verify:
                verify(directory)
            write_checked_json(directory.with_suffix(".json"), _list_versions(directory))
    return directory


def _list_versions(directory: Path) -> list[list[int]]:
    return [get_file_version(path) for path in sorted(directory.rglob("*")) if path.is_file()]


def _extract_archive(archive: Path, directory: Path) -> None:
    import py7zr

    errors = shutil.ReadError, zipfile.BadZipFile, tarfile.TarError, py7zr.exceptions.ArchiveError, zlib.error
    try:
        match archive.suffix.lower():
            case ".7z":
                py7zr.unpack_7zarchive(archive, directory)
            case ".zip":
                shutil.unpack_archive(archive, directory, "zip")
            case _:
                shutil.unpack_archive(archive, directory, "gztar", filter="data")
    except (*errors, gzip.BadGzipFile, EOFError) as error:
        raise ValueError(f"{archive} cannot be unpacked: {error}. Replace it with a complete copy.") from None
