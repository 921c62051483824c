"""Finding where rows visibly break what every bound assumes.

Each test looks for a coincidence that independent rows of raw measurements would not
show. Passing them proves nothing: feature selection, for one, leaves no mark.
"""

import math
from typing import Any

import numpy as np

from sklip._base.arrays import Matrix, entries, to_csr, to_dense
from sklip._input.groups import check_groups, find_copies
from sklip._input.row_hashes import spread_rows
from sklip._input.tables import numeric_cells

STABILITY_BOUNDS = ("stability", "bousquet_elisseeff")

_FEWEST_ROWS = 20
_MOST_COLUMNS, _SAMPLE_ROWS = 32, 1000
# Collected tables often hold a few records twice, which moves a bound but little.
_REPEATED_SHARE = 0.2
_TOLERANCE = 1e-6  # for what a transformer computed in single precision


def read_groups(groups: Any, n_rows: int, bound: str) -> np.ndarray | None:
    """Return a code for each row's group, if `bound` can hold for groups."""
    if groups is not None and bound in STABILITY_BOUNDS:
        raise ValueError(
            f"bound={bound!r} does not hold for groups: it rests on how little one row "
            "can move the SVM, and a group is many rows. Use bound='origin'."
        )
    return check_groups(groups, n_rows)


def broken_premise(
    X: Any, y: np.ndarray, *, has_groups: bool, is_kernel: bool, features: Any = None
) -> tuple[str | None, np.ndarray | None]:
    """Return why no bound holds, with the cure, and a code that copies of a row share.

    Either is None if nothing shows. If `X` is no table of numbers, copies are sought
    among its `features`.
    """
    numbers = numeric_rows(X)
    rows = numeric_rows(features) if numbers is None else numbers
    if rows is None or rows.shape[0] < _FEWEST_ROWS:
        return None, None
    causes = []
    classes = np.unique(y, return_inverse=True)[1]
    copies = None if has_groups else find_copies(rows, classes, strict=True)
    n_copies = 0 if copies is None else len(y) - len(np.unique(copies))
    if n_copies <= _REPEATED_SHARE * len(y):
        copies = None
    else:
        causes.append(
            f"{n_copies:,} of the {len(y):,} rows are copies of other "
            "rows, more than chance explains, and the bounds need independent draws. "
            "Pass groups, with one group for a row and its copies, or pass the rows as "
            "they were collected."
        )
    if numbers is not None and not is_kernel and (step := fitted_step(rows)):
        causes.append(
            f"The columns of X look {step} on these very rows, and a step that was "
            "fitted on the certified rows voids the bounds. Fit that step on other "
            "rows, or pass the raw rows to PACBayesSVC with the step as transformer; "
            "it needs no scaler."
        )
    return " ".join(causes) or None, copies


def numeric_rows(X: Any) -> Matrix | None:
    """Return the cells of `X`, or None if rows may differ in more than numbers."""
    # Documents are not read: an array of them would pad each to the longest.
    if X is None or (isinstance(X, list | tuple) and X and isinstance(X[0], str)):
        return None
    cells = numeric_cells(X, others=np.inf)
    if cells is None or np.isinf(entries(cells)[0][:1]).any():
        return None
    return cells if isinstance(cells, np.ndarray) else to_csr(cells)


def fitted_step(X: Matrix) -> str | None:
    """Name what was done to most computed columns with these rows' own statistics."""
    Z = computed_columns(X)
    if len(Z) < _FEWEST_ROWS or not Z.size:
        return None
    n, tol = len(Z), _TOLERANCE
    with np.errstate(all="ignore"):
        mean, deviation = Z.mean(axis=0), Z.std(axis=0)
        # A designed grid is centred and has orthogonal columns too, but is symmetric.
        is_skewed = np.abs((((Z - mean) / deviation) ** 3).mean(axis=0)) > tol
        # Even where the true mean is 0, that of the rows is seldom this near it.
        near = (5e-4 if Z.shape[1] == 1 else 3e-3) * deviation / math.sqrt(n)
        is_centred = is_skewed & (np.abs(mean) < near)
        is_unit = np.abs(deviation - [[1], [math.sqrt(1 - 1 / n)]]).min(axis=0) < tol
        low, median, high = np.percentile(Z, [25, 50, 75], axis=0)
        is_robust = (np.abs(median) < tol) & (np.abs(high - low - 1) < tol)
        # One column is proof enough, unless it has few values, whose shares can recur.
        n_values = [len(np.unique(column)) for column in Z.T[is_centred & is_unit]]
        if max(n_values, default=0) >= 10 or is_unit.mean() > 0.5:
            return "standardised"
        if _are_orthogonal(Z[:, is_skewed]):
            return "decorrelated"
        if is_centred.mean() > 0.5:
            return "centred"
        if (is_skewed & is_robust).mean() > 0.5:
            return "scaled by their quartiles"
        return "scaled to their range" if _have_unit_range(Z) else None


def computed_columns(X: Matrix) -> np.ndarray:
    """Return some of the columns whose values are not short decimals, densely.

    Counts, codes and readings hit a round mean or maximum by chance, or by design.
    """
    sample = X[spread_rows(X.shape[0], _SAMPLE_ROWS)]
    values = entries(sample)[0]
    with np.errstate(all="ignore"):
        scaled = values * 1000
        is_long = np.abs(scaled - np.rint(scaled)) > 2e-7 * np.abs(scaled)
    if isinstance(sample, np.ndarray):
        columns = np.flatnonzero(is_long.any(axis=0))
    else:
        columns = np.unique(sample.indices[is_long])
    if len(columns):
        columns = columns[spread_rows(len(columns), _MOST_COLUMNS)]
    Z = to_dense(X[:, columns])
    return Z[:, np.isfinite(Z).all(axis=0) & (Z.min(axis=0) < Z.max(axis=0))]


def _are_orthogonal(Z: np.ndarray) -> bool:
    """Tell whether most columns that share rows are orthogonal, centred or not."""
    pairs = np.triu(np.abs(Z).T @ np.abs(Z) > 0, k=1)
    for columns in Z, Z - Z.mean(axis=0):
        products = np.abs(columns.T @ columns)
        sizes = np.abs(columns).T @ np.abs(columns)
        if pairs.any() and (products < _TOLERANCE * sizes)[pairs].mean() > 0.5:
            return True
    return False


def _have_unit_range(Z: np.ndarray) -> bool:
    """Tell whether most columns reach 1 in size, and do so in a single row."""
    is_top, is_bottom = (np.abs(Z - end) < _TOLERANCE / 4 for end in (1, -1))
    is_once = (is_top.sum(axis=0) == 1) | (is_bottom.sum(axis=0) == 1)
    if (is_once & (np.abs(Z).max(axis=0) < 1 + _TOLERANCE)).mean() <= 0.5:
        return False
    # Levels over a fixed maximum, such as pixels over 255, are all multiples of a step.
    levels = np.unique(np.abs(Z[spread_rows(len(Z), _SAMPLE_ROWS)]))
    gaps = np.diff(levels)
    if not (gaps > _TOLERANCE).any():
        return False
    steps = levels * round(1 / gaps[gaps > _TOLERANCE].min())
    return bool(np.abs(steps - np.rint(steps)).max() > 0.01)
