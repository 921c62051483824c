"""The columns that the linear filters and the neighbours see, and their scaling."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from sklip._base.arrays import to_dense
from sklip._base.jit import jit
from sklip._input.outliers import usual_ranges
from sklip._input.tables import Table

#: The filters cost the square of their width a row, so a wider table is cut to this.
MAX_TRACKED = 64
_SAMPLE_SIZE = 1000
_LARGEST = 1e300  # leaves room to widen a range
_INCUMBENT_BONUS = 2.0  # A column that is swapped in has no past, so swaps are rare.


def sample_rows(rows: np.ndarray) -> np.ndarray:
    """Return evenly spaced rows. An odd step is out of step with most cycles."""
    return rows[:: len(rows) // _SAMPLE_SIZE | 1]


def choose_columns(relevance: np.ndarray, tracked: np.ndarray) -> np.ndarray:
    """Return the positions of all columns, or of the most relevant of a wide table."""
    if len(relevance) <= MAX_TRACKED:
        return np.arange(len(relevance))
    score = relevance.copy()
    score[tracked] *= _INCUMBENT_BONUS
    useful = np.flatnonzero(score)
    return np.sort(useful[np.argsort(-score[useful], kind="stable")[:MAX_TRACKED]])


def carry_over(
    values: np.ndarray, old: np.ndarray, new: np.ndarray, fill: float
) -> np.ndarray:
    """Return `values`, whose last axis follows the keys `old`, for the keys `new`."""
    if np.array_equal(old, new):
        return values.copy()
    _, before, after = np.intersect1d(old, new, return_indices=True)
    carried = np.full((*values.shape[:-1], len(new)), fill)
    carried[..., after] = values[..., before]
    return carried


@dataclass(frozen=True)
class Scaling:
    """Takes the tracked `columns`, and standardises them by all but their outliers.

    A linear model extrapolates up to `low` and `high`, a width beyond the usual range.
    Category codes and NaN pass unchanged. A column that has not varied has factor 0.
    `is_clock` marks the numbers that only rise or only fall, such as dates.
    """

    columns: Annotated[np.ndarray, "tracked"]
    is_categorical: Annotated[np.ndarray, "tracked"]
    is_clock: Annotated[np.ndarray, "tracked"]
    low: Annotated[np.ndarray, "tracked"]
    high: Annotated[np.ndarray, "tracked"]
    center: Annotated[np.ndarray, "tracked"]
    factor: Annotated[np.ndarray, "tracked"]

    @classmethod
    def fit(
        cls, columns: np.ndarray, recent: np.ndarray, categorical: list[int]
    ) -> "Scaling":
        """Describe `columns` by their `recent` rows, of which there is at least one."""
        sample = sample_rows(recent)
        low, high = usual_ranges(recent) if len(columns) else np.zeros((2, 0))
        # A blank column gets its kind from a chunk's later rows, which must not show.
        is_categorical = np.isin(columns, categorical) & np.isfinite(low)
        low, high = np.where(np.isfinite(low), [low, high], 0).clip(-_LARGEST, _LARGEST)
        varies = (width := high - low) > 1 / _LARGEST
        unit = np.where(varies, width, 1.0)
        shares = (sample.clip(low, high) - low) / unit
        is_known = ~np.isnan(shares)
        n_known = np.maximum(is_known.sum(axis=0), 1)
        mean = shares.sum(axis=0, where=is_known) / n_known
        variance = np.square(shares - mean).sum(axis=0, where=is_known) / n_known
        # The floor keeps a rare indicator from dwarfing the other columns.
        floor = np.where(((shares > 0) & (shares < 1)).any(axis=0), 1 / 32, 1 / 8)
        factor = varies / (unit * np.maximum(np.sqrt(variance), floor))
        steps = np.diff(shares, axis=0)
        n_up, n_down = (steps > 0).sum(axis=0), (steps < 0).sum(axis=0)
        return cls(
            columns,
            is_categorical,
            np.abs(n_up - n_down) > 0.9 * (n_up + n_down) + 1,
            np.where(is_categorical, -np.inf, low - width),
            np.where(is_categorical, np.inf, high + width),
            np.where(is_categorical, 0.0, low + mean * width),
            np.where(is_categorical, 1.0, factor),
        )

    @cached_property
    def clocks(self) -> tuple[int, ...]:
        return tuple(self.columns[self.is_clock].tolist())

    @cached_property
    def n_categorical(self) -> int:
        return int(self.is_categorical.sum())

    def take(self, X: Table) -> np.ndarray:
        """Return the tracked columns of `X` as they are."""
        return to_dense(X if len(self.columns) == X.shape[1] else X[:, self.columns])

    def scale(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the scaled rows, and the same as points for the neighbours.

        There a missing number is at its mean. A missing category matches no other.
        """
        Z, points = np.array(rows, order="C"), np.empty(rows.shape, np.float32)
        own = self.low, self.high, self.center, self.factor, self.is_categorical
        _scale(*own, Z, points)
        return Z, points


@jit
def _scale(
    low: np.ndarray,
    high: np.ndarray,
    center: np.ndarray,
    factor: np.ndarray,
    is_categorical: np.ndarray,
    Z: np.ndarray,
    points: np.ndarray,
) -> None:
    for i in range(len(Z)):
        for j in range(len(low)):
            if not np.isnan(Z[i, j]):
                Z[i, j] = (min(max(Z[i, j], low[j]), high[j]) - center[j]) * factor[j]
            points[i, j] = 0 if np.isnan(Z[i, j]) and not is_categorical[j] else Z[i, j]
