"""Finding the training rows that hold an outlying cell or target.

One value of 999999 among ordinary ones swamps batch norm's variances, Adam's moments
and the targets' scale for thousands of steps. Its row is left out of training, so the
module stays as it is, and so do its bounds.
"""

from typing import Any

import numpy as np
from scipy import sparse

from sklip._base.arrays import row_blocks
from sklip._input.outliers import OutlierDetector, usual_ranges
from sklip.nets._core.datasets import DatasetRows


def largest_cells(X: Any) -> np.ndarray:
    """Return the magnitude of each row's largest cell.

    A dense layer mixes its columns, so what is usual in any of them harms none.
    """
    if isinstance(X, DatasetRows):
        return X.summaries()[:, 0]
    if sparse.issparse(X):
        sizes, filled = np.zeros(X.shape[0]), np.flatnonzero(np.diff(X.indptr))
        sizes[filled] = np.maximum.reduceat(np.abs(X.data), X.indptr[filled])
        return sizes
    return np.hstack([np.abs(X[rows]).max(axis=1) for rows in row_blocks(*X.shape)])


def find_outliers(
    seen: OutlierDetector | None, sizes: np.ndarray | None, targets: np.ndarray | None
) -> tuple[OutlierDetector, np.ndarray, bool]:
    """Judge rows by their `largest_cells` and their `targets`; one may be None.

    Returns the detector that has seen them, a mask of the outliers, and whether one
    of the first few rows, which came too early to be judged, has proved one.
    """
    columns = [] if targets is None else [targets]
    if sizes is not None:
        # Signs in turn put the centre at 0, from which a magnitude is measured.
        first = seen.n_rows if seen else 0
        columns.insert(0, sizes * (-1) ** (first + np.arange(len(sizes))))
    values = np.column_stack(columns).astype(np.float64)
    seen = seen or OutlierDetector.start(values.shape[1])
    places = np.arange(seen.n_ends.max())  # A target with unknown cells has fewer ends.
    earlier = np.where(places < seen.n_ends[:, None], seen.ends[:, places], np.nan).T
    # Not the detector's own ranges, which would have forgotten the start of a long fit.
    low, high = usual_ranges(np.vstack([earlier, values]))
    is_outlier = ((values < low) | (values > high)).any(axis=1)
    learned, is_young = seen.clip(earlier), len(earlier) == seen.n_rows
    learned_one = is_young and bool(((learned < low) | (learned > high)).any())
    return seen.after(values)[0], is_outlier, learned_one
