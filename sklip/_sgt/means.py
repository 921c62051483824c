"""Running means in the leaves, for the losses whose best prediction is a mean.

A short run of a skewed target mostly lacks its tail, so a test of the run passes far
more often for a step down than for one up. These steps need no test, and their share of
the residual does not depend on it, so they are unbiased.
"""

import numpy as np

from sklip._base.jit import jit
from sklip._sgt.forest.records import WEIGHT

_LARGEST_SHARE = 0.9  # All of it would take a leaf of zeros to the logarithm of zero.


@jit
def move_to_means(
    nodes: np.ndarray,
    stats: np.ndarray,
    leaves: np.ndarray,
    y: np.ndarray,
    predicted: np.ndarray,
    weight: np.ndarray,
    rate: float,
    has_log_link: bool,
) -> None:
    """Move each leaf by its residual in a block, times the block's share of its rows.

    Trees go in turn and update `predicted`, so that together they cannot overshoot.
    """
    sums = np.zeros((len(nodes), 3))  # of the residuals, their unit, and the weights
    steps = np.zeros(len(nodes))
    for tree in range(len(leaves)):
        at, own, w = leaves[tree], predicted[tree % len(y)], weight[tree % len(weight)]
        target = y[tree % len(y)]
        for i in range(len(at)):
            sums[at[i], 0] += w[i] * (target[i] - own[i])
            sums[at[i], 1] += w[i] * own[i] if has_log_link else w[i]
            sums[at[i], 2] += w[i]
        for i in range(len(at)):
            leaf = at[i]
            if sums[leaf, 1] > 0:
                known = stats[leaf]["past_weight"] + stats[leaf]["sums"][WEIGHT]
                share = min(rate * sums[leaf, 2] / (known + 1e-300), _LARGEST_SHARE)
                steps[leaf] = step = share * sums[leaf, 0] / sums[leaf, 1]
                nodes[leaf]["value"] += np.log1p(step) if has_log_link else step
                sums[leaf, 1] = 0.0
            own[i] += steps[leaf] * own[i] if has_log_link else steps[leaf]
