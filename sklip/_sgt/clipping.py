"""Clipping outlying targets, such as a sentinel or a value in the wrong unit.

An outlier is many times as far from the centre as all but a few other targets, and is
clipped to the furthest of those. A heavy tail or a new level has no such gap.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from sklip._base.jit import jit
from sklip._sgt.samples import Samples

#: The test of a split takes fourth powers of residuals.
LARGEST_TARGET = 1e70
#: With fewer rows than this, no target is clipped.
N_EXTREMES = 16
_GAP, _MOST_OUTLIERS = 10.0, 4
_MEMORY = 50_000  # rows
_N_FOR_CENTRE = 15


@dataclass(frozen=True)
class TargetClipper:
    """For each target: its `centre`, and the `reach` of the values that are kept.

    `extremes` are the largest distances from the centre, in falling order, and `ages`
    the rows since each was seen.
    """

    centre: Annotated[np.ndarray, "targets"]
    reach: Annotated[np.ndarray, "targets"]
    extremes: Annotated[np.ndarray, "targets", "extremes"]
    ages: Annotated[np.ndarray, "targets", "extremes"]

    @classmethod
    def start(cls, n_targets: int) -> "TargetClipper":
        """Return a clipper that has seen no rows, and lets everything pass."""
        extremes, ages = np.zeros((2, n_targets, N_EXTREMES))
        return cls(np.zeros(n_targets), np.full(n_targets, np.inf), extremes, ages)

    def after(self, rows: Samples) -> "TargetClipper":
        """Return the clipper that has also seen `rows`."""
        if rows.size < N_EXTREMES:
            return self
        own = [a.copy() for a in (self.centre, self.reach, self.extremes, self.ages)]
        _survey(rows.y, *own)
        return TargetClipper(*own)

    def clip(self, rows: Samples) -> Samples:
        """Return `rows` with their outlying targets clipped."""
        if not _any_beyond(rows.y, self.centre, self.reach):
            return rows
        is_outlier = np.abs(rows.y - self.centre) > _GAP * self.reach
        near = rows.y.clip(self.centre - self.reach, self.centre + self.reach)
        return rows._replace(y=np.where(is_outlier, near, rows.y))


@jit
def _any_beyond(y: np.ndarray, centre: np.ndarray, reach: np.ndarray) -> bool:
    found = False
    for k in range(y.shape[1]):
        for i in range(len(y)):
            found |= abs(y[i, k] - centre[k]) > _GAP * reach[k]
    return found


@jit
def _insert(values: np.ndarray, ages: np.ndarray, value: float, age: float) -> None:
    """Put `value` among the falling `values`, at the cost of the last."""
    at = len(values) - 1
    while at > 0 and values[at - 1] < value:
        values[at], ages[at] = values[at - 1], ages[at - 1]
        at -= 1
    values[at], ages[at] = value, age


@jit
def _survey(
    y: np.ndarray,
    centre: np.ndarray,
    reach: np.ndarray,
    extremes: np.ndarray,
    ages: np.ndarray,
) -> None:
    n_rows, few = len(y), np.empty((2, _N_FOR_CENTRE))
    for k in range(y.shape[1]):
        few.fill(-np.inf)  # The median of a few rows is near enough.
        for i in range(_N_FOR_CENTRE):
            _insert(few[0], few[1], y[i * n_rows // _N_FOR_CENTRE, k], 0.0)
        centre[k], top, age = few[0, _N_FOR_CENTRE // 2], extremes[k], ages[k]
        for j in range(N_EXTREMES):  # The oldest drop out, and the others close up.
            size, since = top[j], age[j] + n_rows
            top[j] = 0.0
            if since < _MEMORY:
                _insert(top[: j + 1], age[: j + 1], size, since)
        for i in range(n_rows):
            if abs(y[i, k] - centre[k]) > top[-1]:
                _insert(top, age, abs(y[i, k] - centre[k]), 0.0)
        # Where few values differ from the centre at all, two of a size are kept.
        reach[k] = top[0]
        for j in range(1, 1 + (_MOST_OUTLIERS if top[-1] > 0 else 1)):
            if top[j - 1] > _GAP * top[j]:
                reach[k] = top[j]
