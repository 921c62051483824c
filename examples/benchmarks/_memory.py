"""The memory that a piece of work needs, on Linux."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

_STATM = Path("/proc/self/statm")
IS_MEASURABLE = _STATM.exists()


def _resident_mb() -> float:
    return int(_STATM.read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def extra_mb(work: Callable[[], object]) -> float:
    """Return how far `work` raises this process's resident memory at its peak."""
    before = peak = _resident_mb()
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(work)
        while wait([running], 0.002).not_done:
            peak = max(peak, _resident_mb())
    running.result()
    return peak - before
