"""A scaling that removes the features' units, and keeps zeros as zeros."""

import numpy as np
from scipy import sparse

from sklip.multilabel._arrays import Matrix, to_dense


def find_scaling(X: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """Return an offset and a factor that take each column into [-1, 1].

    The offset is the point of the column's range nearest to 0, so a column that holds
    zeros is not shifted. A column that varies by no more than rounding gets factor 0.
    """
    low, high = to_dense(X.min(axis=0)).ravel(), to_dense(X.max(axis=0)).ravel()
    offset, width = np.clip(0.0, low, high), high - low
    varies = width > np.maximum(1e-13 * np.abs(offset), 1e-250)
    return offset, np.divide(1, width, out=np.zeros(len(width)), where=varies)


def rescale(X: Matrix, offset: np.ndarray, factor: np.ndarray) -> Matrix:
    """Return (X - offset) * factor, as a new matrix of the same kind."""
    if isinstance(X, np.ndarray):
        return (X - offset) * factor
    ones = sparse.csr_array(np.ones((X.shape[0], 1)))
    X = X - ones @ sparse.csr_array(offset[None])
    X.data *= factor[X.indices]
    return X
