"""Kernels that take rows to their leaves and add up the leaves' values."""

import numpy as np

from sklip._base.jit import jit
from sklip._sgt.forest.records import SUBSET, THRESHOLD

_TILE, _LEVELS = 128, 3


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
    leaves: np.ndarray,
    resume: bool,
    first_tree: int,
    stop_tree: int,
) -> None:
    """Fill `leaves[t, i]` with the leaf of row i in tree t; `resume` goes on from it.

    A tile of rows goes down a level at a time. Their steps are independent and free of
    unpredictable branches, so the processor overlaps them. A leaf leads to itself, so
    the rows that have arrived need to be set aside only now and then.
    """
    n_rows = leaves.shape[1]
    width = np.uint64(len(values) // n_rows)
    rows, at = np.empty(_TILE, dtype=np.uint32), np.empty(_TILE, dtype=np.uint32)
    for first in range(0, n_rows, _TILE):
        for tree in range(first_tree, stop_tree):
            found, n = leaves[tree], np.uint64(0)
            for i in range(np.uint64(first), np.uint64(min(first + _TILE, n_rows))):
                node = found[i] if resume else np.uint32(tree)
                rows[n], at[n], found[i] = i, node, node
                n += np.uint64(nodes[node]["child"] != node)
            while n:
                if len(row_start):
                    for k in range(n):
                        test, row = nodes[at[k]], rows[k]
                        ends = row_start[row], row_start[row + 1]
                        x = _stored(values, columns, ends[0], ends[1], test["feature"])
                        at[k] = test["child"] + _branch(test, x)
                else:
                    for _ in range(1 if resume else _LEVELS):  # A split adds one level.
                        for k in range(n):
                            test = nodes[at[k]]
                            x = values[rows[k] * width + test["feature"]]
                            at[k] = test["child"] + _branch(test, x)
                n_before, n = n, np.uint64(0)
                for k in range(n_before):
                    row, node = rows[k], at[k]
                    rows[n], at[n], found[row] = row, node, node
                    n += np.uint64(nodes[node]["child"] != node)


@jit
def add_values(
    nodes: np.ndarray,
    leaves: np.ndarray,
    constants: np.ndarray,
    outputs: np.ndarray,
    first: int,
    stop: int,
) -> None:
    """For a range of columns, add tree t's values to row t modulo K of `outputs`."""
    for tree in range(len(leaves)):
        total, at = outputs[tree % len(outputs)], leaves[tree]
        for i in range(np.uint64(first), np.uint64(stop)):
            total[i] += nodes[at[i]]["value"]
    for k in range(len(constants)):
        for i in range(np.uint64(first), np.uint64(stop)):
            outputs[k, i] += constants[k]
