"""Holding back Ctrl-C, timeouts and other signals while a model is changed in place."""

import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, Self

# Those with which a user, a timer or a scheduler stops a program. Each costs a look-up.
_NAMES = "INT", "TERM", "ALRM", "VTALRM"
_SIGNALS = [one for one in signal.Signals if one.name[3:] in _NAMES]


class InterruptGuard:
    """In its `with` block, a signal's handler waits for `let_through` or the end.

    Any other exception, such as one from another signal or thread, leaves the model
    half changed. It is passed to `on_failure`.
    """

    def __init__(self, on_failure: Callable[[BaseException], None]) -> None:
        self._on_failure, self._is_holding = on_failure, False
        self._handlers: dict[int, Any] = {}
        self._waiting: dict[int, FrameType | None] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # Handlers run there.
            for number in _SIGNALS:
                if callable(handler := signal.getsignal(number)):
                    self._handlers[number] = handler
                    signal.signal(number, self._receive)
        self._is_holding = True
        return self

    def _receive(self, number: int, frame: FrameType | None) -> None:
        if self._is_holding:
            self._waiting[number] = frame
        else:
            self._handlers[number](number, frame)

    def let_through(self) -> None:
        """Run the handlers that are waiting. The model must be sound here."""
        self._is_holding = False
        while self._waiting:
            self._receive(*self._waiting.popitem())
        self._is_holding = True

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error is not None and self._is_holding:
            self._on_failure(error)
        self._is_holding = False
        for number, handler in self._handlers.items():
            if (latest := signal.signal(number, handler)) != self._receive:
                signal.signal(number, latest)  # A handler has set another.
        if self._waiting:
            self.let_through()
