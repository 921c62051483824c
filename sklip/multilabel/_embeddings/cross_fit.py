"""Cross-fitting: a result for each training row, from a fit that did not see it."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import orthogonal_procrustes

from sklip._base.arrays import Matrix, stack_rows
from sklip._input.folds import assign_folds, split_folds

N_FOLDS = 5

#: Fits on the first rows that it is given, and returns its results for the second.
FitFold = Callable[[np.ndarray, np.ndarray], Matrix]


def cross_fit(
    fit_fold: FitFold, n_rows: int, rng: np.random.Generator, n_folds: int = N_FOLDS
) -> Matrix:
    """Return each row's result from a fit on the other folds."""
    if n_rows < 2:
        raise ValueError(f"cross_fit needs 2 rows or more; got {n_rows} sample.")
    folds = assign_folds(n_rows, n_folds, rng)
    parts = [fit_fold(train, test) for train, test in split_folds(folds)]
    return stack_rows(parts)[folds.argsort(kind="stable").argsort()]


def align(points: np.ndarray, source: np.ndarray, goal: np.ndarray) -> np.ndarray:
    """Move `points` by the rotation and shift that take `source` closest to `goal`.

    The pair loss fixes only distances, so each fit has axes of its own.
    """
    start, end = np.median(source, axis=0), np.median(goal, axis=0)
    source, goal = source - start, goal - end
    # A row with an outlier lies far out, and must not decide the rotation.
    lengths = np.linalg.norm(source, axis=1, ord=np.inf)
    near = lengths <= 10 * np.quantile(lengths, 0.9, method="lower")
    source, goal = source[near], goal[near]
    rotation = orthogonal_procrustes(source - source.mean(axis=0), goal)[0]
    moved = (points - start - source.mean(axis=0)) @ rotation
    return moved + goal.mean(axis=0) + end
