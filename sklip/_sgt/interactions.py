"""Pairs of features that matter only together, as in a product or an XOR.

No first split on either passes its test. So the pairs are sought in the residuals, as
by Lou et al. (2013), and some trees of a new fit are given that first split.
"""

import numpy as np

from sklip._sgt.booster import Evaluation
from sklip._sgt.forest.binning import Bins
from sklip._sgt.forest.forest import Forest
from sklip._sgt.forest.layer import set_test
from sklip._sgt.forest.records import CHANGE

_MOST_PRODUCTS, _MOST_PAIRS = 2e9, 5
# A pair must stand out by so many standard errors, and explain this share of the error.
_SURE, _SHARE = 5.0, 0.02

#: An output, two features, and the bin of the first after which it is split.
Pair = tuple[int, int, int, int]


def missed_pairs(bins: Bins, block: Evaluation) -> list[Pair]:
    """Return the pairs whose quadrants tell the most of the gradients in `block`."""
    n_rows, n_listed = block.X.shape[0], len(bins.features)
    is_costly = block.g.size * n_listed**2 > _MOST_PRODUCTS
    if n_listed < 2 or is_costly or not isinstance(block.X, np.ndarray):
        return []
    codes = bins.codes(block.X).reshape(block.X.shape)[:, bins.features]
    cuts = np.minimum(np.median(codes, axis=0).astype(int), bins.n_bins - 2)
    sides = (above := codes > cuts) - above.mean(axis=0)
    found = []
    for k, g in enumerate(block.g * block.weight):
        terms = sides * (g[:, None] / (np.abs(g).max() or 1))
        squared_z = (terms.T @ sides) ** 2 / (np.square(terms).T @ sides**2 + 1e-300)
        is_missed = np.triu(squared_z > max(_SURE**2, _SHARE * n_rows), 1)
        for i, j in zip(*is_missed.nonzero(), strict=True):
            pair = k, bins.features[i], bins.features[j], cuts[i]
            found.append((-squared_z[i, j], pair))
    return [pair for _, pair in sorted(found)[:_MOST_PAIRS]]


def split_for_pairs(forest: Forest, pairs: list[Pair]) -> None:
    """Split up to half of the bare roots for the `pairs` that their trees may use."""
    uses = np.unpackbits(forest.subsets, axis=1)
    n_outputs, roots = forest.group_size, {}
    for member in range(0, len(uses), 2):
        if own := [pair for pair in pairs if uses[member, list(pair[1:3])].all()]:
            k, feature, _, cut = own[member // 2 % len(own)]
            roots[member * n_outputs + k] = forest.bins.position[feature], cut
    tests = np.zeros(len(roots), CHANGE)
    for test, (root, (j, cut)) in zip(tests, roots.items(), strict=True):
        test["node"] = root
        set_test(test, forest.bins, j, np.arange(cut + 1))
    waits = np.full(len(tests), forest.params.grace_period)
    forest.split_roots(tests, np.zeros((len(tests), 2)), waits)
