"""The one rule for outliers, and its two detectors: for a table, and for a stream.

A value is an outlier only while it stands alone: it is one of at most `FEW` values that
are `GAP` times as far from the centre as any other. A heavy tail has no such gap, and a
value that keeps coming is true, even if it is -9999. The rule needs only a column's
least and greatest values, its *ends*.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy import sparse

from sklip._base.arrays import Matrix, row_blocks
from sklip._base.jit import jit, kernel_array
from sklip._base.plain import damaged

FEW, GAP = 4, 10.0
_N_ENDS = 24
# A stream forgets a value after this many rows, and looks for such values this often.
_MEMORY, _FORGET_EVERY = 50_000, 1024
_ROUNDING = 1e-13


@jit
def _usual_range(ends: np.ndarray) -> tuple[float, float]:
    """Return the least and the greatest of the sorted `ends` that are no outliers."""
    n = len(ends)
    if n == 0:
        return -np.inf, np.inf
    centre = ends[(n - 1) // 2] / 2 + ends[n // 2] / 2
    n_apart = 0
    for value in ends:
        n_apart += abs(value - centre) > _ROUNDING * abs(centre)
    low, high, n_above_gap, previous = 0, n - 1, 0, 0.0
    usual = ends[low], ends[high]
    # From the outside in. More than a few values must be left to give a scale, or else
    # the first rare event in a column of zeros would be an outlier.
    for rank in range(n_apart - FEW):
        below, above = centre - ends[low], ends[high] - centre
        if previous / GAP > max(below, above):
            usual, n_above_gap = (ends[low], ends[high]), rank
        elif rank - n_above_gap >= FEW:
            break
        previous = max(below, above)
        low, high = (low + 1, high) if below > above else (low, high - 1)
    return usual


@jit
def _insert(ends: np.ndarray, rows: np.ndarray, n: int, value: float, row: int) -> int:
    """Put `value` among `n` sorted ends, and return their new number.

    If there is no room, it takes the place of the middle one on its side.
    """
    at = n
    if n == len(ends):
        at = n // 2 - 1 if value < ends[n // 2 - 1] else n // 2
    while at > 0 and ends[at - 1] > value:
        ends[at], rows[at], at = ends[at - 1], rows[at - 1], at - 1
    while at < n - 1 and ends[at + 1] < value:
        ends[at], rows[at], at = ends[at + 1], rows[at + 1], at + 1
    ends[at], rows[at] = value, row
    return min(n + 1, len(ends))


@jit
def _is_end(ends: np.ndarray, n: int, value: float) -> bool:
    """Tell whether `value` belongs among the ends. NaN and infinity never do."""
    is_inside = n == len(ends) and ends[n // 2 - 1] <= value <= ends[n // 2]
    return not is_inside and np.isfinite(value)


@jit
def counted_ranges(
    values: np.ndarray, counts: np.ndarray, bounds: np.ndarray
) -> np.ndarray:
    """Return `usual_ranges` of the columns `values[bounds[j] : bounds[j + 1]]`.

    Each value stands for `counts` rows, a float.
    """
    ranges = np.empty((2, len(bounds) - 1))
    ends, unused = np.empty(_N_ENDS), np.empty(_N_ENDS, np.int64)
    for j in range(len(bounds) - 1):
        n = 0
        for i in range(bounds[j], bounds[j + 1]):
            left = counts[i]
            while left > 0 and _is_end(ends, n, values[i]):
                n, left = _insert(ends, unused, n, values[i], 0), left - 1
        ranges[0, j], ranges[1, j] = _usual_range(ends[:n])
    return ranges


def usual_ranges(X: Matrix) -> np.ndarray:
    """Return each column's least and greatest value but for outliers: shape (2, d).

    NaN is passed over, and a column with no value has an infinite range.
    """
    n_rows, width = X.shape
    if isinstance(X, np.ndarray):
        parts = []
        for block in row_blocks(width, n_rows):
            values = kernel_array(X[:, block].T, np.float64)
            bounds = n_rows * np.arange(len(values) + 1)
            parts.append(counted_ranges(values.ravel(), np.ones(values.size), bounds))
        return np.hstack(parts)
    columns = sparse.csc_array(X)
    starts, n_zeros = columns.indptr[:-1], n_rows - np.diff(columns.indptr)
    values = np.insert(columns.data.astype(np.float64), starts, 0)
    counts = np.insert(np.ones(columns.nnz), starts, n_zeros)
    return counted_ranges(values, counts, columns.indptr + np.arange(width + 1))


@dataclass(frozen=True)
class OutlierDetector:
    """The recent ends of a stream's columns. It is replaced, and never changed.

    It goes row by row, so chunks cannot matter.
    """

    ends: Annotated[np.ndarray, "columns", "ends"]
    #: The row in which each end came.
    rows: Annotated[np.ndarray, "columns", "ends"]
    n_ends: Annotated[np.ndarray, "columns"]
    #: Each column's least and greatest value that is no outlier now.
    ranges: Annotated[np.ndarray, "sides", "columns"]
    n_rows: int

    @classmethod
    def start(cls, width: int) -> "OutlierDetector":
        ends, ranges = np.zeros((width, _N_ENDS)), np.full((2, width), np.inf)
        ranges[0] = -np.inf
        return cls(ends, ends.astype(np.int64), np.zeros(width, np.int64), ranges, 0)

    def check_loaded(self) -> None:
        is_whole = self.ends.shape[1] == _N_ENDS and len(self.ranges) == 2
        if not is_whole or self.n_ends.max(initial=0) > _N_ENDS:
            raise damaged("OutlierDetector", "its ends are incomplete")

    def after(self, values: np.ndarray) -> tuple["OutlierDetector", np.ndarray]:
        """Return the detector that has seen `values`, and them, clipped in turn."""
        own = self.ends.copy(), self.rows.copy(), self.n_ends.copy(), self.ranges.copy()
        clipped = np.array(values, np.float64, order="C")
        _follow(*own, self.n_rows, clipped)
        return OutlierDetector(*own, self.n_rows + len(clipped)), clipped

    def clip(self, values: np.ndarray) -> np.ndarray:
        """Clip recent `values` in hindsight, by all that has been seen."""
        return np.minimum(np.maximum(values, self.ranges[0]), self.ranges[1])


@jit
def _follow(
    all_ends: np.ndarray,
    all_rows: np.ndarray,
    n_ends: np.ndarray,
    ranges: np.ndarray,
    first_row: int,
    values: np.ndarray,
) -> None:
    for j in range(values.shape[1]):
        ends, rows = all_ends[j], all_rows[j]
        for i in range(len(values)):
            value, row = values[i, j], first_row + i
            if _is_end(ends, n_ends[j], value):
                n_ends[j] = _insert(ends, rows, n_ends[j], value, row)
                ranges[0, j], ranges[1, j] = _usual_range(ends[: n_ends[j]])
                values[i, j] = min(max(value, ranges[0, j]), ranges[1, j])
            if row % _FORGET_EVERY == 0 and np.isfinite(value):
                _forget(ends[: n_ends[j]], rows, values[i, j], row)
                ranges[0, j], ranges[1, j] = _usual_range(ends[: n_ends[j]])


@jit
def _forget(ends: np.ndarray, rows: np.ndarray, usual: float, row: int) -> None:
    """Replace the ends that are too old by a `usual` value, and sort them again."""
    for k in range(len(ends)):
        is_old = row - rows[k] > _MEMORY
        value, born = (usual, row) if is_old else (ends[k], rows[k])
        _insert(ends, rows, k, value, born)
