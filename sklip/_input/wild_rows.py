"""Finding the rows that would ruin a pipeline's scaler.

One cell of 999999 sets its column's deviation or range by itself. Every other value is
then scaled to nearly the same number, and no later step can tell them apart again.
"""

import warnings
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, StandardScaler

from sklip._base.arrays import Matrix, entries, stack_rows
from sklip._input import frames
from sklip._input.spread import describe_columns

#: The steps that scale by moments or by extremes.
FRAGILE_SCALERS = MaxAbsScaler, MinMaxScaler, StandardScaler

# Far beyond the steps by which a real heavy tail thins out.
_GAP = 100
# A column is judged by no fewer values that differ from its median. A short chunk is
# judged together with the rows before it.
_FEWEST_VALUES, _RECENT_ROWS = 16, 64


def find_wild_rows(X: Any, recent: Any) -> tuple[np.ndarray, Any]:
    """Return the rows of `X` with a wild cell, and `recent` for the next chunk."""
    if (values := _numbers(X)) is None:
        return np.empty(0, np.intp), recent
    pool, n_rows = values, values.shape[0]
    is_alike = type(recent) is type(values) and recent.shape[1] == values.shape[1]
    if is_alike and n_rows < _RECENT_ROWS:
        pool = stack_rows([recent, values])
    columns = describe_columns(_without_gaps(pool))
    reach = _GAP * np.maximum(-columns.below, columns.above)
    reach[columns.count < _FEWEST_VALUES] = np.inf
    cells, at = entries(values)
    # Infinity is left for the steps to refuse.
    is_wild = (np.abs(cells - columns.median[at]) > reach[at]) & np.isfinite(cells)
    if sparse.issparse(values):
        rows, where = (index[is_wild] for index in values.tocoo().coords)
    else:
        rows, where = is_wild.nonzero()
    if len(rows):
        names = frames.column_names(X) or range(values.shape[1])
        warnings.warn(
            f"Column {names[where[0]]!r} of X holds {cells[is_wild][0]:.6g}, far "
            "beyond its other values, which would ruin the pipeline's scaler. The "
            f"{len(set(rows))} row(s) with such a value are left out. If they are "
            "real, use RobustScaler, or a logarithm of the column.",
            UserWarning,
            stacklevel=4,
        )
    # The wild rows are remembered too: a value that keeps coming is a new level.
    return np.unique(rows), pool[-_RECENT_ROWS:].copy()


def _numbers(X: Any) -> Any:
    """Return a table as floats, with NaN in its other columns, or None for no table."""
    if sparse.issparse(X):
        return sparse.csr_array(X, dtype=np.float64)
    if (frame := frames.as_frame(X)) is None:
        is_rows = isinstance(X, list | tuple) and isinstance(X[0], list | tuple)
        if not (is_rows or isinstance(X, np.ndarray)):
            return None
        frame = np.array(X, dtype=object) if is_rows else np.asarray(X)
    if len(frame.shape) != 2 or not all(frame.shape):
        return None
    if (numbers := frames.as_numbers(frame)) is not None:
        return numbers.astype(np.float64, copy=False)
    table = np.full(frame.shape, np.nan)
    for j, column in enumerate(frames.split_columns(frame)):
        values = frames.column_values(column)
        if values.dtype.kind in "iufO" and not frames.is_categorical(column):
            is_known = ~frames.missing_mask(values)
            try:
                table[is_known, j] = values[is_known]
            except (TypeError, ValueError):
                table[:, j] = np.nan
    return table


def _without_gaps(X: Matrix) -> Matrix:
    """Return `X` with a value that counts as no deviation for each that is missing."""
    values = entries(X)[0]
    if (is_known := np.isfinite(values)).all():
        return X
    if not isinstance(X, np.ndarray):
        return sparse.csr_array(
            (np.where(is_known, values, 0), X.indices, X.indptr), X.shape
        )
    in_order = np.sort(np.where(is_known, X, np.inf), axis=0)
    median = in_order[is_known.sum(axis=0) // 2, np.arange(X.shape[1])]
    return np.where(is_known, X, np.where(np.isfinite(median), median, 0))
