"""Running a call under a cap on memory, as on a small machine."""

import contextlib
import signal
import sys
from pathlib import Path

import pytest


@contextlib.contextmanager
def capped_memory(megabytes=1000):
    """Let the process take only so much more address space. Warm up kernels first."""
    if sys.platform != "linux":
        pytest.skip("only Linux enforces a cap on address space")
    import resource

    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (used + megabytes * 2**20, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


@contextlib.contextmanager
def time_limit(seconds=10):
    """Fail a call that runs on. Processor time does not depend on other jobs."""

    def give_up(*_):
        pytest.fail(f"It ran on for {seconds} seconds of processor time.")

    handler = signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, handler)


@contextlib.contextmanager
def refused(match, megabytes=1000):
    """Expect sklip's own refusal under the cap: no allocator's error, no long run."""
    errors = ValueError, MemoryError
    with (
        capped_memory(megabytes),
        time_limit(),
        pytest.raises(errors, match=match) as e,
    ):
        yield
    assert "Unable to allocate" not in str(e.value)
