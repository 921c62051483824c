"""Cross-fitting: a result for each training row, from a fit that did not see it."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import orthogonal_procrustes

from sklip._base.arrays import Matrix, stack_rows
from sklip._input.folds import assign_folds, split_folds
from sklip._input.outliers import usual_ranges
from sklip._input.row_hashes import row_ids

N_FOLDS = 5

#: Fits on the first rows that it is given, and returns its results for the second.
FitFold = Callable[[np.ndarray, np.ndarray], Matrix]


def cross_fit(
    fit_fold: FitFold,
    n_rows: int,
    rng: np.random.Generator,
    groups: np.ndarray | None = None,
    n_folds: int = N_FOLDS,
    is_asked: np.ndarray | None = None,
) -> Matrix:
    """Return each row's result, or each asked one's, from a fit on the other folds."""
    if n_rows < 2:
        raise ValueError(f"cross_fit needs 2 rows or more; got {n_rows} sample.")
    folds = assign_folds(n_rows, n_folds, rng, groups=groups)
    is_asked = np.ones(n_rows, bool) if is_asked is None else is_asked
    splits = ((train, test[is_asked[test]]) for train, test in split_folds(folds))
    parts = [fit_fold(train, test) for train, test in splits if len(test)]
    return stack_rows(parts)[folds[is_asked].argsort(kind="stable").argsort()]


def pool_equal_rows(points: np.ndarray, X: Matrix) -> np.ndarray:
    """Return the mean of the `points` of each set of equal rows in `X`.

    Left out one at a time, such rows differ by their own labels alone, and the next
    step would read the labels from that.
    """
    _, codes, counts = np.unique(row_ids(X), return_inverse=True, return_counts=True)
    sums = np.zeros((len(counts), points.shape[1]))
    np.add.at(sums, codes, points)
    means = sums / counts[:, None]
    # Trees can give different rows one point, and the next step could then no longer
    # tell which rows are copies. A shift far below any real distance parts them.
    _, point, n_sets = np.unique(row_ids(means), False, True, True)
    is_shared = n_sets[point] > 1
    means[is_shared] += 1e-9 * np.random.default_rng(0).random(means[is_shared].shape)
    return means[codes]


def align(points: np.ndarray, source: np.ndarray, goal: np.ndarray) -> np.ndarray:
    """Move `points` by the rotation and shift that take `source` closest to `goal`.

    The pair loss fixes only distances, so each fit has axes of its own.
    """
    start, end = np.median(source, axis=0), np.median(goal, axis=0)
    source, goal = source - start, goal - end
    # A row with an outlier lies far out, and must not decide the rotation.
    lengths = np.abs(np.hstack([source, goal])).max(axis=1)
    near = lengths <= usual_ranges(lengths[:, None])[1]
    source, goal = source[near], goal[near]
    rotation = orthogonal_procrustes(source - source.mean(axis=0), goal)[0]
    moved = (points - start - source.mean(axis=0)) @ rotation
    return moved + goal.mean(axis=0) + end
