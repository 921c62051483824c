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
from sklip._input.tables import numeric_cells

#: The steps that scale by moments or by extremes.
FRAGILE_SCALERS = MaxAbsScaler, MinMaxScaler, StandardScaler

# Far beyond the steps by which a real heavy tail thins out.
_GAP = 100
# A column is judged by no fewer values that differ from its median. A short chunk is
# judged together with the rows before it.
_FEWEST_VALUES, _RECENT_ROWS = 16, 64


def find_wild_rows(X: Any, recent: Any) -> tuple[np.ndarray, Any]:
    """Return the rows of `X` with a wild cell, and `recent` for the next chunk."""
    if (values := numeric_cells(X)) is None:
        return np.empty(0, np.intp), recent
    if (frame := frames.as_frame(X)) is not None:
        is_coded = list(map(frames.is_categorical, frames.split_columns(frame)))
        values[:, is_coded] = np.nan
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
    if not isinstance(values, np.ndarray):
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
