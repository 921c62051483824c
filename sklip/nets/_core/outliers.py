"""Finding the training rows that hold a wild cell or target.

One value of 999999 among ordinary ones swamps batch norm's variances, Adam's moments
and the targets' scale for thousands of steps. Its row is left out of training, so the
module stays as it is, and so do its bounds.

A value is wild if a gap parts it from all the others. A heavy tail has no such gap, and
a value that keeps coming is no accident: it is a rare indicator, or a new level.
"""

import warnings
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from sklip._base.saving import State, load_fields, save_fields
from sklip.nets._core.datasets import DatasetRows

# A value may be this many times the largest that its column has had.
_GAP = 10
# No more than this share of the rows can be wild; more are a change of level.
_WILD_SHARE = 0.05
# Nothing is judged by fewer rows, and a short chunk is judged with this many before it.
_FEWEST_ROWS, _RECENT_ROWS = 8, 128
# Standardising takes wild cells in 2% of the rows or fewer at least this far out, and
# leaves the rest of their column with less than this deviation.
_FAR_Z_SCORE, _SQUASHED = 7, 0.05
_BLOCK_VALUES = 2**20


def _empty() -> np.ndarray:
    return np.zeros(0)


class Verdict(NamedTuple):
    """What a `Fence` found in a chunk."""

    #: For each row, how many times it exceeds the fence; 0 unless it is wild.
    excess: np.ndarray
    #: Whether one of the first few rows, which had to be let in, has proved wild.
    was_misled: bool = False


