"""Targets and weights as the experts need them: within bounds, and free of units."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np

from sklip._base.jit import jit
from sklip._sgt.losses import BuiltinLoss

_MARGIN = 4.0  # widths of the range so far, by which a target may lie outside it
_SHRINKAGE = 1e-5  # of the range, a row
# Targets this many widths out are outliers, if the memory holds only a few such.
_FAR, _MOST_OUTLIERS, _MEMORY = 10.0, 4, 50_000
_REPEAT = 0.002  # what an outlier counts for, if it repeats the one before
_LEVEL_ROWS, _LEVEL_GAP = 32, 0.25  # the latter in widths of the earlier range
_WEIGHT_ROWS = 1000


class Targets(NamedTuple):
    """What there is to learn from some rows.

    `is_learned` marks the rows that have weight. `y` and `weight` hold those alone, in
    order: `y` has a column for each output, and `weight` one column or as many.
    """

    is_learned: np.ndarray
    y: np.ndarray
    weight: np.ndarray

    @classmethod
    def none(cls, n_rows: int) -> "Targets":
        """Return the targets of rows that are only to be predicted."""
        return cls(np.zeros(n_rows, bool), np.empty((0, 0)), np.empty((0, 0)))

    @classmethod
    def all(cls, y: np.ndarray, weight: np.ndarray) -> "Targets":
        return cls(np.ones(len(y), bool), y, weight)

    def take(self, at: slice | np.ndarray) -> "Targets":
        """Return some of these targets, all of which are learned."""
        return Targets.all(self.y[at], self.weight[at])


@jit(forceinline=True)
def weight_of(weight: np.ndarray, row: int, output: int) -> float:
    return weight[row, min(output, weight.shape[1] - 1)]


@dataclass(frozen=True)
class TargetRange:
    """Clips a target that is far outside the range so far, and then takes it in.

    Extremes that recur, or a new level, widen the range fivefold each time and soon
    pass unchanged. Sentinels would do so too, by steps too small for the trees to clip.
    So the first few outliers count as the range's end, and leave it as it is.
    `n_outliers` is their fading count. An outage repeats one sentinel row after row, as
    a new level does not, so a target that equals the `last` one hardly counts.
    """

    low: Annotated[np.ndarray, "outputs"]
    high: Annotated[np.ndarray, "outputs"]
    n_outliers: Annotated[np.ndarray, "outputs"]
    last: Annotated[np.ndarray, "outputs"]

    @classmethod
    def of(cls, y: np.ndarray) -> "TargetRange":
        """Return the range of `y` without its least, greatest and outlying values."""
        ordered, n_cut = np.sort(y, axis=0), int(len(y) >= 10)
        kept = ordered[n_cut : len(y) - n_cut]
        if len(y) >= 4 * _MOST_OUTLIERS:
            low, high = ordered[_MOST_OUTLIERS], ordered[-1 - _MOST_OUTLIERS]
            reach = np.where(high > low, _FAR * (high - low), np.inf)
            kept = np.where((kept < low - reach) | (kept > high + reach), low, kept)
        n_outliers, last = np.zeros(y.shape[1]), np.zeros(y.shape[1])
        return cls(kept.min(axis=0), kept.max(axis=0), n_outliers, last)

    def clip(self, y: np.ndarray) -> np.ndarray:
        """Return `y` clipped, and follow it."""
        clipped = np.array(y, order="C")
        _clip(self.low, self.high, self.n_outliers, self.last, clipped)
        return clipped


@jit
def _clip(
    low: np.ndarray,
    high: np.ndarray,
    n_outliers: np.ndarray,
    last: np.ndarray,
    y: np.ndarray,
) -> None:
    for i in range(len(y)):
        for k in range(len(low)):
            n_outliers[k] *= 1 - 1 / _MEMORY
            width, end = high[k] - low[k], min(max(y[i, k], low[k]), high[k])
            count = n_outliers[k] + (_REPEAT if y[i, k] == last[k] else 1.0)
            last[k] = y[i, k]
            if 0 < _FAR * width < abs(y[i, k] - end) and count <= _MOST_OUTLIERS:
                y[i, k], n_outliers[k] = end, count
            elif width > 0:
                margin = _MARGIN * width
                y[i, k] = min(max(y[i, k], low[k] - margin), high[k] + margin)
            # The range creeps back, so that rare outlying values do not add up.
            low[k] = min(y[i, k], low[k] + _SHRINKAGE * (y[i, k] - low[k]))
            high[k] = max(y[i, k], high[k] + _SHRINKAGE * (y[i, k] - high[k]))


def has_new_level(y: np.ndarray, n_fresh: int) -> bool:
    """Tell whether a target has left its range for good in the last `n_fresh` rows."""
    gap, width = _level_gap(y, n_fresh)
    return bool((gap > _LEVEL_GAP * width).any())


def range_of_far_level(y: np.ndarray, n_fresh: int) -> TargetRange | None:
    """Return the range of the latest rows, if they are all outliers to the old."""
    gap, width = _level_gap(y, n_fresh)
    is_far = (width > 0) & (gap > _FAR * width)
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


def target_scale(loss: BuiltinLoss, y: np.ndarray) -> np.ndarray:
    """Return the `scale` of `derivatives` for a model no better than a constant."""
    if loss.has_logits:
        return np.ones(y.shape[1])
    size = y if loss.has_log_link else np.abs(y - np.median(y, axis=0))
    mean = size.mean(axis=0)
    return np.where(mean > 0, mean, 1.0)


def split_outputs(
    values: np.ndarray, moved: np.ndarray, n_classes: int, new: float, axis: int
) -> np.ndarray:
    """Return `values` with an `axis` of `n_classes`, the old ones `moved` along it.

    Two classes had a single logit, which is split between them.
    """
    values = np.moveaxis(values, axis, -1)
    grown = np.full((*values.shape[:-1], n_classes), new)
    grown[..., moved] = values * [-0.5, 0.5] if values.shape[-1] == 1 else values
    return np.ascontiguousarray(np.moveaxis(grown, -1, axis))


def split_shares(y: np.ndarray, moved: np.ndarray, n_classes: int) -> np.ndarray:
    """Return rows of class indicators, or their means, with room for new classes."""
    grown = np.zeros((len(y), n_classes))
    grown[:, moved] = np.hstack([1 - y, y]) if y.shape[1] == 1 else y
    return grown
