"""Bringing features to one scale, unmoved by a few wild cells."""

import numpy as np
from scipy import sparse

from sklip._base.arrays import Matrix, entries, shift
from sklip._input.spread import Columns, describe_columns

SPARSE_SHARE = 0.1  # Rows with fewer nonzeros than this are treated as text.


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


def rescale(X: Matrix, offset: np.ndarray, factor: np.ndarray, limit: float) -> Matrix:
    """Return (X - offset) * factor, clipped at `limit`, as a new matrix."""
    X = shift(X, offset)
    values, columns = entries(X)
    with np.errstate(over="ignore"):
        values *= factor[columns]
    values.clip(-limit, limit, out=values)
    return X
