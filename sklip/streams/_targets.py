"""Targets and weights as the experts need them: within bounds, and free of units."""

from dataclasses import dataclass

import numpy as np

from sklip._common.formats import Axes
from sklip._common.jit import jit

_MARGIN = 4.0  # widths of the range so far, by which a target may lie outside it
_SHRINKAGE = 1e-5  # of the range, a row
_WEIGHT_ROWS = 1000

AXES: Axes = {"low": ("outputs",), "high": ("outputs",)}


@dataclass(frozen=True)
class TargetRange:
    """Clips a target that is far outside the range so far, and then takes it in.

    So one wild value does little, while extremes that recur, or a new level, widen the
    range fivefold each time and soon pass unchanged.
    """

    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, y: np.ndarray) -> "TargetRange":
        """Return the range of `y` without its least and its greatest value."""
        ordered, n_cut = np.sort(y, axis=0), int(len(y) >= 10)
        return cls(ordered[n_cut].copy(), ordered[-1 - n_cut].copy())

    def clip(self, y: np.ndarray) -> np.ndarray:
        """Return `y` clipped, and follow it."""
        clipped = np.array(y, order="C")
        _clip(self.low, self.high, clipped)
        return clipped


@jit
def _clip(low: np.ndarray, high: np.ndarray, y: np.ndarray) -> None:
    for i in range(len(y)):
        for k in range(len(low)):
            margin = _MARGIN * (high[k] - low[k])
            if margin > 0:
                y[i, k] = min(max(y[i, k], low[k] - margin), high[k] + margin)
            # The range creeps back, so that rare wild values do not add up.
            low[k] = min(y[i, k], low[k] + _SHRINKAGE * (y[i, k] - low[k]))
            high[k] = max(y[i, k], high[k] + _SHRINKAGE * (y[i, k] - high[k]))


@jit
def relative_weights(weight: np.ndarray, n_rows: int, mean: float) -> float:
    """Divide weights in place by their running `mean` after `n_rows`; return it."""
    for i in range(len(weight)):
        mean += (weight[i].mean() - mean) / min(n_rows + i + 1, _WEIGHT_ROWS)
        for k in range(weight.shape[1]):
            weight[i, k] /= mean
    return mean
