"""Targets and weights as the experts need them: without outliers, and free of units."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np

from sklip._base.arrays import known_mean
from sklip._base.jit import jit
from sklip._input.outliers import FEW, GAP, OutlierDetector
from sklip._sgt.losses import BuiltinLoss

#: The rows after which a new level of a target is taken to last.
NEW_ROWS = 50
# The kinds of jump: the rows at the old level, the rows that the change may take, and
# the gap between the levels, in widths of the wider one. A random walk shows none.
_JUMPS = (128, 0, 0.25), (128, 16, 2.0), (FEW + 1, 0, GAP)
_N_LATEST = max(n_old + n_between for n_old, n_between, _ in _JUMPS) + NEW_ROWS
_FEWEST_KNOWN = 16  # targets in a run, for its range to show a level
_WEIGHT_ROWS = 1000
_NO_ROWS = np.empty((0, 0))


class Targets(NamedTuple):
    """What there is to learn from some rows.

    `is_learned` marks the rows that have weight. `y` and `weight` hold those alone, in
    order: `y` has a column for each output, and `weight` one column or as many. Unknown
    cells are as in `Samples`.
    """

    is_learned: np.ndarray
    y: np.ndarray
    weight: np.ndarray

    @classmethod
    def none(cls, n_rows: int) -> "Targets":
        """Return the targets of rows that are only to be predicted."""
        return cls(np.zeros(n_rows, bool), _NO_ROWS, _NO_ROWS)

    @classmethod
    def all(cls, y: np.ndarray, weight: np.ndarray) -> "Targets":
        return cls(np.ones(len(y), bool), y, weight)

    def learned(self, rows: np.ndarray) -> np.ndarray:
        """Return those of `rows` that are learned."""
        return rows if len(rows) == len(self.y) else rows[self.is_learned]

    def take(self, at: slice | np.ndarray) -> "Targets":
        """Return some of these targets, all of which are learned."""
        return Targets.all(self.y[at], self.weight[at])


@jit(forceinline=True)
def weight_of(weight: np.ndarray, row: int, output: int) -> float:
    return weight[row, min(output, weight.shape[1] - 1)]


@jit(forceinline=True)
def row_weight(weight: np.ndarray, row: int) -> float:
    """Return the mean weight of a row's known cells."""
    total, n = 0.0, 0
    for k in range(weight.shape[1]):
        total, n = total + weight[row, k], n + (weight[row, k] > 0)
    return total / max(n, 1)


@dataclass(frozen=True)
class TargetMonitor:
    """Clips a stream's outlying targets, and finds jumps in the `latest` ones."""

    outliers: OutlierDetector
    latest: Annotated[np.ndarray, "rows", "outputs"]

    @classmethod
    def of(cls, y: np.ndarray) -> "TargetMonitor":
        """Return a monitor that has seen `y`, which may have no rows."""
        outliers, y = OutlierDetector.start(y.shape[1]).after(y)
        return cls(outliers, y[-_N_LATEST:].copy())

    def after(self, y: np.ndarray) -> tuple["TargetMonitor", np.ndarray, list[int]]:
        """Follow `y` up to the first row that confirms a jump.

        Return the monitor then, those rows clipped, and the targets that jumped. A
        target that is first known late has jumped too, from the level of 0.
        """
        jumped = []
        if not self.outliers.n_ends.all():
            is_known = ~np.isnan(y) & (self.outliers.n_ends == 0)
            is_first = is_known & (is_known.cumsum(axis=0) == 1)
            is_first[: max(NEW_ROWS - self.outliers.n_rows, 0)] = False
            for row in np.flatnonzero(is_first.any(axis=1))[:1]:
                y, jumped = y[: row + 1], np.flatnonzero(is_first[row]).tolist()
        outliers, clipped = self.outliers.after(y)
        seen = np.concatenate([self.latest, clipped])
        stop, target = _first_jump(seen, len(self.latest))
        if stop < len(seen):
            return self.after(y[: stop - len(seen)])
        jumped += [target] * (target >= 0)
        return TargetMonitor(outliers, seen[-_N_LATEST:].copy()), clipped, jumped