@dataclass(frozen=True)
class Fence:
    """The magnitudes that a stream has had. It is replaced, and never changed."""

    #: For each column, the largest magnitude let in, and the wild ones since it rose.
    largest: np.ndarray
    n_wild: np.ndarray
    #: The latest magnitudes other than 0, and for a target its latest values.
    recent: np.ndarray = field(default_factory=_empty)
    values: np.ndarray = field(default_factory=_empty)

    @classmethod
    def around(cls, n_columns: int) -> Self:
        return cls(np.zeros(n_columns), np.zeros(n_columns, dtype=np.int64))

    @property
    def scale(self) -> float:
        """The largest magnitude that has been let in."""
        return float(self.largest.max() or self.recent.max(initial=0))

    def judge(self, sizes: np.ndarray, columns: np.ndarray) -> tuple[Self, Verdict]:
        """Judge rows by the magnitude and the column of their largest cell."""
        pool = np.concatenate([self.recent, sizes[sizes > 0]])
        recent, excess = pool[-_RECENT_ROWS:].copy(), np.zeros(len(sizes))
        if len(pool) < _FEWEST_ROWS:
            return replace(self, recent=recent), Verdict(excess)
        n_doubted = max(int(_WILD_SHARE * len(pool)), min(len(pool) // 4, 4))
        # A dense layer mixes its columns, so what is usual in any of them harms none.
        usual = np.partition(pool, -n_doubted - 1)[-n_doubted - 1]
        largest, n_wild = self.largest.copy(), self.n_wild.copy()
        is_far = sizes / _GAP > np.maximum(largest[columns], usual)
        np.maximum.at(largest, columns, np.where(is_far, 0, sizes))
        far = sorted(is_far.nonzero()[0], key=sizes.__getitem__)
        n_left = Counter(columns[i] for i in far)
        for i in far:
            j = columns[i]
            times = sizes[i] / _GAP / max(largest[j], usual)
            # Far values vouch for each other: two reach 4 times as far, ten 100 times.
            if times > (n_wild[j] + n_left[j]) ** 2:
                excess[i] = times
                n_wild[j] += 1
            else:
                largest[j], n_wild[j] = sizes[i], 0
            n_left[j] -= 1
        was_unjudged = 0 < len(self.recent) < _FEWEST_ROWS
        was_misled = was_unjudged and bool(self.recent.max() / _GAP**2 > usual)
        fence = type(self)(largest, n_wild, recent, self.values)
        return fence, Verdict(excess, was_misled)

    def judge_target(self, values: np.ndarray) -> tuple[Self, Verdict]:
        """Judge one target by its distance from the median, since it has no origin."""
        pool = np.concatenate([self.values, values])
        ordered, middle = np.sort(pool), len(pool) // 2  # Quicker than np.median.
        sizes = np.abs(values - (ordered[middle] + ordered[~middle]) / 2)
        fence, verdict = self.judge(sizes, np.zeros(len(sizes), dtype=np.intp))
        return replace(fence, values=pool[-_RECENT_ROWS:].copy()), verdict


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
    step = max(_BLOCK_VALUES // n_columns, 1)
    for first in range(0, n_rows, step):
        rows = slice(first, first + step)
        block = np.abs(X[rows])
        columns[rows] = block.argmax(axis=1)
        sizes[rows] = block[np.arange(len(block)), columns[rows]]
    return sizes, columns


@dataclass(frozen=True)
class Screen:
    """The fences around an estimator's cells and around each of its targets."""

    cells: Fence | None = None
    targets: tuple[Fence, ...] = ()
    n_rows: int = 0

    def apply(
        self, X: Any, targets: np.ndarray | None, rows: np.ndarray, names: Any
    ) -> tuple[Self, np.ndarray, bool]:
        """Judge `rows` of `X` and of `targets`, either of which may be None.

        Returns the screen that has seen them, the wild ones, and `was_misled`.
        """
        cells, fences, verdicts = self.cells, [], []
        if X is not None:
            sizes, columns = (one[rows] for one in largest_cells(X))
            cells, verdict = (cells or Fence.around(X.shape[1])).judge(sizes, columns)
            verdicts.append(verdict)
            if not self.n_rows and isinstance(X, np.ndarray):
                _warn_if_squashed(X, np.unique(columns[sizes > _FAR_Z_SCORE]), names)
            if (i := _worth_a_warning(verdict)) is not None:
                name = int(columns[i]) if names is None else names[columns[i]]
                _warn(f"Column {name!r} of X", X[rows[i], columns[i]], verdict)
        for j, values in enumerate(() if targets is None else targets[rows].T):
            known = self.targets[j] if self.targets else Fence.around(1)
            fence, verdict = known.judge_target(values)
            fences.append(fence)
            verdicts.append(verdict)
            if (i := _worth_a_warning(verdict)) is not None:
                _warn("y", values[i], verdict)
        is_wild = np.zeros(len(rows), dtype=bool)
        for verdict in verdicts:
            is_wild |= verdict.excess > 0
        screen = type(self)(cells, tuple(fences), self.n_rows + len(rows))
        return screen, rows[is_wild], any(one.was_misled for one in verdicts)

    def state(self) -> State:
        """Return plain data for `from_state`."""
        cells = self.cells and save_fields(self.cells)
        targets = [save_fields(fence) for fence in self.targets]
        return {"cells": cells, "targets": targets, "n_rows": self.n_rows}

    @classmethod
    def from_state(cls, state: State) -> Self:
        cells = state["cells"] and load_fields(Fence, state["cells"])
        targets = tuple(load_fields(Fence, one) for one in state["targets"])
        return cls(cells, targets, state["n_rows"])


def _worth_a_warning(verdict: Verdict) -> int | None:
    """Return the wildest row, if it is beyond the fence by another gap.

    A milder one may be a category with a single row, one-hot coded and standardised.
    """
    row = int(verdict.excess.argmax())
    return row if verdict.excess[row] > _GAP else None


def _warn(where: str, value: float, verdict: Verdict) -> None:
    warnings.warn(
        f"{where} holds {value:.6g}, far beyond its other values. The net leaves out "
        f"the {np.count_nonzero(verdict.excess)} row(s) with such a value. If they are "
        "real, compress the scale, for example with np.arcsinh.",
        UserWarning,
        stacklevel=2,
    )


def _warn_if_squashed(X: np.ndarray, columns: np.ndarray, names: Any) -> None:
    """Warn if a scaler has standardised one of `columns` together with a wild cell.

    The cell is then within the fence, but the other values have next to no spread. A
    rare indicator looks the same, except that its other values are all equal.
    """
    for j in columns:
        values = X[:, j].astype(np.float64)
        rest = values[np.abs(values) <= _FAR_Z_SCORE]
        is_standard = abs(values.mean()) < 0.01 and abs(values.std() - 1) < 0.02
        if is_standard and rest.std() < _SQUASHED and len(np.unique(rest)) > 2:
            name = int(j) if names is None else names[j]
            warnings.warn(
                f"Column {name!r} of X seems to have been standardised together with "
                f"{len(values) - len(rest)} wild value(s): its other values have a "
                f"deviation of only {rest.std():.1g}, so the net will hardly see them. "
                "Use RobustScaler, or remove those values before scaling.",
                UserWarning,
                stacklevel=2,
            )
            return
