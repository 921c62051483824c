"""Targets and weights as the experts need them: within bounds, and free of units."""

from dataclasses import dataclass

import numpy as np

from sklip._base.jit import jit
from sklip._base.saving import Axes

_MARGIN = 4.0  # widths of the range so far, by which a target may lie outside it
_SHRINKAGE = 1e-5  # of the range, a row
# Targets this many widths out are wild, unless there are more than a few in the memory.
_WILD, _MOST_WILD, _MEMORY = 10.0, 4, 50_000
_REPEAT = 0.002  # what a wild target counts for, if it repeats the one before
_LEVEL_ROWS, _LEVEL_GAP = 32, 0.25  # the latter in widths of the earlier range
_WEIGHT_ROWS = 1000

AXES: Axes = dict.fromkeys(("low", "high", "n_wild", "last"), ("outputs",))


@dataclass(frozen=True)
class TargetRange:
    """Clips a target that is far outside the range so far, and then takes it in.

    Extremes that recur, or a new level, widen the range fivefold each time and soon
    pass unchanged. Sentinels would do so too, by steps that hide them from the trees'
    own guard. So the first few wild targets count as the range's end, and leave it as
    it is. `n_wild` is their fading count. An outage repeats one sentinel row after row,
    as a new level does not, so a target that equals the `last` one hardly counts.
    """

    low: np.ndarray
    high: np.ndarray
    n_wild: np.ndarray
    last: np.ndarray

    @classmethod
    def of(cls, y: np.ndarray) -> "TargetRange":
        """Return the range of `y` without its least, greatest and wild values."""
        ordered, n_cut = np.sort(y, axis=0), int(len(y) >= 10)
        kept = ordered[n_cut : len(y) - n_cut]
        if len(y) >= 4 * _MOST_WILD:
            low, high = ordered[_MOST_WILD], ordered[-1 - _MOST_WILD]
            reach = np.where(high > low, _WILD * (high - low), np.inf)
            kept = np.where((kept < low - reach) | (kept > high + reach), low, kept)
        n_wild, last = np.zeros(y.shape[1]), np.zeros(y.shape[1])
        return cls(kept.min(axis=0), kept.max(axis=0), n_wild, last)

    def clip(self, y: np.ndarray) -> np.ndarray:
        """Return `y` clipped, and follow it."""
        clipped = np.array(y, order="C")
        _clip(self.low, self.high, self.n_wild, self.last, clipped)
        return clipped


@jit
def _clip(
    low: np.ndarray,
    high: np.ndarray,
    n_wild: np.ndarray,
    last: np.ndarray,
    y: np.ndarray,
) -> None:
    for i in range(len(y)):
        for k in range(len(low)):
            n_wild[k] *= 1 - 1 / _MEMORY
            width, end = high[k] - low[k], min(max(y[i, k], low[k]), high[k])
            count = n_wild[k] + (_REPEAT if y[i, k] == last[k] else 1.0)
            last[k] = y[i, k]
            if 0 < _WILD * width < abs(y[i, k] - end) and count <= _MOST_WILD:
                y[i, k], n_wild[k] = end, count
            elif width > 0:
                margin = _MARGIN * width
                y[i, k] = min(max(y[i, k], low[k] - margin), high[k] + margin)
            # The range creeps back, so that rare wild values do not add up.
            low[k] = min(y[i, k], low[k] + _SHRINKAGE * (y[i, k] - low[k]))
            high[k] = max(y[i, k], high[k] + _SHRINKAGE * (y[i, k] - high[k]))


def has_new_level(y: np.ndarray, n_fresh: int) -> bool:
    """Tell whether a target has left its range for good in the last `n_fresh` rows."""
    gap, width = _level_gap(y, n_fresh)
    return bool((gap > _LEVEL_GAP * width).any())


def range_of_far_level(y: np.ndarray, n_fresh: int) -> TargetRange | None:
    """Return the range of the latest rows, if they are all wildly far from the old."""
    gap, width = _level_gap(y, n_fresh)
    is_far = (width > 0) & (gap > _WILD * width)
    return TargetRange.of(y[-_LEVEL_ROWS:]) if is_far.any() else None


def _level_gap(y: np.ndarray, n_fresh: int) -> tuple[np.ndarray, np.ndarray]:
    """Return how far the latest rows lie outside the earlier range, and its width."""
    before, latest = y[: -n_fresh - _LEVEL_ROWS], y[-_LEVEL_ROWS:]
    if len(before) < 4 * _LEVEL_ROWS:
        return np.zeros(1), np.zeros(1)
    low, high = before.min(axis=0), before.max(axis=0)
    return np.maximum(latest.min(axis=0) - high, low - latest.max(axis=0)), high - low


@jit
def relative_weights(weight: np.ndarray, n_rows: int, mean: float) -> float:
    """Divide weights in place by their running `mean` after `n_rows`; return it."""
    for i in range(len(weight)):
        mean += (weight[i].mean() - mean) / min(n_rows + i + 1, _WEIGHT_ROWS)
        for k in range(weight.shape[1]):
            weight[i, k] /= mean
    return mean