@jit
def _first_jump(y: np.ndarray, first: int) -> tuple[int, int]:
    """Return the end of the first `NEW_ROWS` at a new level, and their column."""
    for stop in range(first + 1, len(y) + 1):
        for n_old, n_between, least_gap in _JUMPS:
            end = stop - NEW_ROWS - n_between
            for k in range(y.shape[1] if end >= n_old else 0):
                gap, width = _gap(y, k, end - n_old, end, stop - NEW_ROWS, stop)
                # A few equal values among zeros are an event, and no level.
                if least_gap * width < gap and (width > 0 or n_old > NEW_ROWS):
                    return stop, k
    return len(y), -1


@jit(forceinline=True)
def _gap(
    y: np.ndarray, k: int, a_first: int, a_stop: int, b_first: int, b_stop: int
) -> tuple[float, float]:
    """Return the gap between the ranges of two runs of rows, and the wider one's width.

    Ranges nearly always overlap within a few rows, which ends the scan.
    """
    a_low, a_high, n_a = b_low, b_high, n_b = np.inf, -np.inf, 0
    for i in range(max(a_stop - a_first, b_stop - b_first)):
        if a_first + i < a_stop and not np.isnan(y[a_first + i, k]):
            a = y[a_first + i, k]
            a_low, a_high, n_a = min(a_low, a), max(a_high, a), n_a + 1
        if b_first + i < b_stop and not np.isnan(y[b_first + i, k]):
            b = y[b_first + i, k]
            b_low, b_high, n_b = min(b_low, b), max(b_high, b), n_b + 1
        if a_low <= b_high and b_low <= a_high:
            return 0.0, 0.0
    if n_a < min(a_stop - a_first, _FEWEST_KNOWN) or n_b < _FEWEST_KNOWN:
        return 0.0, 0.0
    return max(a_low - b_high, b_low - a_high), max(a_high - a_low, b_high - b_low)


@jit
def relative_weights(weight: np.ndarray, n_rows: int, mean: float) -> float:
    """Divide weights in place by their running `mean` after `n_rows`; return it."""
    for i in range(len(weight)):
        mean += (row_weight(weight, i) - mean) / min(n_rows + i + 1, _WEIGHT_ROWS)
        for k in range(weight.shape[1]):
            weight[i, k] /= mean
    return mean


def target_scale(loss: BuiltinLoss, y: np.ndarray) -> np.ndarray:
    """Return the `scale` of `derivatives` for a model no better than a constant."""
    if loss.has_logits:
        return np.ones(y.shape[1])
    size = y if loss.has_log_link else np.abs(y - known_medians(y))
    mean = known_mean(size.T, ~np.isnan(size.T))
    return np.where(mean > 0, mean, 1.0)


def known_medians(y: np.ndarray) -> np.ndarray:
    """Return the median of each column's known values, or 0 if it has none."""
    known = (column[~np.isnan(column)] for column in y.T)
    return np.array([np.median(one) if len(one) else 0.0 for one in known])


def split_outputs(values: np.ndarray, moved: np.ndarray, n_classes: int) -> np.ndarray:
    """Return `values` with zeros for new classes on axis 1; the old have `moved`.

    Two classes had a single logit, which is split between them.
    """
    grown = np.zeros((len(values), n_classes, *values.shape[2:]))
    is_single = values.shape[1] == 1
    grown[:, moved] = np.hstack([-values, values]) / 2 if is_single else values
    return grown


def split_shares(y: np.ndarray, moved: np.ndarray, n_classes: int) -> np.ndarray:
    """Return rows of class indicators, or their means, with room for new classes."""
    grown = np.zeros((len(y), n_classes))
    grown[:, moved] = np.hstack([1 - y, y]) if y.shape[1] == 1 else y
    return grown
