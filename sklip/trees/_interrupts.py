"""Holding back Ctrl-C while trees are changed in place."""

import signal
import threading
from types import FrameType
from typing import Any


class Uninterrupted:
    """Delivers a Ctrl-C only at the end of a short `with` block."""

    def __enter__(self) -> None:
        self._frames: list[FrameType | None] = []
        self._handler: Any = signal.getsignal(signal.SIGINT)
        # Otherwise no exception can come of the signal here.
        self._is_held = callable(self._handler) and (
            threading.current_thread() is threading.main_thread()
        )
        if self._is_held:
            signal.signal(signal.SIGINT, self._hold)

    def _hold(self, _: int, frame: FrameType | None) -> None:
        self._frames.append(frame)

    def __exit__(self, *_: object) -> None:
        if self._is_held:
            signal.signal(signal.SIGINT, self._handler)
            if self._frames:
                self._handler(signal.SIGINT, self._frames[0])
