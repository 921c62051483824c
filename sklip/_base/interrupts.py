"""Holding back Ctrl-C while a model is changed in place."""

import signal
import threading
from contextlib import AbstractContextManager
from types import FrameType
from typing import Any


class InterruptGuard(AbstractContextManager):
    """From `hold` on, a Ctrl-C waits for `release` or the end of the `with` block.

    Swapping the handler takes as long as learning dozens of rows. So it is put off
    until there is something to guard, and then serves the rest of the call.
    """

    _handler: Any = None
    is_pressed = False

    def hold(self) -> None:
        # In another thread, or without a Python handler, Ctrl-C raises nothing here.
        if self._handler or threading.current_thread() is not threading.main_thread():
            return
        if callable(handler := signal.getsignal(signal.SIGINT)):
            self._handler = handler
            signal.signal(signal.SIGINT, self._note)

    def _note(self, _: int, frame: FrameType | None) -> None:
        self.is_pressed, self._frame = True, frame

    def let_through(self) -> None:
        """Let a Ctrl-C that is waiting take effect here."""
        if self.is_pressed:
            self.release()

    def release(self, *_: object) -> None:
        if handler := self._handler:
            signal.signal(signal.SIGINT, handler)
            self._handler, was_pressed, self.is_pressed = None, self.is_pressed, False
            if was_pressed:
                handler(signal.SIGINT, self._frame)

    __exit__ = release
