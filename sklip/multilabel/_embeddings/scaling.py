"""Bringing features in any units to one scale, unmoved by a few outliers."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from scipy import sparse

from sklip._base.arrays import Matrix, entries, row_blocks, shift, to_csr, to_dense
from sklip.multilabel._search.spread import Columns, describe_columns

_SPARSE_SHARE = 0.1  # Rows with fewer nonzeros than this are treated as text.
_TREE_LIMIT = 2.0**40  # in ranges of a column, so that float32 cannot overflow
# Trees round to float32, and take values within 1e-7 of each other as equal.
_TREE_UNIT = 2.0**60

PerColumn = Annotated[np.ndarray, "features"]


@dataclass
class Scaling:
    """A map of rows, whose arrays hold a value for each column.

    A row is shifted by `offset` and clipped between `low` and `high`. It is then
    compressed to arcsinh(`slope` x), if there is a slope, and multiplied by `factor`.
    With `unit_rows` it is scaled to length 1. Last, it is multiplied by `weight`.
    """

    offset: PerColumn
    low: PerColumn
    high: PerColumn
    slope: Annotated[np.ndarray | None, "features"]
    factor: PerColumn
    unit_rows: bool
    weight: PerColumn
    is_sparse: bool

    def __post_init__(self) -> None:
        self.shape = self.offset.shape

    def apply(self, X: Matrix) -> Matrix:
        """Return the mapped rows, in a layout that does not depend on that of `X`."""
        X = shift(to_csr(X) if self.is_sparse else to_dense(X), self.offset)
        values, columns = entries(X)
        values.clip(self.low[columns], self.high[columns], out=values)
        if self.slope is not None:
            np.arcsinh(values * self.slope[columns], out=values)
        values *= self.factor[columns]
        if self.unit_rows:
            scales = inverse(np.sqrt(squared_lengths(X)))
            if isinstance(X, np.ndarray):
                values *= scales[:, None]
            else:
                values *= scales.repeat(np.diff(X.indptr))
        values *= self.weight[columns]
        return X

    def width(self, X: Matrix) -> int:
        """Return the number of values that a row of `X` takes while it is mapped."""
        return 1 if self.is_sparse and sparse.issparse(X) else X.shape[1]

    def weighted(self, weight: float | np.ndarray) -> "Scaling":
        return replace(self, weight=self.weight * weight)


def _common_length(X: Matrix, median: np.ndarray) -> float | None:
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


def _unit_range(columns: Columns) -> tuple[np.ndarray, np.ndarray]:
    """Return an offset and a factor that take all cells but outliers into [-1, 1].

    The offset is the point of the column's range nearest to 0, so a column that holds
    zeros is not shifted. A column that varies by no more than rounding gets factor 0.
    """
    median, below, above, *_ = columns
    return np.clip(0.0, median + below, median + above), inverse(above - below)


def tree_scaling(X: Matrix) -> Scaling:
    """Return the map to units in which trees can tell the values apart."""
    offset, factor = _unit_range(describe_columns(X))
    with np.errstate(over="ignore"):
        limit = _TREE_LIMIT * inverse(factor)
    unit = np.full(len(factor), _TREE_UNIT)
    return Scaling(offset, -limit, limit, None, factor, False, unit, False)


def linear_input(X: Matrix) -> tuple[Matrix, np.ndarray]:
    """Return rows for the linear method to learn from, and each column's factor.

    An outlier becomes its column's median: even at the edge of the range, it would
    weigh heavily in a loss that grows with the fourth power of a distance.
    """
    columns = describe_columns(X)
    offset, factor = _unit_range(columns)
    is_text = columns.count.sum() < _SPARSE_SHARE * X.shape[0] * X.shape[1]
    if is_text and (length := _common_length(X, columns.median)):
        factor = (factor > 0) / length
    X = shift(X, offset)
    values, at = entries(X)
    middle = (columns.median - offset)[at]
    # The margin allows for rounding.
    off = (values - middle) * (1 - 1e-9)
    is_outlier = (off < columns.below[at]) | (off > columns.above[at])
    np.copyto(values, middle, where=is_outlier)
    values *= factor[at]
    return X, factor


def kernel_scalings(X: Matrix) -> list[Scaling]:
    """Return the kernel's map for a table and, if `X` could be text, one for text."""
    n_rows, n_columns = X.shape
    median, below, above, spread, count = describe_columns(X)
    ones = np.ones(n_columns)
    is_sparse = bool(count.sum() < _SPARSE_SHARE * n_rows * n_columns)
    # arcsinh is straight over a column's bulk, and a logarithm in a heavy tail.
    table = Scaling(
        median, below, above, inverse(2 * spread), ones, False, ones, is_sparse
    )
    blocks = (table.apply(X[rows]) for rows in row_blocks(n_rows, table.width(X)))
    squares = sum((block * block).sum(axis=0) for block in blocks)
    # Only cells off the median count, or a rare indicator would outweigh all else.
    table = replace(table, factor=inverse(np.sqrt(squares / np.maximum(count, 1))))

    if (length := _common_length(X, median)) is not None:
        limit, factor = length * ones, (count > 0) / length
        is_sparse &= bool(np.count_nonzero(median) < _SPARSE_SHARE * n_columns)
        text = Scaling(0 * ones, -limit, limit, None, factor, True, ones, is_sparse)
    elif count.sum() < n_rows * np.count_nonzero(count) / 2:
        idf = 1 + np.log((1 + n_rows) / (1 + count))
        text = replace(table, factor=table.factor * np.sqrt(idf), unit_rows=True)
    else:
        return [table]
    return [table, text]


def inverse(values: np.ndarray) -> np.ndarray:
    """Return 1 / values, and 0 for 0."""
    return np.divide(1, values, out=np.zeros(values.shape), where=values > 0)


def squared_lengths(X: Matrix) -> np.ndarray:
    """Return the squared Euclidean length of each row."""
    with np.errstate(over="ignore"):
        return (
            (X * X).sum(axis=1) if sparse.issparse(X) else np.einsum("ij,ij->i", X, X)
        )
