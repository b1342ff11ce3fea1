"""The one rule for user and item ids, at every entry point.

An id is text. An integer is one id in any numeric spelling (12, "12", 12.0, "12.0"), while "007" and "7"
differ. Ids that differ only in Unicode normal form or in the kind of space are one id.
"""

import unicodedata
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import cached_property

import numpy as np
import pandas as pd

# An integer that a float column or numpy.savetxt has formatted.
FLOAT_SPELLING = r"-?(0|[1-9]\d*)\.0+|-?\d\.\d{15,}e\+\d\d"
NON_ASCII = r"[^\x00-\x7f]"
SPACE_VARIANTS = str.maketrans("\u00a0\u2007\u202f", "   ", "\u200b\ufeff")


def format_ids(values: Iterable[object]) -> pd.Index:
    """Return the values as stripped text. A float with no fraction is written as an integer."""
    return pd.Index(
        [str(int(v) if isinstance(v, float | np.floating) and v.is_integer() else v).strip() for v in values],
        dtype="str",
    )


def normalize_numbers(ids: pd.Index) -> pd.Index:
    """Rewrite each id that matches FLOAT_SPELLING as an integer."""
    return _rewrite_matches(ids, f"^({FLOAT_SPELLING})$", _normalize_number)


def compute_id_keys(ids: pd.Index) -> pd.Index:
    """Return a key per id. Two spellings are one id if their keys are equal."""
    return normalize_numbers(_rewrite_matches(ids, NON_ASCII, _normalize_text))


class IdLookup:
    """Maps ids in any spelling to their indices in `ids`."""

    def __init__(self, ids: pd.Index) -> None:
        self.ids = ids

    def find(self, queries: pd.Index) -> np.ndarray:
        """Return the index of each query, or -1. An exact match takes precedence over a match by key."""
        indices = self.ids.get_indexer(queries)
        if (is_missing := indices < 0).any():
            keys, first_indices = self._unique_keys
            indices[is_missing] = first_indices[keys.get_indexer(compute_id_keys(queries[is_missing]))]
        return indices

    @cached_property
    def _unique_keys(self) -> tuple[pd.Index, np.ndarray]:
        keys = compute_id_keys(self.ids)
        is_first = ~keys.duplicated()
        return keys[is_first], np.append(np.flatnonzero(is_first), -1)


def _rewrite_matches(ids: pd.Index, pattern: str, rewrite: Callable[[str], str]) -> pd.Index:
    matches = np.flatnonzero(ids.str.contains(pattern.replace("(", "(?:")))
    if not len(matches):
        return ids
    rewritten = ids.to_numpy(object, copy=True)
    rewritten[matches] = list(map(rewrite, rewritten[matches]))
    return pd.Index(rewritten, dtype="str")


def _normalize_number(text: str) -> str:
    number = Decimal(text)
    return str(int(number)) if number == int(number) else text


def _normalize_text(text: str) -> str:
    return unicodedata.normalize("NFC", text).translate(SPACE_VARIANTS).strip()
