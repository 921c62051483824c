"""The records that hold a forest, shared by every kernel.

All trees live in one array of nodes: node t is the root of tree t, and the children of
a node are adjacent. A histogram has, for each bin of each feature that its tree may
use, the sums below over the leaf's rows, where g and h are the first and second
derivatives of the loss times the row's weight. A first-order forest keeps three sums.

Kernels cast indices to unsigned types, which spares Numba's test for a negative one.
"""

import numpy as np

from sklip._input.tables import Table

WEIGHT, G, GG, H, GH, HH = range(6)
THRESHOLD, SUBSET, MULTIWAY = range(3)
MAX_BINS = 255

_TEST = [
    ("threshold", "f8"),  # THRESHOLD: a larger value goes to the second child
    ("feature", "u4"),
    ("kind", "u1"),
    ("missing", "u1"),  # the child for missing values; the last one under MULTIWAY
]
# SUBSET: one bit a category, set for those that do not go where missing values go.
_MEMBERS = ("members", "u1", (32,))

#: A leaf is its own child, behind an infinite threshold.
NODE = np.dtype([*_TEST, ("child", "u4"), ("value", "f8"), _MEMBERS], align=True)

#: What a node has gathered since it last changed. Times count the forest's rows.
STATS = np.dtype(
    [
        ("sums", "f8", (6,)),
        ("count", "i8"),
        ("due", "i8"),  # the count at which the leaf is next tested
        ("since", "i8"),  # when the sums were cleared
        ("weight", "f8"),  # of all rows that ended here; NaN if not known
        ("past_gg", "f8"),  # the sum of g^2 from `past_since` to `since`
        ("past_weight", "f8"),  # and that of the weights
        ("past_since", "i8"),
        ("slot", "i4"),  # its histogram, or -1
        ("tree", "i4"),
        ("depth", "i4"),
    ],
    align=True,
)

#: A node's row of offsets, which follow drift: one for each learning rate, from HELD on
#: their copies, and the PERIOD in which those were made.
N_RATES = HELD = 3
PERIOD, N_OFFSETS = 6, 7

#: A change that passed its test: a split, or with one child a new value for the leaf.
#: `gain` is the loss that it saves for each row of the stream.
CHANGE = np.dtype(
    [*_TEST, _MEMBERS, ("node", "i4"), ("n_children", "i4"), ("gain", "f8")], align=True
)
#: One child of a change: its step, and its sums of g^2 and of weights.
CHILD = np.dtype([("step", "f8"), ("gg", "f8"), ("weight", "f8")])

_NO_INDEX = np.zeros(0, dtype=np.int64)


#: What kernels need to find a histogram's cells: `Bins.arrays` and, for each equal run
#: of trees, the first cell of each listed feature or -1. Named tuples are slow to pass.
Layout = tuple[np.ndarray, ...]


def bare_roots(n_trees: int, grace_period: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the nodes and statistics of trees that have learned nothing."""
    nodes, stats = np.zeros(n_trees, dtype=NODE), np.zeros(n_trees, dtype=STATS)
    nodes["child"] = stats["tree"] = np.arange(n_trees)
    nodes["threshold"], stats["slot"], stats["due"] = np.inf, -1, grace_period
    return nodes, stats


def find_leaves(nodes: np.ndarray) -> np.ndarray:
    return np.flatnonzero(nodes["child"] == np.arange(len(nodes)))


def count_children(nodes: np.ndarray) -> np.ndarray:
    counts = np.where(nodes["kind"] == MULTIWAY, nodes["missing"].astype(int) + 1, 2)
    counts[find_leaves(nodes)] = 0
    return counts


def table_parts(X: Table) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return flat values, columns and row starts; the last two are empty if dense."""
    if isinstance(X, np.ndarray):
        return X.reshape(-1), _NO_INDEX, _NO_INDEX
    return X.data, X.indices.astype(np.int64), X.indptr.astype(np.int64)
