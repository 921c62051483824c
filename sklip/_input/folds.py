"""The splitter behind every internal fold and hold-out.

`y` stratifies the split if it is a vector of class codes or values. `groups` has a code
for each row, and the rows of one code stay together.
"""

from typing import Any

import numpy as np


def assign_folds(
    n_rows: int,
    n_folds: int,
    rng: np.random.Generator,
    y: Any = None,
    groups: np.ndarray | None = None,
) -> np.ndarray:
    """Return each row's fold. With too few rows or groups, the last folds are empty."""
    return _ranks(n_rows, rng, y, groups) % n_folds


def split_folds(folds: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the training and held-out rows of each fold that is not empty."""
    masks = (folds == fold for fold in np.unique(folds))
    return [(np.flatnonzero(~held), np.flatnonzero(held)) for held in masks]


def hold_out(
    n_rows: int,
    fraction: float,
    rng: np.random.Generator,
    y: Any = None,
    groups: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return training rows, and a held-out `fraction` of the rows or groups."""
    ranks = _ranks(n_rows, rng, y, groups)
    if (n := int(ranks.max(initial=0)) + 1) < 2:
        unit = "rows; got 1 sample" if groups is None else "groups; got 1"
        raise ValueError(f"Holding rows out needs at least 2 {unit}.")
    n_held = min(max(round(fraction * n), 1), n - 1)
    # Evenly spaced ranks give each class its share.
    held = np.isin(ranks, ((np.arange(n_held) + 0.5) * n / n_held).astype(int))
    if y is not None and y.dtype.kind != "f":
        learnable = held & ~is_sole_example(y)
        held = learnable if learnable.any() else held
    return np.flatnonzero(~held), np.flatnonzero(held)


def is_sole_example(codes: Any) -> np.ndarray:
    """Mark each row that is the only one of its class, or the only one with a label.

    A model that never saw such a row must get it wrong, so its loss would only favour
    the flattest model.
    """
    if codes.ndim == 1:
        return np.bincount(codes)[codes] == 1
    return codes[:, codes.sum(axis=0) == 1].sum(axis=1) > 0


def _ranks(
    n_rows: int, rng: np.random.Generator, y: Any, groups: np.ndarray | None
) -> np.ndarray:
    """Number the rows, or their groups, in a random order that is sorted by `y`."""
    if groups is None:
        first = unit = np.arange(n_rows)
    else:
        _, first, unit = np.unique(groups, return_index=True, return_inverse=True)
    order = rng.permutation(len(first))
    if groups is not None:  # Dealing the largest first gives folds of like sizes.
        order = order[np.argsort(-np.bincount(unit)[order], kind="stable")]
    if y is not None and y.ndim == 1:
        order = order[np.argsort(y[first[order]], kind="stable")]
    return order.argsort()[unit]
