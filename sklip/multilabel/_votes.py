"""Counting labels among neighbours, without densifying the label matrix."""

import numpy as np
from scipy import sparse

from sklip._common.params import check_real, invalid_parameter


def count_votes(
    labels: sparse.csr_array, indices: np.ndarray, weights: np.ndarray | None = None
) -> sparse.csr_array:
    """Return the number, or weight, of the rows `indices[i]` that have each label."""
    n_queries, k = indices.shape
    values = np.ones(indices.size, np.int32) if weights is None else weights.ravel()
    graph = sparse.csr_array(
        (values, indices.ravel(), k * np.arange(n_queries + 1)),
        shape=(n_queries, labels.shape[0]),
    )
    return graph @ labels


def label_totals(labels: sparse.csr_array) -> np.ndarray:
    """Return the number of rows with each label."""
    return np.bincount(labels.indices, minlength=labels.shape[1])


def label_prior(labels: sparse.csr_array, smoothing: float = 1.0) -> np.ndarray:
    """Return each label's smoothed share of the rows."""
    return (smoothing + label_totals(labels)) / (2 * smoothing + labels.shape[0])


def check_smoothing(smoothing: object, auto: float, *, allow_zero: bool) -> float:
    """Return the parameter as a number, which is `auto` for "auto"."""
    if not isinstance(smoothing, str):
        if allow_zero:
            return check_real("smoothing", smoothing, 0, closed="left")
        return check_real("smoothing", smoothing, 0)
    if smoothing != "auto":
        raise invalid_parameter("smoothing", "'auto' or a number", smoothing)
    return auto
