"""Splitting every leaf of a tree on a rare flag that has a large effect.

Its rows scatter over the leaves, and none of those would get enough of them for a test.
So their histograms are pooled. A flag is a category, or the rarer of two numbers.
"""

import numpy as np

from sklip._sgt.forest import records
from sklip._sgt.forest.forest import Forest
from sklip._sgt.forest.records import CHANGE, CHILD, GG, HH, SUBSET, WEIGHT, G, H

#: A large error has a square of so many times the usual one.
LARGE = 20.0
# Up to four of a flag's rows may have been clipped as outliers, and show no error.
_FEWEST_LEAVES, _EXPLAINED = 3, 0.45


def split_on_flag(
    forest: Forest, leaf: int, row: np.ndarray, noise: float, has_log_link: bool
) -> None:
    """Split on a flag of a ranked `row` in `leaf`, if all its rows share a large error.

    `forest` has one tree for each output, and `noise` is as in `Forest.update`.
    """
    bins, stats, own = forest.bins, forest.stats, forest.first_cells[0]
    if stats["slot"][leaf] < 0 or not stats["count"][leaf]:
        return
    codes = bins.locate(bins.features, row[bins.features])
    is_flag = (bins.is_categorical | (bins.n_bins == 2)) & (codes < bins.n_bins)
    flags = np.flatnonzero(is_flag & (codes != bins.skipped) & (own >= 0))
    unit = stats["sums"][leaf, WEIGHT] / stats["count"][leaf]
    here = forest.pool.array[stats["slot"][leaf], own[flags] + codes[flags]]
    for j in flags[_share_an_error(here, unit, noise)]:
        leaves = records.find_leaves(forest.nodes[: forest.n_nodes])
        leaves = leaves[stats["tree"][leaves] == stats["tree"][leaf]]
        slots, recent = stats["slot"][leaves], stats["sums"][leaves, WEIGHT]
        cells = forest.pool.array[slots, own[j] + codes[j]]
        cells[(slots < 0) | (recent == 0)] = 0
        known = recent + stats["past_weight"][leaves]
        # A leaf that an earlier split has left with flagged rows alone needs no other.
        is_mixed = (2 * cells[:, WEIGHT] <= recent) & (known > 5 * unit)
        pooled = cells[is_mixed].sum(axis=0)
        n_leaves = _share_an_error(cells[is_mixed], unit, noise).sum()
        if n_leaves < _FEWEST_LEAVES or not _share_an_error(pooled, unit, noise):
            continue
        leaves = forest.may_split(leaves[is_mixed])
        tests, side = np.zeros(len(leaves), CHANGE), 1
        tests["node"], tests["feature"] = leaves, bins.features[j]
        tests["gain"] = pooled[G] ** 2 / (2 * pooled[H] * recent.sum() / unit)
        tests["gain"] /= len(leaves)
        if bins.is_categorical[j]:
            tests["kind"] = SUBSET
            tests["members"][:, codes[j] >> 3] = 1 << (codes[j] & 7)
        else:
            side, tests["threshold"] = int(codes[j]), bins.upper[bins.start[j]]
            tests["missing"] = 1 - side
        children, step = np.zeros((len(leaves), 2), CHILD), -pooled[G] / pooled[H]
        if has_log_link:  # There the step is 2 (y - p) / (y + p), and this is log y/p.
            step = 2 * np.arctanh(np.clip(step / 2, -0.999999, 0.999999))
        share = pooled[WEIGHT] / known.sum()
        known = stats["sums"][leaves, WEIGHT] + stats["past_weight"][leaves]
        children["weight"] = known[:, None] * np.roll([share, 1 - share], side)
        children["gg"], children["step"][:, side] = noise * children["weight"], step
        tests["n_children"] = 2
        forest.apply(tests, children)
        return


def _share_an_error(cells: np.ndarray, unit: float, noise: float) -> np.ndarray:
    """Tell for which histogram cells the gradients are large and much alike."""
    weight, g, gg, h, hh = (cells[..., k] for k in (WEIGHT, G, GG, H, HH))
    n_rows = np.maximum(weight / unit, h * h / (hh + 1e-300))
    return (g * g > _EXPLAINED * n_rows * gg) & (gg > LARGE * noise * weight)
