"""Selects the device, and tunes torch's threads and matrix products on the CPU."""

import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, partial
from typing import Any

import torch

MIN_ONEDNN_ROWS = 64  # with fewer, oneDNN's cost per call outweighs its speed
MIN_THREADED_MULTIPLICATIONS = 30_000_000  # in a step's forward pass


def select_device(name: str) -> torch.device:
    """Return the named device. "auto" is CUDA where there is one."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if not (match := re.fullmatch(r"cpu(?::0)?|cuda(?::(0|[1-9]\d*))?", name)):
        raise ValueError(f"device must be auto, cpu, cuda or cuda:N, not {name!r}.")
    if name.startswith("cuda") and not torch.cuda.is_available():
        raise ValueError(f"device is {name!r}, but torch finds no CUDA GPU here. Use 'auto' or 'cpu'.")
    if match[1] and int(match[1]) >= torch.cuda.device_count():
        raise ValueError(
            f"device is {name!r}, but the last GPU here is cuda:{torch.cuda.device_count() - 1}."
        )
    return torch.device(name)


class _SharedOverride:
    """Overrides a process-wide setting. Overlapping users all restore the value from before the first."""

    def __init__(self, get: Callable[[], Any], put: Callable[[Any], None], is_per_thread: bool) -> None:
        self.get, self.put, self.is_per_thread = get, put, is_per_thread
        self.lock, self.depths = threading.Lock(), Counter[int]()

    @contextmanager
    def apply(self, value: Any) -> Iterator[None]:
        owner = threading.get_ident() if self.is_per_thread else 0
        with self.lock:
            if not self.depths.total():
                self.original = self.get()
            self.depths[owner] += 1
            self.put(value)
        try:
            yield
        finally:
            with self.lock:
                self.depths[owner] -= 1
                if not self.depths[owner]:
                    self.put(self.original)


_matmul: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
_PRECISION = _SharedOverride(
    lambda: _matmul.fp32_precision, partial(setattr, _matmul, "fp32_precision"), False
)
_THREAD_COUNT = _SharedOverride(torch.get_num_threads, torch.set_num_threads, True)


def use_onednn_matmul(row_count: int) -> AbstractContextManager[None]:
    """Let oneDNN compute float32 products: with AVX-512 it is twice as fast as MKL on AMD.

    Torch's switch for it also permits bfloat16 inside a product, which only processors with matrix units
    use. It stays off on those, so precision is the same everywhere.
    """
    return (
        _PRECISION.apply("bf16")
        if row_count >= MIN_ONEDNN_ROWS and _has_avx512_without_amx()
        else nullcontext()
    )


@contextmanager
def seed_torch(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's default generators, from which a user's modules draw, and restore them afterwards."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(seed % 2**64)
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed % 2**64)
        yield


def use_one_thread() -> AbstractContextManager[None]:
    return _THREAD_COUNT.apply(1)


def select_thread_count(multiplication_count: int) -> AbstractContextManager[None]:
    """Use one thread for small steps, whose data takes longer to pass between cores than to process."""
    return nullcontext() if multiplication_count >= MIN_THREADED_MULTIPLICATIONS else use_one_thread()


@cache
def _has_avx512_without_amx() -> bool:
    capabilities: dict[str, bool] = getattr(torch.cpu, "get_capabilities", dict)()
    return capabilities.get("avx512_f", False) and not capabilities.get("amx_tile")
