"""A saved forest: bringing it up to date, and making sure that it is whole."""

from typing import Any

import numpy as np
from numpy.lib.recfunctions import require_fields

from sklip._base.saving import State, damaged
from sklip._sgt.forest.records import (
    N_OFFSETS,
    N_RATES,
    NODE,
    STATS,
    count_children,
    find_leaves,
)

# The fields of format 1.
_NODE_1 = {"threshold", "feature", "kind", "missing", "child", "value", "members"}
_STATS_1 = {"sums", "count", "due", "since", "offsets", "slot", "tree", "depth"}
_RENAMED = {"heat": "past_gg", "heat_since": "past_since"}


def require_whole(is_whole: Any, part: str) -> None:
    """Refuse a saved part that is cut short, since kernels check no index."""
    if not is_whole:
        raise damaged("Forest", f"its {part} are incomplete")


def from_format_1(state: State) -> None:
    """Give the records today's fields. A new one is zero, unless it is set here."""
    nodes, stats = state["nodes"], state["stats"]
    saved = {*nodes.dtype.names, *stats.dtype.names}
    if lost := {*_NODE_1, *_STATS_1, *_RENAMED} - saved:
        raise KeyError(min(lost))
    new = require_fields(stats, STATS)
    for old, name in _RENAMED.items():
        new[name] = stats[old]
    new["weight"] = np.nan
    offsets = np.pad(stats["offsets"], [(0, 0), (0, N_OFFSETS - N_RATES)])
    state["offsets"] = offsets if offsets.any() else offsets[:, :0]
    state.update(nodes=require_fields(nodes, NODE), stats=new, params=state["rule"])


def check_trees(state: State, n_features: int) -> None:
    """Refuse the state of a forest unless its arrays agree with each other."""
    nodes, stats, n_leaves = state["nodes"], state["stats"], state["n_leaves"]
    n_groups, n_bytes = state["subsets"].shape
    require_whole(
        len(stats) == len(nodes) == len(state["offsets"])
        and state["offsets"].shape[1] in (0, N_OFFSETS)
        and 0 < len(n_leaves) == stats["tree"].max(initial=0) + 1
        and n_leaves.sum() == len(find_leaves(nodes))
        and (nodes["child"] >= np.arange(len(nodes))).all()
        and (nodes["child"] + count_children(nodes) <= len(nodes)).all(),
        "nodes",
    )
    require_whole(
        nodes["feature"].max() < n_features == len(state["gains"])
        and 8 * n_bytes >= n_features
        and n_groups
        and len(n_leaves) % n_groups == 0,
        "features",
    )
