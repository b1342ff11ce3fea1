"""How inner loops are compiled."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a serial loop that releases the GIL.

    Fast math hides NaN, so check results outside a kernel. Numba's cache misses a change to a callee in
    another file, so a kernel calls only kernels of its own file. Callees are always inlined, or a kernel
    would round differently when freshly compiled than when loaded from the cache.
    """
    options: dict[str, Any] = {"nogil": True, "fastmath": True, "error_model": "numpy", "forceinline": True}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no writable directory for the cache
        return numba.njit(**options)(function)
