"""Running a kernel on several ranges of trees at once."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cached_property
from typing import TypeVar

from joblib import cpu_count

from sklip._base.params import N_JOBS, check_param

T = TypeVar("T")

# Pairs of a row and a tree below which waking a thread costs more than it saves.
_MIN_WORK = 8192


def check_n_jobs(n_jobs: int | None) -> int | None:
    """Check the one parameter that a prediction reads; the default, quickly."""
    return None if n_jobs is None else check_param("n_jobs", n_jobs, *N_JOBS)


class Threads(AbstractContextManager):
    """Threads for the length of a `with` block.

    A block of rows takes about a millisecond, less than joblib needs to hand out work.
    """

    def __init__(self, n_jobs: int | None = 1) -> None:
        self.n_jobs = n_jobs or 1
        self._pool: ThreadPoolExecutor | None = None

    @cached_property
    def _n_threads(self) -> int:
        """Read `n_jobs` as joblib does, but for this machine, whatever its backend."""
        n_jobs = self.n_jobs
        return n_jobs if n_jobs > 0 else max(cpu_count() + 1 + n_jobs, 1)

    def __exit__(self, *_: object) -> None:
        if self._pool is not None:
            self._pool.shutdown()
            self._pool = None

    def map(self, task: Callable[[int, int], T], size: int, work: int) -> list[T]:
        """Return `task(first, stop)` for consecutive ranges that cover `size` items.

        `work` counts the pairs of a row and a tree in each item.
        """
        n = size * work // _MIN_WORK
        if n <= 1 or (n := min(n, size, self._n_threads)) == 1:
            return [task(0, size)]
        if self._pool is None:
            self._pool = ThreadPoolExecutor(self._n_threads - 1)
        cuts = [size * k // n for k in range(n + 1)]
        others = [self._pool.submit(task, cuts[k], cuts[k + 1]) for k in range(1, n)]
        return [task(0, cuts[1]), *(future.result() for future in others)]


SERIAL = Threads()
