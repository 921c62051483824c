"""Refusing a job that cannot fit in memory, before it allocates."""

import contextlib
import math
import os
import sys
from pathlib import Path

_CGROUP_LIMITS = (
    "/sys/fs/cgroup/memory.max",
    "/sys/fs/cgroup/memory/memory.limit_in_bytes",
)


def memory_limit() -> float:
    """Return the bytes that the machine, its container and `ulimit` allow, if known."""
    limit = _left_under_ulimit()
    with contextlib.suppress(AttributeError, OSError, ValueError):
        limit = min(limit, os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for path in _CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limit = min(limit, int(Path(path).read_text()))
    return limit


def _left_under_ulimit() -> float:
    """Return what the process may still take of its caps on address space and data."""
    left = math.inf
    if sys.platform == "linux":
        import resource

        # Libraries take gigabytes of these caps, so what is in use must be counted.
        for kind, field in (resource.RLIMIT_AS, 0), (resource.RLIMIT_DATA, 5):
            if (cap := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                with contextlib.suppress(OSError):
                    pages = int(Path("/proc/self/statm").read_text().split()[field])
                    cap -= pages * resource.getpagesize()
                left = min(left, max(cap, 0))
    return left


def check_memory(n_bytes: float, what: str, advice: str) -> None:
    """Raise MemoryError, before allocating, if `what` cannot fit in memory."""
    limit = memory_limit()
    if n_bytes > limit:
        raise MemoryError(
            f"{what} would take {format_bytes(n_bytes)}, and the limit on this "
            f"machine is {format_bytes(limit)}. {advice}"
        )


def format_bytes(n_bytes: float) -> str:
    """Return a size as people read it."""
    if n_bytes > 2**80:  # A product of Python's integers may be past any float.
        return "more than 2**80 bytes"
    unit, name = (2**30, "GiB") if n_bytes >= 2**30 else (2**20, "MiB")
    return f"{n_bytes / unit:,.1f} {name}"


def check_prediction_memory(n_values: int) -> None:
    """Refuse raw outputs that cannot fit beside the response's two copies of them."""
    n_bytes = 3 * 8 * n_values
    if n_bytes > 2**28:  # Reading the limit would slow a small call.
        check_memory(n_bytes, "These predictions", "Pass fewer rows at a time.")
