"""The records that hold a forest, shared by every kernel.

All trees live in one array of nodes: node t is the root of tree t, and the children of
a node are adjacent. A histogram has, for each bin of each feature that its tree may
use, the sums below over the leaf's rows, where g and h are the first and second
derivatives of the loss times the row's weight. A first-order forest keeps three sums.
"""

import numpy as np
from scipy import sparse

from sklip._common.tables import Table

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
        ("heat", "f8"),  # the sum of g^2 from `heat_since` to `since`
        ("heat_since", "i8"),
        ("step", "f8"),  # by how much its value moved then
        ("offsets", "f8", (3,)),  # that follow drift, one for each pace
        ("slot", "i4"),  # its histogram, or -1
        ("tree", "i4"),
        ("depth", "i4"),
    ],
    align=True,
)

#: A change that passed its test: a split, or with one child a new value for the leaf.
CHANGE = np.dtype(
    [
        *_TEST,
        _MEMBERS,
        ("node", "i4"),
        ("n_children", "i4"),
        ("gain", "f8"),  # the loss that it saves for each row of the stream
    ],
    align=True,
)

_NO_INDEX = np.zeros(0, dtype=np.int64)


def is_leaf(nodes: np.ndarray) -> np.ndarray:
    """Mark the leaves among the nodes of a forest."""
    return nodes["child"] == np.arange(len(nodes))


def table_parts(X: Table) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return flat values, columns and row starts; the last two are empty if dense."""
    if isinstance(X, np.ndarray):
        return X.reshape(-1), _NO_INDEX, _NO_INDEX
    return X.data, X.indices.astype(np.int64), X.indptr.astype(np.int64)


def stack_tables(tables: list[Table]) -> Table:
    """Join tables by rows; the result is sparse if any of them is."""
    if len(tables) == 1:
        return tables[0]
    if all(isinstance(table, np.ndarray) for table in tables):
        return np.concatenate(tables)
    return sparse.vstack([sparse.csr_array(table) for table in tables], format="csr")
