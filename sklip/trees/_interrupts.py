"""Holding back Ctrl-C while trees are changed in place."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Deliver a Ctrl-C only at the end of a short `with` block."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() != threading.main_thread():
        yield  # No exception can come of the signal here.
        return
    frames: list[FrameType | None] = []
    signal.signal(signal.SIGINT, lambda _, frame: frames.append(frame))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if frames:
            handler(signal.SIGINT, frames[0])
