"""Kernels that take rows to their leaves and add up the leaves' values."""

import numpy as np

from sklip._common.jit import jit
from sklip.trees._layout import SUBSET, THRESHOLD

_TILE = 256


@jit(inline="always")
def _stored(
    values: np.ndarray, columns: np.ndarray, first: int, stop: int, feature: int
) -> float:
    """Return a sparse row's value for `feature`."""
    while first < stop:
        middle = (first + stop) // 2
        if columns[middle] == feature:
            return values[middle]
        if columns[middle] < feature:
            first = middle + 1
        else:
            stop = middle
    return 0.0


@jit(inline="always")
def _branch(node: np.void, x: float) -> np.uint32:
    """Return which child takes the value `x`."""
    if np.isnan(x):
        return np.uint32(node["missing"])
    if node["kind"] == THRESHOLD:
        return np.uint32(x > node["threshold"])
    category = np.uint8(x)
    if node["kind"] == SUBSET:
        member = (node["members"][category >> 3] >> (category & 7)) & 1
        return np.uint32(member ^ node["missing"])
    return np.uint32(min(category, node["missing"]))


@jit
def route(
    nodes: np.ndarray,
    values: np.ndarray,
    columns: np.ndarray,
    row_start: np.ndarray,
    first_tree: int,
    stop_tree: int,
    leaves: np.ndarray,
) -> None:
    """Fill `leaves[t, i]` with the leaf of row i in tree t.

    A tile of rows goes down a level at a time. Their steps are independent and free of
    unpredictable branches, so the processor overlaps them.
    """
    n_rows = leaves.shape[1]
    is_sparse, width = len(row_start) > 0, np.uint64(len(values) // n_rows)
    moving = np.empty(_TILE, dtype=np.uint32)
    for first in range(0, n_rows, _TILE):
        size = min(_TILE, n_rows - first)
        for tree in range(first_tree, stop_tree):
            at = leaves[tree]
            for k in range(size):
                at[np.uint64(first + k)], moving[k] = tree, first + k
            n_moving = size if nodes[tree]["child"] else 0
            while n_moving:
                kept = np.uint64(0)
                for k in range(n_moving):
                    i = moving[k]
                    node = nodes[at[i]]
                    if is_sparse:
                        ends = row_start[i], row_start[i + 1]
                        x = _stored(values, columns, ends[0], ends[1], node["feature"])
                    else:
                        x = values[i * width + node["feature"]]
                    child = node["child"] + _branch(node, x)
                    at[i], moving[kept] = child, i
                    kept += np.uint64(nodes[child]["child"] != 0)
                n_moving = np.int64(kept)


@jit
def add_values(nodes: np.ndarray, leaves: np.ndarray, outputs: np.ndarray) -> None:
    """Add the values of tree t to row t modulo K of `outputs`, of shape (K, n_rows)."""
    for tree in range(len(leaves)):
        total, at = outputs[tree % len(outputs)], leaves[tree]
        for i in range(len(at)):
            total[i] += nodes[at[i]]["value"]
