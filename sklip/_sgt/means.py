"""Running means in the leaves, for the losses whose best prediction is a mean.

A short run of a skewed target mostly lacks its tail, so a test of the run passes far
more often for a step down than for one up. These steps need no test, and their share of
the residual does not depend on it, so they are unbiased.
"""

import numpy as np

from sklip._base.jit import jit
from sklip._sgt.forest.records import WEIGHT
from sklip._sgt.losses import tweedie_weight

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
    power: float,
) -> None:
    """Move each leaf by its residual in a block, times the block's share of its rows.

    Trees go in turn and update `predicted`, so that together they cannot overshoot.
    `power` is Tweedie's under a log link, and else 0.
    """
    sums = np.zeros((len(nodes), 3))  # of the residuals, their unit, and the weights
    steps, has_log_link = np.zeros(len(nodes)), power > 0
    for tree in range(len(leaves)):
        at, own, w = leaves[tree], predicted[tree % len(y)], weight[tree % len(weight)]
        target, unit = y[tree % len(y)], own.mean() + 1e-300 if power > 1 else 1.0
        for i in range(len(at)):
            v = w[i] * tweedie_weight(own[i] / unit, power) if has_log_link else w[i]
            sums[at[i], 0] += v * (target[i] - own[i])
            sums[at[i], 1] += v * own[i] if has_log_link else v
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
