"""The place and spread of each column, unmoved by outliers."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from sklip._base.arrays import Matrix, row_blocks, shift
from sklip._input.outliers import usual_ranges

_ROUNDING = 1e-13


class Columns(NamedTuple):
    """For each column: its median, and the deviations from it that are not zero.

    `below` and `above` are the extreme deviations but for outliers, and `spread` is
    their median size. All three are 0 if a column varies by no more than rounding.
    """

    median: np.ndarray
    below: np.ndarray
    above: np.ndarray
    spread: np.ndarray
    count: np.ndarray  # type: ignore[assignment]


def describe_columns(X: Matrix) -> Columns:
    """Describe the columns, with the same result for dense and sparse `X`."""
    if sparse.issparse(X):
        return _describe(X)
    blocks = row_blocks(X.shape[1], X.shape[0])
    parts = [_describe(sparse.csr_array(X[:, block])) for block in blocks]
    return Columns(*map(np.concatenate, zip(*parts, strict=True)))


def _describe(X: sparse.csr_array) -> Columns:
    n_rows, n_columns = X.shape
    median = np.zeros(n_columns)
    # The median of any other column is 0, so shifting by it keeps X sparse.
    full = np.bincount(X.indices[X.data != 0], minlength=n_columns) > n_rows / 2
    median[full] = np.sort(X[:, full].toarray(), axis=0)[(n_rows - 1) // 2]
    deviations = sparse.csc_array(shift(X, median))
    noise = np.maximum(_ROUNDING * np.abs(median), 1e-250)
    is_noise = np.abs(deviations.data) <= noise.repeat(np.diff(deviations.indptr))
    deviations.data[is_noise] = 0
    deviations.eliminate_zeros()

    counts = np.diff(deviations.indptr).astype(np.int64)
    (below, above), spread = usual_ranges(deviations), np.zeros(n_columns)
    for count in np.unique(counts[counts > 0]):  # Columns of one length sort together.
        alike = np.flatnonzero(counts == count)
        values = deviations.data[deviations.indptr[alike, None] + np.arange(count)]
        spread[alike] = np.sort(np.abs(values), axis=1)[:, (count - 1) // 2]
    return Columns(median, below, above, spread, counts)
