"""The lengths that training is measured in, taken from the rows."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.metrics.pairwise import euclidean_distances

from sklip._base.arrays import shift, to_csr

_MOST_QUERIES, _MOST_ROWS = 500, 5000
_USUAL_WIDTH = 128
# Nearer than this share of the rows' spread, two rows are one but for rounding.
_SAME_ROW = 1e-3


class Geometry(NamedTuple):
    """Where the rows lie, how widely they spread, and how near the classes come."""

    centre: np.ndarray
    #: The spread of one hidden unit. It is 1 for up to 128 standardised features.
    scale: float
    #: The median distance from a row to the nearest row of another class.
    gap: float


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
    groups = np.unique(y[sample], axis=0, return_inverse=True)[1].ravel()
    to_others = np.where(groups[:_MOST_QUERIES, None] == groups, np.inf, lengths)
    # The first chunk of a stream may hold one class, or one row.
    nearest = (to_others if np.isfinite(to_others).any() else lengths).min(axis=1)
    nearest = nearest[np.isfinite(nearest)]
    gap = float(np.median(nearest)) if len(nearest) else spread
    return Geometry(centre, spread / math.sqrt(min(len(centre), _USUAL_WIDTH)), gap)
