"""Features in any units, put on a scale at which a Gaussian kernel can compare rows."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from sklip._base.arrays import Matrix, entries, row_blocks, shift, to_csr, to_dense
from sklip._input.spread import describe_columns
from sklip.multilabel._scaling import (
    SPARSE_SHARE,
    common_length,
    inverse,
    squared_lengths,
)


@dataclass(frozen=True)
class Features:
    """A map of rows, whose arrays hold a value for each column.

    A row is shifted by `offset` and clipped between `low` and `high`. It is then
    compressed to arcsinh(`slope` x), if there is a slope, and multiplied by `factor`.
    With `unit_rows` it is scaled to length 1. Last, it is multiplied by `weight`.
    """

    offset: np.ndarray
    low: np.ndarray
    high: np.ndarray
    slope: np.ndarray | None
    factor: np.ndarray
    unit_rows: bool
    weight: np.ndarray
    is_sparse: bool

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

    def weighted(self, weight: float | np.ndarray) -> "Features":
        return replace(self, weight=self.weight * weight)


def candidate_features(X: Matrix) -> list[Features]:
    """Return the map for a table and, if `X` could be text, the one for text."""
    n_rows, n_columns = X.shape
    median, below, above, spread, count = describe_columns(X)
    ones = np.ones(n_columns)
    is_sparse = bool(count.sum() < SPARSE_SHARE * n_rows * n_columns)
    # arcsinh is straight over a column's bulk, and a logarithm in a heavy tail.
    table = Features(
        median, below, above, inverse(2 * spread), ones, False, ones, is_sparse
    )
    blocks = (table.apply(X[rows]) for rows in row_blocks(n_rows, table.width(X)))
    squares = sum((block * block).sum(axis=0) for block in blocks)
    # Only cells off the median count, or a rare indicator would outweigh all else.
    table = replace(table, factor=inverse(np.sqrt(squares / np.maximum(count, 1))))

    if (length := common_length(X, median)) is not None:
        limit, factor = length * ones, (count > 0) / length
        is_sparse = is_sparse and np.count_nonzero(median) < SPARSE_SHARE * n_columns
        return [
            table,
            Features(
                0 * ones, -limit, limit, None, factor, True, ones, bool(is_sparse)
            ),
        ]
    if count.sum() < n_rows * np.count_nonzero(count) / 2:
        idf = 1 + np.log((1 + n_rows) / (1 + count))
        return [
            table,
            replace(table, factor=table.factor * np.sqrt(idf), unit_rows=True),
        ]
    return [table]
