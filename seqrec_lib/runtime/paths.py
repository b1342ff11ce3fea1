"""The locations of the notebooks, the data sets and the cache."""

import os
from pathlib import Path

PACKAGE = Path(__file__).parents[1]
# A wheel carries the notebooks and the committed results inside the package, and has no project directory.
IS_INSTALLED = (PACKAGE / "study").is_dir()
PROJECT = PACKAGE / "study" if IS_INSTALLED else PACKAGE.parent
NOTEBOOKS, COMMITTED_RESULTS = PROJECT / "notebooks", PROJECT / "data" / "results"


def get_working_directory() -> Path:
    """Return the parent of `out/` and `data/raw/`: the clone, or the current directory for a wheel."""
    return Path.cwd() if IS_INSTALLED else PROJECT


def get_cache_directory(kind: str) -> Path:
    """Create and return a subdirectory of `$SEQREC_CACHE` or of the user's cache directory."""
    from platformdirs import user_cache_path  # not needed on a machine that only trains

    directory = Path(os.environ.get("SEQREC_CACHE") or user_cache_path("seqrec"), kind).absolute()
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        fix = "Set SEQREC_CACHE to a writable directory."
        raise OSError(error.errno, f"Cannot create the cache {directory}: {error.strerror}. {fix}") from None
    return directory


def get_data_directory() -> Path:
    """Return `$SEQREC_DATA` or `data/raw`, where users put data sets. It is never written to."""
    return Path(os.environ.get("SEQREC_DATA") or get_working_directory() / "data" / "raw").absolute()
