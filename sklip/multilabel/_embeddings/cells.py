"""Labels as one sparse matrix of cells: 0 for off, 1 for on, and `UNKNOWN`."""

from typing import Any

import numpy as np
from scipy import sparse

from sklip._base.arrays import Matrix, label_matrix
from sklip.multilabel._search.metrics import narrow_indices

UNKNOWN = 2


def label_cells(y: Matrix, unknown: Any, n_classes: int | None = None) -> Any:
    """Return the cells of checked labels or classes, given the mask from `read_y`."""
    cells = label_matrix(y, n_classes)
    if unknown is not None:
        cells = cells + UNKNOWN * label_matrix(unknown)
    return narrow_indices(cells)


def label_counts(cells: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Return the number of rows that have each label, and of those that know it."""
    n_on, n_unknown = (
        np.bincount(cells.indices[cells.data == value], minlength=cells.shape[1])
        for value in (1, UNKNOWN)
    )
    return n_on, cells.shape[0] - n_unknown
