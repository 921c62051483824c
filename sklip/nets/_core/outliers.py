"""Finding the training rows that hold an outlying cell or target.

One value of 999999 among ordinary ones swamps batch norm's variances, Adam's moments
and the targets' scale for thousands of steps. Its row is left out of training, so the
module stays as it is, and so do its bounds.

A value is an outlier if a gap parts it from all the others. A heavy tail has no such
gap, and a value that keeps coming is taken for a rare indicator or a new level.
"""

import warnings
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from sklip._base.arrays import row_blocks
from sklip.nets._core.datasets import DatasetRows

# A value may be this many times the largest that its column has had.
_GAP = 10
# No more than this share of the rows can be outliers; more are a change of level.
_OUTLIER_SHARE = 0.05
# No check uses fewer rows, and a short chunk is pooled with this many rows before it.
_FEWEST_ROWS, _RECENT_ROWS = 8, 128
# Standardising takes outliers in 2% of the rows or fewer at least this far out, and
# leaves the rest of their column with less than this deviation.
_FAR_Z_SCORE, _SQUASHED = 7, 0.05
_BLOCK_VALUES = 2**20


class Outliers(NamedTuple):
    """What a `Magnitudes` found in a chunk."""

    #: For each row, how many times it exceeds the threshold; 0 unless it is an outlier.
    excess: np.ndarray
    #: Whether one of the first few rows, learned unchecked, has proved an outlier.
    learned_one: bool = False


