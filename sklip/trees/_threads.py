"""Running a kernel on several ranges of trees at once."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from joblib import effective_n_jobs

T = TypeVar("T")

# Pairs of a row and a tree below which waking a thread costs more than it saves.
_MIN_WORK = 8192


class Threads:
    """Threads for the length of a `with` block.

    A block of rows takes about a millisecond, less than joblib needs to hand out work.
    """

    def __init__(self, n_jobs: int | None = 1) -> None:
        self.n_threads = 1 if n_jobs == 1 else effective_n_jobs(n_jobs)
        self._pool: ThreadPoolExecutor | None = None

    def __enter__(self) -> "Threads":
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool is not None:
            self._pool.shutdown()
            self._pool = None

    def map(self, task: Callable[[int, int], T], n_trees: int, n_rows: int) -> list[T]:
        """Return `task(first, stop)` for consecutive ranges that cover the trees."""
        n = min(self.n_threads, n_trees, n_trees * n_rows // _MIN_WORK)
        if n <= 1:
            return [task(0, n_trees)]
        if self._pool is None:
            self._pool = ThreadPoolExecutor(self.n_threads - 1)
        cuts = [n_trees * k // n for k in range(n + 1)]
        others = [self._pool.submit(task, cuts[k], cuts[k + 1]) for k in range(1, n)]
        return [task(0, cuts[1]), *(future.result() for future in others)]


SERIAL = Threads()
