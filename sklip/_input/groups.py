"""Which rows must not be held out from each other: copies, and a user's groups."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from sklip._base.arrays import Matrix
from sklip._input import frames
from sklip._input.row_hashes import column_agreement, row_ids

# A row is a frequent value, as an empty text is, if it makes up more than this share.
_FREQUENT_SHARE, _FEWEST_FREQUENT = 0.1, 10


def check_groups(groups: Any, n_rows: int) -> np.ndarray | None:
    """Return a code for each row's group, in order of appearance; None stays None."""
    if groups is None:
        return None
    is_listed = isinstance(groups, list | tuple)
    values = np.asarray(frames.for_numpy(groups), object if is_listed else None)
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.shape != (n_rows,):
        raise ValueError(f"groups has shape {values.shape}, but X has {n_rows} rows.")
    if frames.missing_mask(values).any():
        raise ValueError("groups holds a missing value. Give each row a group.")
    codes: dict[Any, int] = {}
    return np.array([codes.setdefault(v, len(codes)) for v in values.tolist()], np.intp)


def find_copies(X: Matrix, y: Any, *, strict: bool = False) -> np.ndarray | None:
    """Return the position of each row's first copy, or None if there are no copies.

    Copies are equal in `X` and in the numeric `y`. Rows that merely coincide, as in a
    table of a few flags, are not copies: new rows will coincide with them too. `strict`
    asks for proof, where a false alarm would be costly.
    """
    return match_copies(row_ids(X), y, lambda rows: column_agreement(X[rows]), strict)


def match_copies(
    ids: np.ndarray,
    y: Any,
    agreement: Callable[[Any], np.ndarray],
    strict: bool = False,
) -> np.ndarray | None:
    """As `find_copies`, from hashes and the `column_agreement` of chosen rows."""
    _, first, codes, counts = np.unique(ids, True, True, True)
    if (n_rows := len(codes)) == (n_distinct := len(first)):
        return None
    targets = row_ids(y if sparse.issparse(y) else np.reshape(y, (n_rows, -1)))
    differs = targets != targets[first][codes]
    most = max(_FREQUENT_SHARE * n_rows, _FEWEST_FREQUENT)
    is_copied = (counts > 1) & (counts <= most)
    is_copied[codes[differs]] = False
    if not (has_copy := is_copied[codes]).any():
        return None
    copies = np.where(has_copy, first[codes], np.arange(n_rows))
    # The share of rows that would have an equal if the columns were independent. It is
    # too low for columns that go together, such as one-hot codes, so it is no proof.
    by_chance = -np.expm1(-n_rows * agreement(slice(None)).prod())
    if not strict and has_copy.mean() > 2 * by_chance:
        return copies
    # Rows that merely coincide are free to differ in their targets, and copies are not.
    if differs.sum() > 0.02 * (n_rows - n_distinct) or is_copied.sum() < 5:
        return None
    # Independent draws do not come in even multiples, though a designed grid may.
    if strict and n_distinct >= 20 and np.gcd.reduce(counts) > 1:
        return copies
    # A column that tells all distinct rows apart may have no more values than these.
    chance = np.maximum(agreement(first), 1 / n_distinct**2).prod()
    return copies if chance * n_distinct**2 / 2 < 1e-3 else None


def fold_groups(X: Matrix, y: Any, groups: np.ndarray | None) -> np.ndarray | None:
    """Return the splitter's `groups`: the checked `groups`, joined by their copies."""
    copies = find_copies(X, y)
    return copies if groups is None else _join_groups(groups, copies)


def merge_copies(
    X: Matrix, y: Any, weights: np.ndarray, groups: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return weights that one of a row's copies has for all, and the splitter's groups.

    The loss stays the same. But no copy can be held out from another, or count as more
    evidence for a split, a longer run or a lighter penalty.
    """
    rows = np.flatnonzero(weights.reshape(len(weights), -1).any(axis=1))
    table = (X, y) if len(rows) == len(weights) else (X[rows], y[rows])
    if (copies := find_copies(*table)) is None:
        return weights, groups
    if groups is not None:
        groups = groups.copy()
        groups[rows] = _join_groups(groups[rows], copies)
    merged = np.zeros(weights.shape)
    np.add.at(merged, rows[copies], weights[rows])
    # The mean weight stays, since the rows of a later chunk are measured against it.
    return merged * (len(np.unique(copies)) / len(copies)), groups


def _join_groups(groups: np.ndarray, copies: np.ndarray | None) -> np.ndarray:
    if copies is None:
        return groups
    size = int(groups.max()) + 1
    links = sparse.coo_array(
        (np.ones(len(groups)), (groups, groups[copies])), (size,) * 2
    )
    joined = connected_components(links, directed=False)[1][groups]
    # A few rows that coincide can chain most groups into one, and leave no split.
    return joined if 2 * np.bincount(joined).max() <= len(joined) else groups
