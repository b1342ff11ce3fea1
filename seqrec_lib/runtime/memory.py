"""The memory that this process may use, and how torch reports running out of it."""

import math
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

CGROUP_ROOT, CGROUP_MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def check_memory(byte_count: int, job: str, fix: str, device: torch.device | None = None) -> None:
    """Refuse a job now that the system would kill later."""
    on_gpu = device is not None and device.type == "cuda"
    if byte_count > (
        limit := torch.cuda.get_device_properties(device).total_memory if on_gpu else get_memory_limit()
    ):
        raise ValueError(
            f"{job} needs at least {byte_count / 1e9:,.1f} GB of memory, and this process can have "
            f"{limit / 1e9:,.1f}. {fix}, or use a part of the log."
        )


def get_memory_limit() -> float:
    """Return the least of the physical memory, the address-space limit and the cgroups' limits, in bytes."""
    if sys.platform == "win32":
        return math.inf
    import resource

    limits = [
        os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        resource.getrlimit(resource.RLIMIT_AS)[0],
    ]
    membership = CGROUP_MEMBERSHIP.read_text() if CGROUP_MEMBERSHIP.exists() else ""
    for controller, group in re.findall(r"^\d+:(memory|):/(.*)", membership, re.MULTILINE):
        for directory in (Path(group), *Path(group).parents):
            with suppress(OSError, ValueError):  # no such file, or "max"
                path = (
                    CGROUP_ROOT
                    / controller
                    / directory
                    / ("memory.limit_in_bytes" if controller else "memory.max")
                )
                limits.append(int(path.read_text()))
    return min(limit for limit in limits if limit > 0)


def is_out_of_memory(error: BaseException) -> bool:
    """Torch raises its own error type on a GPU, and a plain RuntimeError from its CPU allocator."""
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error)


def reuse_freed_memory() -> None:
    """Make glibc keep freed blocks of a few megabytes, which it would release and fault in at each step.

    It keeps up to twice the largest block that it has seen freed, if that was under 32 MiB (see mallopt(3)).
    """
    np.empty(31 << 20, np.uint8)
