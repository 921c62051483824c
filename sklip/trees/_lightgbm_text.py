"""The trees in LightGBM's text format for models.

That format has only binary splits. A threshold sends the values up to it to the left,
and missing ones to a stated side. A split on categories sends a set of whole numbers to
the left, and all else to the right. The rows at each node are what SHAP values need.
"""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any
from urllib.parse import quote

import numpy as np

from sklip._sgt.forest.forest import Forest
from sklip._sgt.forest.records import SUBSET, THRESHOLD

# The bits of a split's `decision_type`.
_CATEGORICAL, _MISSING_LEFT, _NAN_IS_MISSING = 1, 2, 8
# LightGBM reads any smaller value as 0.
_SMALLEST = 1e-35
# Counts are 32-bit integers. Weights are scaled into this range, to keep their shares.
_TOTAL_COUNTS = 1e6, 1e9
# Spaces part the names, and LightGBM writes them into JSON without escaping them.
_UNSAFE = re.compile(r'[\s\x00-\x1f\x7f"\\%=,:\[\]{}\ud800-\udfff]')


@dataclass
class _Tree:
    """A binary tree. A child is a split's position, or the complement of a leaf's."""

    split_feature: list[int] = field(default_factory=list)
    threshold: list[float] = field(default_factory=list)
    decision_type: list[int] = field(default_factory=list)
    children: list[list[int]] = field(default_factory=list)
    cat_boundaries: list[int] = field(default_factory=lambda: [0])
    cat_threshold: list[int] = field(default_factory=list)
    #: The forest's node behind each leaf.
    leaves: list[int] = field(default_factory=list)

    def add_split(self, feature: int, threshold: float, decision_type: int) -> None:
        self.split_feature.append(feature)
        self.threshold.append(threshold)
        self.decision_type.append(decision_type | _NAN_IS_MISSING)
        self.children.append([0, 0])

    def add_set_split(self, feature: int, members: np.ndarray) -> None:
        bits = np.zeros(32 * (members.max() // 32 + 1), dtype=bool)
        bits[members] = True
        self.add_split(feature, len(self.cat_boundaries) - 1, _CATEGORICAL)
        self.cat_threshold += np.packbits(bits, bitorder="little").view("<u4").tolist()
        self.cat_boundaries.append(len(self.cat_threshold))


def _binary_tree(nodes: np.ndarray, root: int, numbers: dict[int, np.ndarray]) -> _Tree:
    """Convert one tree. `numbers[j]` has LightGBM's numbers for j's bins, or -1."""
    tree = _Tree()
    # Each entry: a node, those of its many branches that are left to part, if it has
    # many, and the list and the side where the result belongs.
    to_visit: list[tuple[int, Any, list[int], int]] = [(root, None, [0], 0)]
    while to_visit:
        at, branches, link, side = to_visit.pop()
        node = nodes[at]
        first, j, missing = (int(node[key]) for key in ("child", "feature", "missing"))
        if first == at:
            link[side] = ~len(tree.leaves)
            tree.leaves.append(at)
            continue
        if node["kind"] == THRESHOLD:
            threshold = min(float(node["threshold"]), np.finfo(float).max)
            if 0 < abs(threshold) < _SMALLEST:
                raise ValueError(
                    f"Column {j} is split at {threshold:.3g}, and LightGBM reads "
                    f"values below {_SMALLEST} as 0. Rescale the column, and fit again."
                )
            tree.add_split(j, threshold, 0 if missing else _MISSING_LEFT)
            sides: list[tuple[int, Any]] = [(first, None), (first + 1, None)]
        else:
            if node["kind"] == SUBSET:
                bins = np.flatnonzero(np.unpackbits(node["members"], bitorder="little"))
                bins = bins[numbers[j][0, bins] >= 0]
                sides = [(first + 1 - missing, None), (first + missing, None)]
            else:  # Halve the branches. That of missing values is last, so goes right.
                if branches is None:
                    live = np.flatnonzero(numbers[j][0, :missing] >= 0)
                    branches = np.append(live, missing)
                halves = bins, _ = np.split(branches, [len(branches) // 2])
                sides = [
                    (at, h) if len(h) != 1 else (first + h[0], None) for h in halves
                ]
            if not len(bins):  # Its categories have been forgotten.
                to_visit.append((*sides[1], link, side))
                continue
            tree.add_set_split(j, numbers[j][:, bins])
        link[side] = len(tree.children) - 1
        to_visit += [(*sides[k], tree.children[-1], k) for k in (1, 0)]
    return tree


def _sums_below(tree: _Tree, of_leaves: np.ndarray) -> np.ndarray:
    """Return, for each split, the sum over its leaves."""
    sums = np.zeros(len(tree.children), of_leaves.dtype)
    for at, children in reversed([*enumerate(tree.children)]):  # They come after it.
        sums[at] = sum(sums[c] if c >= 0 else of_leaves[~c] for c in children)
    return sums


def _lines(**fields: Any) -> str:
    def words(value: Any) -> Iterable[str]:
        return map(str, [value] if np.isscalar(value) else np.asarray(value).tolist())

    return "".join(f"{key}={' '.join(words(value))}\n" for key, value in fields.items())


def _tree_text(
    tree: _Tree, values: np.ndarray, weights: np.ndarray | None, gains: np.ndarray
) -> str:
    """Write a tree, given the values and weights of its leaves."""
    if weights is None:
        shares, counts = np.ones(len(values)), np.zeros(len(values), np.int64)
        weights = np.zeros(len(values))
    else:
        total = weights.sum() or 1.0
        scaled = weights / total * np.clip(total, *_TOTAL_COUNTS)
        shares = counts = np.maximum(np.rint(scaled), 1).astype(np.int64)
    left, right = np.reshape(tree.children, (-1, 2)).T
    sets = {"cat_boundaries": tree.cat_boundaries, "cat_threshold": tree.cat_threshold}
    return _lines(
        num_leaves=len(values),
        num_cat=len(tree.cat_boundaries) - 1,
        split_feature=tree.split_feature,
        split_gain=gains[tree.split_feature],
        threshold=np.array(tree.threshold, dtype=object),
        decision_type=tree.decision_type,
        left_child=left,
        right_child=right,
        leaf_value=values,
        leaf_weight=weights,
        leaf_count=counts,
        internal_value=_sums_below(tree, values * shares) / _sums_below(tree, shares),
        internal_weight=_sums_below(tree, weights),
        internal_count=_sums_below(tree, counts),
        **sets if tree.cat_threshold else {},
        is_linear=0,
        shrinkage=1,
    )


def escape(name: str) -> str:
    """Percent-encode the characters that a name may not hold in a model file."""
    escaped = _UNSAFE.sub(lambda m: quote(m[0], errors="surrogatepass"), name)
    return escaped or "%"


def model_text(
    forest: Forest,
    constants: np.ndarray,
    values: np.ndarray,
    *,
    objective: str,
    outputs: list[int | None],
    names: Sequence[str],
    categories: dict[int, list[Any]],
    numbers: dict[int, np.ndarray],
) -> str:
    """Return the model whose raw score is `constants` plus the `values` of leaves.

    It has the listed `outputs` of the forest, where None is 0. A category's number is
    its position in `categories`, and `numbers` gives those of each bin.
    """
    trees = [_binary_tree(forest.nodes, t, numbers) for t in range(forest.n_trees)]
    # Only each feature's total is known. LightGBM counts a split if its gain is over 0.
    features = [j for tree in trees for j in tree.split_feature]
    n_splits = np.bincount(np.array(features, dtype=int), minlength=len(names))
    gains = (forest.gains / np.maximum(n_splits, 1)).clip(1e-30, 1e30)
    weights, texts = forest.node_weights(), []
    for first, k in product(range(0, len(trees), len(constants)), outputs):
        if k is None:
            texts.append(_tree_text(_Tree(), np.zeros(1), np.ones(1), gains))
            continue
        tree = trees[first + k]
        own = values[tree.leaves] + (0.0 if first else constants[k])
        own_weights = None if weights is None else weights[tree.leaves]
        texts.append(_tree_text(tree, own, own_weights, gains))
    n_outputs = len(outputs)
    header = _lines(
        version="v4",
        num_class=n_outputs,
        num_tree_per_iteration=n_outputs,
        label_index=0,
        max_feature_idx=len(names) - 1,
        objective=objective,
        feature_names=" ".join(map(escape, names)),
        feature_infos=["none"] * len(names),
    )
    body = "".join(f"Tree={t}\n{text}\n\n" for t, text in enumerate(texts))
    settings = f"[objective: {objective.split()[0]}]\n[num_class: {n_outputs}]\n"
    return (
        f"tree\n{header}\n{body}end of trees\n\n"
        f"parameters:\n{settings}\nend of parameters\n\n"
        f"pandas_categorical:{json.dumps(list(categories.values()))}\n"
    )
