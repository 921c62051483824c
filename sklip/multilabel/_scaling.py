"""The place and spread of each feature, unmoved by a few wild cells."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from sklip._common.arrays import Matrix, row_blocks

SPARSE_SHARE = 0.1  # Rows with fewer nonzeros than this are treated as text.

# A cell is wild if it lies this many times further from its column's median than 99% of
# the others that differ from it. Normal data would have to stray 25 deviations.
_FENCE = 10
_BULK = 0.99
_ROUNDING = 1e-13


class Columns(NamedTuple):
    """For each column: its median, and the deviations from it that are not zero.

    `below` and `above` are the extreme deviations but for wild ones, and `spread` is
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
    below, above, spread = np.zeros((3, n_columns))
    for count in np.unique(counts[counts > 0]):  # Columns of one length sort together.
        alike = np.flatnonzero(counts == count)
        values = deviations.data[deviations.indptr[alike, None] + np.arange(count)]
        sizes = np.sort(np.abs(values), axis=1)
        spread[alike] = sizes[:, (count - 1) // 2]
        values[np.abs(values) / _FENCE > sizes[:, [int(_BULK * (count - 1))]]] = 0
        below[alike] = values.min(axis=1, initial=0)
        above[alike] = values.max(axis=1, initial=0)
    return Columns(median, below, above, spread, counts)


def common_length(X: Matrix, median: np.ndarray) -> float | None:
    """Return the length that nearly all nonzero rows have, as in TF-IDF, if any.

    The columns of such rows share a unit, and their sizes are meant as weights.
    """
    lengths = np.sqrt(squared_lengths(X))
    lengths = lengths[lengths > 0]
    length = np.median(lengths) if len(lengths) else np.inf
    if length == np.inf or np.mean(np.abs(lengths - length) < 1e-3 * length) < 0.9:
        return None
    # One column far from 0, such as a time, would give all rows one length too.
    return float(length) if np.abs(median).max() < 0.9 * length else None


def find_scaling(X: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """Return an offset and a factor that take all cells but wild ones into [-1, 1].

    The offset is the point of the column's range nearest to 0, so a column that holds
    zeros is not shifted. A column that varies by no more than rounding gets factor 0.
    """
    return _scaling(describe_columns(X))


def _scaling(columns: Columns) -> tuple[np.ndarray, np.ndarray]:
    median, below, above, *_ = columns
    return np.clip(0.0, median + below, median + above), inverse(above - below)


def linear_input(X: Matrix) -> tuple[Matrix, np.ndarray]:
    """Return rows for the linear method to learn from, and each column's factor.

    A wild cell becomes its column's median: even at the edge of the range, it would
    weigh heavily in a loss that grows with the fourth power of a distance.
    """
    columns = describe_columns(X)
    offset, factor = _scaling(columns)
    is_text = columns.count.sum() < SPARSE_SHARE * X.shape[0] * X.shape[1]
    if is_text and (length := common_length(X, columns.median)):
        factor = (factor > 0) / length
    X = shift(X, offset)
    values, at = entries(X)
    middle = (columns.median - offset)[at]
    # The margin allows for rounding.
    off = (values - middle) * (1 - 1e-9)
    np.copyto(
        values, middle, where=(off < columns.below[at]) | (off > columns.above[at])
    )
    values *= factor[at]
    return X, factor


def inverse(values: np.ndarray) -> np.ndarray:
    """Return 1 / values, and 0 for 0."""
    return np.divide(1, values, out=np.zeros(values.shape), where=values > 0)


def squared_lengths(X: Matrix) -> np.ndarray:
    """Return the squared Euclidean length of each row."""
    with np.errstate(over="ignore"):
        return (
            (X * X).sum(axis=1) if sparse.issparse(X) else np.einsum("ij,ij->i", X, X)
        )


def entries(X: Matrix) -> tuple[np.ndarray, np.ndarray | slice]:
    """Return the stored values, and what picks theirs from an array over columns."""
    return (X, slice(None)) if isinstance(X, np.ndarray) else (X.data, X.indices)


def narrow_indices(X: Matrix) -> Matrix:
    """Return `X` with int32 indices, the only ones that scikit-learn's loops take."""
    if isinstance(X, np.ndarray) or X.indices.dtype == X.indptr.dtype == np.int32:
        return X
    if max(*X.shape, X.nnz) > np.iinfo(np.int32).max:
        raise ValueError(
            f"A sparse X is limited to 2**31 - 1 rows, columns and values, but has "
            f"shape {X.shape} and {X.nnz:,} values."
        )
    indices, indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    return sparse.csr_array((X.data, indices, indptr), shape=X.shape)


def shift(X: Matrix, offset: np.ndarray) -> Matrix:
    """Return X - offset, as a new matrix of the same kind."""
    if isinstance(X, np.ndarray):
        return X - offset
    if not offset.any():
        return X.copy()
    ones = sparse.csr_array(np.ones((X.shape[0], 1)))
    return X - ones @ sparse.csr_array(offset[None])


def rescale(X: Matrix, offset: np.ndarray, factor: np.ndarray, limit: float) -> Matrix:
    """Return (X - offset) * factor, clipped at `limit`, as a new matrix."""
    X = shift(X, offset)
    values, columns = entries(X)
    with np.errstate(over="ignore"):
        values *= factor[columns]
    values.clip(-limit, limit, out=values)
    return X
