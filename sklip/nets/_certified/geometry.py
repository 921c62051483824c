"""The lengths that training is measured in, taken from the rows."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.metrics.pairwise import euclidean_distances

from sklip._base.arrays import shift, to_csr
from sklip._input.inputs import check_sample_weight

_MOST_QUERIES, _MOST_ROWS = 500, 5000
_USUAL_WIDTH = 128
# Nearer than this share of the rows' spread, two rows are one but for rounding.
_SAME_ROW = 1e-3
_FEWEST_ROWS_FOR_SPREADS = 10


class Geometry(NamedTuple):
    """Where the rows lie, how widely they spread, and how near the classes come."""

    centre: np.ndarray
    #: The spread of one hidden unit. It is 1 for up to 128 standardised features.
    scale: float
    #: The median distance from a row to the nearest row of another class.
    gap: float


def has_like_scales(X: Any, weights: Any) -> bool:
    """Tell whether distances between the rows as they are heed every column.

    They ignore one whose whole range is under half of another's standard deviation,
    which for normal columns is a tenth of the spread. Columns that seldom vary, such as
    an image's corners, do not count.
    """
    rows = np.flatnonzero(check_sample_weight(weights, X.shape[0], allow_all_zero=True))
    if sparse.issparse(X) or len(rows) < _FEWEST_ROWS_FOR_SPREADS:
        return True
    sample = X[rows[:: 1 + len(rows) // _MOST_ROWS]].astype(np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        low, high = np.quantile(sample, [0.1, 0.9], axis=0, method="nearest")
        ranges = np.ptp(sample[:, high > low], axis=0)
        return bool((2 * ranges >= sample.std(axis=0).max()).all())


def measure(X: Any, y: np.ndarray, rng: np.random.Generator) -> Geometry:
    """Return the geometry of a sample of dense or sparse rows."""
    sample = rng.permutation(len(y))[:_MOST_ROWS]
    rows = X[sample].astype(np.float64)
    centre = np.asarray(rows.mean(axis=0)).ravel()
    # Distances come from products, which would lose the digits that an offset takes.
    if sparse.issparse(rows):
        # Only a column that is mostly filled can have one, so the rest stay sparse.
        is_filled = np.asarray((rows != 0).sum(axis=0)).ravel() > len(sample) / 2
        rows = shift(to_csr(rows), centre * is_filled)
    else:
        rows -= centre
    lengths = euclidean_distances(rows[:_MOST_QUERIES], rows)
    spread = math.sqrt(np.mean(lengths**2) / 2) or 1.0
    lengths[lengths < _SAME_ROW * spread] = np.inf
    if (y := y[sample]).ndim == 1:
        differ = y[:_MOST_QUERIES, None] != y
    else:  # in a label that both rows know
        signs = (y == 1).astype(np.float32) - (y == 0)
        first = signs[:_MOST_QUERIES]
        differ = first @ signs.T < abs(first) @ abs(signs.T)
    to_others = np.where(differ, lengths, np.inf)
    # The first chunk of a stream may hold one class, or one row.
    nearest = (to_others if np.isfinite(to_others).any() else lengths).min(axis=1)
    nearest = nearest[np.isfinite(nearest)]
    gap = float(np.median(nearest)) if len(nearest) else spread
    return Geometry(centre, spread / math.sqrt(min(len(centre), _USUAL_WIDTH)), gap)
