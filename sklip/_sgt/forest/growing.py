"""Applying the changes that passed their tests, and weighing the nodes."""

import numpy as np

from sklip._base.jit import jit
from sklip._sgt.forest.records import MULTIWAY, count_children


@jit
def apply_changes(
    changes: np.ndarray,
    children: np.ndarray,
    nodes: np.ndarray,
    stats: np.ndarray,
    offsets: np.ndarray,
    n_nodes: int,
    n_leaves: np.ndarray,
    gains: np.ndarray,
    record: np.ndarray,
    clock: int,
) -> tuple[int, np.ndarray, np.ndarray, np.ndarray]:
    """Split leaves while there is room, and restart the sums of all that change.

    Return the number of nodes, the slots set free, and the leaves to move with their
    steps. Until it is moved, a new leaf has the value and offsets of its parent.
    """
    params, freed, n_freed, n_moved = record[0], np.empty(len(changes), np.int32), 0, 0
    moved, steps = np.empty(children.size, np.intp), np.empty(children.size)
    for k in range(len(changes)):
        change = changes[k]
        node, old = nodes[change["node"]], stats[change["node"]]
        first, n_children, depth = change["node"], change["n_children"], old["depth"]
        if n_children > 1:
            if old["slot"] >= 0:
                freed[n_freed], old["slot"] = old["slot"], -1
                n_freed += 1
            grown = n_leaves[old["tree"]] + n_children - 1
            if grown > params["max_leaves"] or n_nodes + n_children > len(nodes):
                old["due"] = old["count"] + 1  # With no histogram it takes a new value.
                continue
            first, n_nodes, depth = n_nodes, n_nodes + n_children, depth + 1
            n_leaves[old["tree"]] = grown
            gains[change["feature"]] += change["gain"]
            for c in range(n_children):
                nodes[first + c] = node
                nodes[first + c]["child"] = first + c
                stats[first + c]["weight"] = children[k, c]["weight"]
                old["weight"] -= children[k, c]["weight"]
            node["child"], node["feature"] = first, change["feature"]
            node["kind"], node["missing"] = change["kind"], change["missing"]
            node["threshold"] = change["threshold"]
            for b in range(32):
                node["members"][b] = change["members"][b]
        for c in range(n_children):
            new = stats[first + c]
            moved[n_moved], steps[n_moved] = first + c, children[k, c]["step"]
            n_moved += 1
            new["past_gg"], new["past_since"] = children[k, c]["gg"], old["since"]
            new["past_weight"] = children[k, c]["weight"]
            new["slot"], new["tree"], new["depth"] = old["slot"], old["tree"], depth
            new["count"], new["due"], new["since"] = 0, params["grace_period"], clock
            for s in range(6):
                new["sums"][s] = 0.0
            for p in range(offsets.shape[1]):
                offsets[first + c, p] = offsets[change["node"], p]
    return n_nodes, freed[:n_freed], moved[:n_moved], steps[:n_moved]


def forget_categories(nodes: np.ndarray, feature: int, bins: np.ndarray) -> None:
    """Undo what the splits on `feature` have learned of the categories in `bins`."""
    n_children = count_children(nodes)
    splits = np.flatnonzero((nodes["feature"] == feature) & (n_children > 0))
    lost = np.packbits(np.isin(np.arange(256), bins), bitorder="little")
    nodes["members"][splits] &= ~lost
    # A category's own branch has to stay, so all of it gets the value of the split.
    for split in splits[nodes["kind"][splits] == MULTIWAY]:
        below = (nodes["child"][split] + bins[bins < nodes["missing"][split]]).tolist()
        for node in below:
            below += range(first := nodes["child"][node], first + n_children[node])
        nodes["value"][below] = nodes["value"][split]


def total_weights(nodes: np.ndarray, own: np.ndarray) -> np.ndarray:
    """Return the weight of all rows at each node, from that of the rows that end there.

    Some rows end at a split: they came before it, and its histogram did not hold them.
    They are shared out as the others went, so a parent is the sum of its children.
    """
    total, first = own.copy(), nodes["child"]
    stop = first + count_children(nodes)
    splits = np.flatnonzero(stop > first)  # Children come after their parents.
    for k in splits[::-1]:
        total[k] += total[first[k] : stop[k]].sum()
    for k in splits:
        children = total[first[k] : stop[k]]
        children *= total[k] / (children.sum() or 1.0)
    return total
