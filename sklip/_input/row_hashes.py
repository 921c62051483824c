"""Telling which rows are equal, across layouts and dtypes."""

from typing import Any

import numpy as np
from scipy import sparse

from sklip._base.arrays import Matrix, row_blocks

_ODD = np.uint64(0x9E3779B97F4A7C15)
_SAMPLE_CELLS = 2**18


def row_ids(X: Matrix, precision: Any = np.float64) -> np.ndarray:
    """Return a 64-bit hash of each row, which is 0 for a row of zeros.

    Values are first rounded to `precision`: a dtype, or a step for each column.
    """
    rng = np.random.default_rng(0)
    keys: Any = 2 * rng.integers(2**63, size=X.shape[1], dtype=np.uint64) + 1

    def hashes(values: np.ndarray, columns: Any) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            if isinstance(precision, np.ndarray):
                values = np.rint(values / precision[columns])
            else:
                values = values.astype(precision)
        # Adding 0 turns -0.0 into 0.0. Every step below keeps 0, so that the entries
        # of a row may be summed with or without its zeros.
        bits = (values.astype(np.float64) + 0.0).view(np.uint64)
        for factor in keys[columns], _ODD:
            bits = (bits ^ (bits >> np.uint64(32))) * factor
        return bits ^ (bits >> np.uint64(32))

    if isinstance(X, np.ndarray):
        parts = row_blocks(len(X), X.shape[1], 2**18)
        return np.hstack([hashes(X[part], slice(None)).sum(axis=1) for part in parts])
    sums = np.zeros(X.nnz + 1, np.uint64)
    for part in row_blocks(X.nnz, 1, 2**18):
        sums[1:][part] = hashes(X.data[part], X.indices[part])
    return np.diff(sums.cumsum(out=sums)[X.indptr])


def column_agreement(X: Matrix) -> np.ndarray:
    """Estimate, for each column, the share of pairs of rows that agree in it."""
    # The size of a sparse matrix counts its stored entries.
    X = X[spread_rows(X.shape[0], _SAMPLE_CELLS * X.shape[0] // max(X.size, 1) + 2)]
    n = X.shape[0]
    cells = sparse.coo_array(X)
    cells.eliminate_zeros()
    # One complex number holds both, so that one sort groups by column and value.
    keys = cells.col + 1j * np.nan_to_num(cells.data)
    groups, counts = np.unique(keys, return_counts=True)
    n_zeros = n - np.bincount(cells.col, minlength=X.shape[1])
    pairs = np.bincount(groups.real.astype(int), counts * (counts - 1), X.shape[1])
    return (pairs + n_zeros * (n_zeros - 1)) / max(n * (n - 1), 1)


def spread_rows(n_rows: int, most: int) -> slice:
    """Return at most `most` evenly spaced rows."""
    return slice(0, n_rows, -(-n_rows // max(most, 1)))
