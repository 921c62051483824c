"""Kernels for trees that serve as a layer: one output a tree, and steps on leaves."""

import numpy as np

from sklip._common.jit import jit


@jit
def leaf_steps(
    n_nodes: int, leaves: np.ndarray, g: np.ndarray, rate: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the leaves reached, and -`rate` G / sqrt(n + 1) for n rows of gradient G.

    G / sqrt(n) has the same noise in a small leaf as in a large one, so that all leaves
    learn at one rate, as they would under an adaptive optimiser.
    """
    sums = np.zeros((n_nodes, 2))
    for tree in range(len(leaves)):
        at, own = leaves[tree], g[tree]
        for i in range(len(at)):
            sums[at[i], 0] += 1.0
            sums[at[i], 1] += own[i]
    reached = np.flatnonzero(sums[:, 0])
    return reached, -(rate * sums[reached, 1] / np.sqrt(sums[reached, 0] + 1.0))


@jit
def centred_ranks(
    codes: np.ndarray,
    columns: np.ndarray,
    n_bins: np.ndarray,
    middle: np.ndarray,
    ranks: np.ndarray,
) -> None:
    """Write (bin - `middle`) / `n_bins` for `columns`, unless the value is missing."""
    for i in range(len(codes)):
        for k in range(len(columns)):
            code = codes[i, columns[k]]
            if code < n_bins[k]:
                ranks[i, columns[k]] = (code - middle[k]) / n_bins[k]
