"""The time and memory that a piece of work needs, in a process of its own."""

import math
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

_PROCESS = Path("/proc/self")


class Cost(NamedTuple):
    """Seconds, and resident bytes: at the peak, and above the start. NaN off Linux."""

    seconds: float
    peak: float
    extra: float


def peak_bytes(reset: bool = False) -> float:
    if not _PROCESS.exists():
        return math.nan
    if reset:  # Lowers the high-water mark to the memory in use; see proc(5).
        (_PROCESS / "clear_refs").write_text("5")
    return 1024 * int((_PROCESS / "status").read_text().split("VmHWM:")[1].split()[0])


def cost(work: Callable[..., object], *args: Any) -> Cost:
    """Measure `work(*args)`."""
    before, start = peak_bytes(reset=True), time.perf_counter()
    work(*args)
    seconds, peak = time.perf_counter() - start, peak_bytes()
    return Cost(seconds, peak, peak - before)


def in_new_process(function: Callable[..., Any], *args: Any) -> Any:
    """Return `function(*args)` from a process that holds no memory of earlier work."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()
