"""Letting threads predict with an estimator while another thread teaches it."""

import functools
import threading
import weakref
from typing import Any, cast

from sklip._base.saving import Named

# By the estimator's id, so that no lock is ever pickled, copied or rolled back. Each
# entry has the lock that a writer holds, and a held lock for each reading thread.
_LOCKS: dict[int, tuple[threading.RLock, dict[int, threading.Lock]]] = {}


def _locks_of(estimator: object) -> tuple[threading.RLock, dict[int, threading.Lock]]:
    if (key := id(estimator)) not in _LOCKS:
        _LOCKS.setdefault(key, (threading.RLock(), {}))
        weakref.finalize(estimator, _LOCKS.pop, key, None)
    return _LOCKS[key]


def reads(method: Named) -> Named:
    """Let `method` run beside other readers, but never beside one that `writes`."""

    @functools.wraps(method)
    def shared(self: Any, *args: Any, **kwargs: Any) -> Any:
        gate, readers = _locks_of(self)
        if (thread := threading.get_ident()) in readers:
            return method(self, *args, **kwargs)  # A writer may be waiting at the gate.
        with (own := threading.Lock()):
            try:
                with gate:
                    readers[thread] = own
                return method(self, *args, **kwargs)
            finally:
                readers.pop(thread, None)

    return cast(Named, shared)


def writes(method: Named) -> Named:
    """Let `method` wait for the readers at work, and keep all other threads out."""

    @functools.wraps(method)
    def exclusive(self: Any, *args: Any, **kwargs: Any) -> Any:
        gate, readers = _locks_of(self)
        with gate:
            for reader in readers.copy().values():
                with reader:
                    pass
            return method(self, *args, **kwargs)

    return cast(Named, exclusive)
