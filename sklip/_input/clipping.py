"""Clipping the outliers that would ruin a pipeline's scaler.

One cell of 999999 sets its column's deviation or range by itself. Every other value is
then scaled to nearly the same number, and no later step can tell them apart again.
"""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, StandardScaler

from sklip._base.arrays import entries, row_blocks, to_dense
from sklip._input import frames
from sklip._input.outliers import OutlierDetector, usual_ranges
from sklip._input.tables import numeric_cells

#: The steps that scale by moments or by extremes.
FRAGILE_SCALERS = MaxAbsScaler, MinMaxScaler, StandardScaler

# A detector is dense, so each chunk of a wider table is judged by itself.
_MOST_FOLLOWED_COLUMNS = 10_000


def clip_outliers(
    X: Any, detector: OutlierDetector | None, is_stream: bool
) -> tuple[Any, OutlierDetector | None]:
    """Return `X` with its outliers clipped, and the detector for the next chunk.

    `X` is whatever a pipeline takes, and keeps its type.
    """
    if (values := numeric_cells(X)) is None:
        return X, detector
    n_rows, width = values.shape
    if is_stream and width <= _MOST_FOLLOWED_COLUMNS:
        if detector is None or len(detector.ends) != width:
            detector = OutlierDetector.start(width)
        for block in row_blocks(n_rows, width):
            detector, _ = detector.after(to_dense(values[block]))
        low, high = detector.ranges
    else:
        low, high = usual_ranges(values)
    cells, at = entries(values)
    clipped = np.clip(cells, low[at], high[at])
    # Infinity is left for the steps to refuse.
    if not (is_outlier := (clipped != cells) & np.isfinite(cells)).any():
        return X, detector
    if not isinstance(values, np.ndarray):
        cells[is_outlier] = clipped[is_outlier]
        return type(X)(values.astype(X.dtype)), detector
    return _with_cells(X, clipped, is_outlier), detector


def _with_cells(X: Any, values: np.ndarray, mask: np.ndarray) -> Any:
    """Return a copy of a dense table that has `values` where `mask` is set."""
    if (frame := frames.as_frame(X)) is None:
        X = np.array(X, None if np.asarray(X).dtype.kind in "iuf" else object)
        is_number = [not isinstance(cell, str) for cell in X[mask]]
        X[mask] = np.where(is_number, values[mask].astype(object), X[mask])
        return X
    frame = nw.from_native(frame, eager_only=True)
    for j in np.flatnonzero(mask.any(axis=0)).tolist():
        column, rows = frame[:, j], np.flatnonzero(mask[:, j])
        if column.dtype.is_numeric() or column.dtype == nw.Object:
            new = values[rows, j].astype(int if column.dtype.is_integer() else float)
            cells: Any = new.tolist()
            if column.dtype != nw.Object:  # pandas 2 would widen the column's dtype.
                backend = frame.implementation
                cells = nw.new_series("", cells, column.dtype, backend=backend)
            frame = frame.with_columns(column.scatter(rows.tolist(), cells))
    return frame.to_native()
