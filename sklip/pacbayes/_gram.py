"""The ways in which the solver sees a kernel matrix B."""

from typing import Any

import numpy as np

from sklip._base.jit import jit
from sklip.pacbayes._kernels import BLOCK_BYTES, Features, Kernel, Linear, blocks
from sklip.pacbayes._solver import WORKING_SET, Gram


class CachedGram:
    """Kernel rows computed on demand, the most recently used kept within `n_bytes`.

    Rows are kept in single precision: they only steer the solver, whose accuracy no
    bound relies on.
    """

    primal = False

    def __init__(self, kernel: Kernel, rows: Features, n_bytes: float) -> None:
        n = len(rows)
        self._kernel, self._rows = kernel, rows
        self._lengths = kernel.lengths(rows)
        self._block_bytes = min(n_bytes / 8, BLOCK_BYTES)
        # Computing a block takes up to three temporaries of its size.
        n_slots = min(n, max(1, int(n_bytes - 3 * self._block_bytes) // (4 * n)))
        self._cache = np.empty((n_slots, n), dtype=np.float32)
        self._slot_of = np.full(n, -1)
        self._row_in = np.full(n_slots, -1)
        self._last_use = np.zeros(n_slots, dtype=np.int64)
        self._clock = 0
        self._active, self._block = np.empty(0, dtype=int), np.empty((0, 0))
        self.diagonal = kernel.diagonal(rows)
        self.working_set = min(WORKING_SET, n_slots)
        self.low_rank = np.empty((n, 0)), np.empty((n, 0))

    def _slots(self, active: np.ndarray) -> np.ndarray:
        """Return where the rows `active` are kept, computing those that are not."""
        self._clock += 1
        slots = self._slot_of[active]
        self._last_use[slots[slots >= 0]] = self._clock
        missing = active[slots < 0]
        if not len(missing):
            return slots
        free = np.argpartition(self._last_use, len(missing) - 1)[: len(missing)]
        evicted = self._row_in[free]
        self._slot_of[evicted[evicted >= 0]] = -1
        self._slot_of[missing], self._row_in[free] = free, missing
        self._last_use[free] = self._clock
        for part in blocks(len(missing), len(self._rows), self._block_bytes):
            rows = self._rows[missing[part]]
            self._cache[free[part]] = self._kernel.cosines(rows, self._rows)
        return self._slot_of[active]

    def restrict(self, active: np.ndarray) -> np.ndarray:
        # A small problem is one working set, which is gathered only once.
        if not np.array_equal(active, self._active):
            slots, self._active = self._slots(active), active
            self._block = _gather(self._cache, slots, active, self._lengths[active])
        return self._block

    def dot(self, active: np.ndarray, coef: np.ndarray) -> np.ndarray:
        total, coef = np.zeros(len(self._rows)), coef * self._lengths[active]
        for start in range(0, len(active), self.working_set):
            part = slice(start, start + self.working_set)
            total += _combine_rows(self._cache, self._slots(active[part]), coef[part])
        return total * self._lengths


@jit
def _combine_rows(matrix: np.ndarray, rows: np.ndarray, coef: np.ndarray) -> np.ndarray:
    """Return ``coef @ matrix[rows]`` without copying the rows."""
    total = np.zeros(matrix.shape[1])
    for k in range(len(rows)):
        row, factor = matrix[rows[k]], coef[k]
        for j in range(len(total)):
            total[j] += factor * row[j]
    return total


@jit
def _gather(
    matrix: np.ndarray, rows: np.ndarray, columns: np.ndarray, scale: np.ndarray
) -> np.ndarray:
    """Return ``matrix[np.ix_(rows, columns)] * np.outer(scale, scale)`` in one pass."""
    block = np.empty((len(rows), len(columns)))
    for i in range(len(rows)):
        row, factor = matrix[rows[i]], scale[i]
        for k in range(len(columns)):
            # An unsigned index spares Numba's test for a negative one.
            block[i, k] = row[np.uint64(columns[k])] * factor * scale[k]
    return block


class PrimalGram:
    """The linear kernel, through its dense or sparse rows."""

    primal = True

    def __init__(self, rows: Features) -> None:
        self._rows = rows
        self.diagonal = rows.squares
        self.working_set = len(rows)
        self.low_rank = np.empty((len(rows), 0)), np.empty((len(rows), 0))
        if rows.offset is not None:
            # <x - m, z - m> = <x, z> - a(x) - a(z), with a(x) = <x, m> - |m|^2 / 2.
            shift = rows.matrix @ rows.offset - rows.offset @ rows.offset / 2
            ones = np.ones(len(rows))
            self.low_rank = np.c_[shift, ones], -np.c_[ones, shift]

    def restrict(self, active: np.ndarray) -> Any:
        return self._rows.matrix[active]

    def dot(self, active: np.ndarray, coef: np.ndarray) -> np.ndarray:
        return self._rows.times(self._rows[active].combine(coef))


def make_gram(kernel: Kernel, rows: Features, n_bytes: float) -> Gram:
    """Return the kernel matrix of `rows` in the form that suits `kernel`."""
    if isinstance(kernel, Linear):
        return PrimalGram(rows)
    return CachedGram(kernel, rows, n_bytes)
