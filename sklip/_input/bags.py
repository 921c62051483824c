"""Bags: models that each leave out one fold of the rows, and that are averaged.

A held-out row has an honest output from the bag that never saw it. These out-of-bag
outputs tell when to stop, and give the temperature and the intervals, so no row is lost
and nothing is fitted twice.
"""

from typing import Any

import numpy as np

from sklip._base.decision import fit_temperature
from sklip._base.params import Int
from sklip._input.folds import assign_folds, is_sole_example

N_BAGS = ["auto", Int(1, 100)]

_FEWEST_FOLDS, _LARGEST_FOLD = 5, 2500
_ROWS_FOR_ALL_BAGS = 6000
#: The power of a temperature for the mean of the bags, which is less overconfident.
SHRINKAGE = 0.7


def count_bags(most: int, n_rows: int) -> int:
    """Return the bags for "auto": fewer for large tables, whose bags differ less."""
    return max(round(most * min(_ROWS_FOR_ALL_BAGS / n_rows, 1) ** 0.5), 2)


def deal_bags(
    n_rows: int,
    n_bags: int,
    rng: np.random.Generator,
    y: Any = None,
    groups: np.ndarray | None = None,
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return each bag's training and held-out rows; `y` and `groups` as for folds.

    No row is held out twice, and the only example of a class never is. With too few
    rows or groups, the last bags hold out none, or even all bags do.
    """
    n_folds = max(n_bags, _FEWEST_FOLDS, n_rows // _LARGEST_FOLD)
    folds = assign_folds(n_rows, n_folds, rng, y, groups)
    if not folds.any():  # One group cannot be both learned and held out.
        folds[:] = -1
    if y is not None and y.dtype.kind != "f":
        folds[is_sole_example(y)] = -1
    masks = (folds == bag for bag in range(n_bags))
    return [(np.flatnonzero(~held), np.flatnonzero(held)) for held in masks]


def mean_temperature(
    logits: np.ndarray, codes: np.ndarray, weights: np.ndarray | None
) -> float:
    """Return the divisor for the mean of the bags' logits, from out-of-bag ones."""
    return fit_temperature(logits, codes, weights) ** SHRINKAGE