@dataclass(frozen=True)
class Magnitudes:
    """The magnitudes that a stream has had. It is replaced, and never changed."""

    #: For each column, the largest magnitude accepted, and the outliers since it rose.
    largest: np.ndarray
    n_outliers: np.ndarray
    #: The latest magnitudes other than 0, and for a target its latest values.
    recent: np.ndarray = field(default_factory=lambda: np.zeros(0))
    values: np.ndarray = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def empty(cls, n_columns: int) -> Self:
        return cls(np.zeros(n_columns), np.zeros(n_columns, dtype=np.int64))

    @property
    def scale(self) -> float:
        """The largest magnitude that has been accepted."""
        return float(self.largest.max() or self.recent.max(initial=0))

    def check(self, sizes: np.ndarray, columns: np.ndarray) -> tuple[Self, Outliers]:
        """Check rows by the magnitude and the column of their largest cell."""
        pool = np.concatenate([self.recent, sizes[sizes > 0]])
        recent, excess = pool[-_RECENT_ROWS:].copy(), np.zeros(len(sizes))
        if len(pool) < _FEWEST_ROWS:
            return replace(self, recent=recent), Outliers(excess)
        n_suspects = max(int(_OUTLIER_SHARE * len(pool)), min(len(pool) // 4, 4))
        # A dense layer mixes its columns, so what is usual in any of them harms none.
        usual = np.partition(pool, -n_suspects - 1)[-n_suspects - 1]
        largest, n_outliers = self.largest.copy(), self.n_outliers.copy()
        is_far = sizes / _GAP > np.maximum(largest[columns], usual)
        np.maximum.at(largest, columns, np.where(is_far, 0, sizes))
        far = sorted(is_far.nonzero()[0], key=sizes.__getitem__)
        n_left = Counter(columns[i] for i in far)
        for i in far:
            j = columns[i]
            times = sizes[i] / _GAP / max(largest[j], usual)
            # The threshold grows with the square of the column's outlier count.
            if times > (n_outliers[j] + n_left[j]) ** 2:
                excess[i] = times
                n_outliers[j] += 1
            else:
                largest[j], n_outliers[j] = sizes[i], 0
            n_left[j] -= 1
        was_unchecked = 0 < len(self.recent) < _FEWEST_ROWS
        learned_one = was_unchecked and bool(self.recent.max() / _GAP**2 > usual)
        seen = type(self)(largest, n_outliers, recent, self.values)
        return seen, Outliers(excess, learned_one)

    def check_target(self, values: np.ndarray) -> tuple[Self, Outliers]:
        """Check one target by its distance from the median, since it has no origin."""
        pool = np.concatenate([self.values, values])
        ordered, middle = np.sort(pool), len(pool) // 2  # Quicker than np.median.
        sizes = np.abs(values - (ordered[middle] + ordered[~middle]) / 2)
        seen, found = self.check(sizes, np.zeros(len(sizes), dtype=np.intp))
        return replace(seen, values=pool[-_RECENT_ROWS:].copy()), found


def largest_cells(X: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the magnitude and the column of each row's largest cell."""
    if isinstance(X, DatasetRows):
        return X.largest_cells()
    n_rows, n_columns = X.shape
    sizes, columns = np.zeros(n_rows), np.zeros(n_rows, dtype=np.intp)
    if sparse.issparse(X):
        magnitudes, counts = np.abs(X.data), np.diff(X.indptr)
        filled = np.flatnonzero(counts)
        sizes[filled] = np.maximum.reduceat(magnitudes, X.indptr[filled])
        found = np.flatnonzero(magnitudes == sizes.astype(X.dtype).repeat(counts))
        columns[X.indptr.searchsorted(found, "right") - 1] = X.indices[found]
        return sizes, columns
    for rows in row_blocks(n_rows, n_columns, _BLOCK_VALUES):
        block = np.abs(X[rows])
        columns[rows] = block.argmax(axis=1)
        sizes[rows] = block[np.arange(len(block)), columns[rows]]
    return sizes, columns


@dataclass(frozen=True)
class OutlierFilter:
    """The magnitudes of an estimator's cells, and of each of its targets."""

    cells: Magnitudes | None = None
    targets: tuple[Magnitudes, ...] = ()
    n_rows: int = 0

    def apply(
        self, X: Any, targets: np.ndarray | None, rows: np.ndarray, names: Any
    ) -> tuple[Self, np.ndarray, bool]:
        """Check `rows` of `X` and of `targets`, either of which may be None.

        Returns the filter that has seen them, the outliers, and `learned_one`.
        """
        cells, by_target, results = self.cells, [], []
        if X is not None:
            sizes, columns = (one[rows] for one in largest_cells(X))
            cells, found = (cells or Magnitudes.empty(X.shape[1])).check(sizes, columns)
            results.append(found)
            if not self.n_rows and isinstance(X, np.ndarray):
                _warn_if_squashed(X, np.unique(columns[sizes > _FAR_Z_SCORE]), names)
            if (i := _worth_a_warning(found)) is not None:
                name = int(columns[i]) if names is None else names[columns[i]]
                _warn(f"Column {name!r} of X", X[rows[i], columns[i]], found)
        for j, values in enumerate(() if targets is None else targets[rows].T):
            known = self.targets[j] if self.targets else Magnitudes.empty(1)
            seen, found = known.check_target(values)
            by_target.append(seen)
            results.append(found)
            if (i := _worth_a_warning(found)) is not None:
                _warn("y", values[i], found)
        is_outlier = np.zeros(len(rows), dtype=bool)
        for found in results:
            is_outlier |= found.excess > 0
        updated = type(self)(cells, tuple(by_target), self.n_rows + len(rows))
        return updated, rows[is_outlier], any(one.learned_one for one in results)


def _worth_a_warning(found: Outliers) -> int | None:
    """Return the furthest row, if it is beyond the threshold by another gap.

    A milder one may be a category with a single row, one-hot coded and standardised.
    """
    row = int(found.excess.argmax())
    return row if found.excess[row] > _GAP else None


def _warn(where: str, value: float, found: Outliers) -> None:
    warnings.warn(
        f"{where} holds {value:.6g}, far beyond its other values. The net leaves out "
        f"the {np.count_nonzero(found.excess)} row(s) with such a value. If they are "
        "real, compress the scale, for example with np.arcsinh.",
        UserWarning,
        stacklevel=2,
    )


def _warn_if_squashed(X: np.ndarray, columns: np.ndarray, names: Any) -> None:
    """Warn if a scaler has standardised one of `columns` together with an outlier.

    The cell is then within the threshold, but the other values have next to no spread.
    A rare indicator looks the same, except that its other values are all equal.
    """
    for j in columns:
        values = X[:, j].astype(np.float64)
        rest = values[np.abs(values) <= _FAR_Z_SCORE]
        is_standard = abs(values.mean()) < 0.01 and abs(values.std() - 1) < 0.02
        if is_standard and rest.std() < _SQUASHED and len(np.unique(rest)) > 2:
            name = int(j) if names is None else names[j]
            warnings.warn(
                f"Column {name!r} of X seems to have been standardised together with "
                f"{len(values) - len(rest)} outlier(s): its other values have a "
                f"deviation of only {rest.std():.1g}, so the net will hardly see them. "
                "Use RobustScaler, or remove those values before scaling.",
                UserWarning,
                stacklevel=2,
            )
            return
