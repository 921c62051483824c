"""Held-out embeddings of the training rows, for methods that get none from one fit."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import orthogonal_procrustes

N_FOLDS = 5

#: Fits on the first rows that it is given, and returns the embedding of the second.
FoldEmbedder = Callable[[np.ndarray, np.ndarray], np.ndarray]


def embed_by_folds(
    embed: FoldEmbedder, n_rows: int, rng: np.random.Generator
) -> np.ndarray:
    """Return each row as embedded by a fit on the other folds."""
    if n_rows < 2:
        raise ValueError(f"cross_fit needs 2 rows or more; got {n_rows} sample.")
    folds = rng.permutation(n_rows) % N_FOLDS
    parts = [
        embed(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold))
        for fold in np.unique(folds)
    ]
    return np.vstack(parts)[folds.argsort(kind="stable").argsort()]


def align(points: np.ndarray, source: np.ndarray, goal: np.ndarray) -> np.ndarray:
    """Move `points` by the rotation and shift that take `source` closest to `goal`.

    The pair loss fixes only distances, so each fit has axes of its own.
    """
    start, end = np.median(source, axis=0), np.median(goal, axis=0)
    source, goal = source - start, goal - end
    # A row with a wild cell lies far out, and must not decide the rotation.
    lengths = np.linalg.norm(source, axis=1, ord=np.inf)
    near = lengths <= 10 * np.quantile(lengths, 0.9, method="lower")
    source, goal = source[near], goal[near]
    rotation = orthogonal_procrustes(source - source.mean(axis=0), goal)[0]
    moved = (points - start - source.mean(axis=0)) @ rotation
    return moved + goal.mean(axis=0) + end
