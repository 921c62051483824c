"""How trees grow, and which features each may use."""

import math
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

UNLIMITED = 2**31 - 1


@dataclass(frozen=True)
class TreeParams:
    """How trees grow. Kernels read the same fields from `record`."""

    delta: float = 1e-3
    grace_period: int = 200
    l2: float = 0.1
    split_cost: float = 1.0  # for each new leaf, in rows of mean weight
    relative_cost: bool = False  # or in units of the leaf's sum(g^2) / sum(h)
    category_cost: float = 1 / math.pi  # offsets what sorting gains by chance
    multiway: bool = False
    learning_rate: float = 1.0
    min_leaf_weight: float = 0.0
    min_gradient: float = 0.0  # rows with a smaller |g| are subsampled
    horizon: float = math.inf  # rows of the stream beyond which a test sees repeats
    scan_share: float = 1.0  # the chance that a test considers each feature
    n_thresholds: int = 256  # tried for a feature, evenly spaced from a random one
    max_depth: int = UNLIMITED
    max_leaves: int = UNLIMITED  # in each tree
    max_bytes: float = math.inf

    @cached_property
    def record(self) -> np.ndarray:
        values = tuple(getattr(self, field.name) for field in fields(self))
        return np.array([values], _RECORD)


_RECORD = np.dtype([(f.name, f.type) for f in fields(TreeParams)], align=True)


def deal_features(
    n_trees: int, n_features: int, n_each: int, rng: np.random.Generator
) -> np.ndarray:
    """Mark `n_each` random features for each tree, using all of them equally often."""
    subsets = np.zeros((n_trees, n_features), dtype=bool)
    uses = np.zeros(n_features)
    for subset in subsets:
        # The least used come first, and the random fraction breaks their ties.
        order = np.argpartition(uses + rng.random(n_features), n_each - 1)
        subset[order[:n_each]] = True
        uses += subset
    return subsets
