"""Kernels for trees that serve as a layer: one output a tree, and steps on leaves."""

import numpy as np

from sklip._common.jit import jit


@jit
def step_leaves(
    nodes: np.ndarray, leaves: np.ndarray, g: np.ndarray, rate: float
) -> None:
    """Move each leaf by -`rate` G / sqrt(n + 1), for its n rows with gradient sum G.

    G / sqrt(n) has the same noise in a small leaf as in a large one, so that all leaves
    learn at one rate, as they would under an adaptive optimiser.
    """
    sums = np.zeros((len(nodes), 2))
    for tree in range(len(leaves)):
        at, own = leaves[tree], g[tree]
        for i in range(len(at)):
            sums[at[i], 0] += 1.0
            sums[at[i], 1] += own[i]
    for k in range(len(nodes)):
        if sums[k, 0]:
            nodes[k]["value"] -= rate * sums[k, 1] / np.sqrt(sums[k, 0] + 1.0)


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
