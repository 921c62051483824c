"""Joining forests. Roots must come first, so every node gets a new number."""

from dataclasses import replace
from typing import Any

import numpy as np

from sklip._sgt.forest.forest import Forest
from sklip._sgt.forest.histograms import first_cells


def mean_of(forests: list[Forest]) -> Forest:
    """Return one forest whose sum is the mean of these, without histograms.

    They must be of one size and rank categories alike. The bins of numbers may differ,
    since a test holds its threshold.
    """
    parts = [forest.compacted(histograms=False) for forest in forests]
    n_trees, first = parts[0].n_trees, 0
    for k, part in enumerate(parts):
        part.nodes["child"] += first
        part.stats["tree"] += k * n_trees
        first += part.n_nodes
        for name in "since", "past_since":
            part.stats[name] += parts[0].clock - part.clock
    is_inner = np.concatenate([np.arange(part.n_nodes) >= n_trees for part in parts])
    order = np.argsort(is_inner, kind="stable")
    joined: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts])
        for name in ("nodes", "stats", "offsets", "subsets", "n_leaves")
    }
    for name in "nodes", "stats", "offsets":
        joined[name] = joined[name][order]
    joined["nodes"]["child"] = order.argsort()[joined["nodes"]["child"]]
    joined["nodes"]["value"] /= len(parts)
    width = first_cells(parts[0].bins, joined["subsets"])[1]
    joined["histograms"] = np.zeros((0, width, 6))
    gains = np.mean([part.gains for part in parts], axis=0)
    return replace(parts[0], gains=gains, node_capacity=0, **joined)
