"""A fitted tree in the user's own words: names, units and categories."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from sklip._base.params import Int, check_param
from sklip._input.times import format_time
from sklip._sgt.forest.records import SUBSET, THRESHOLD
from sklip.trees._base import BaseSGT

_DROPPED = "<forgotten>"


class Branch(NamedTuple):
    """A node, and the test on its parent's `feature` that leads to it."""

    node: int
    parent: int  # -1 for the root
    depth: int
    feature: str
    condition: str
    value: float
    is_leaf: bool
    is_cut: bool  # it has children, below the depth asked for


class TreeView:
    """The trees of a fitted estimator, to be read one branch at a time."""

    def __init__(
        self, estimator: Any, feature_names: Sequence[str] | None, precision: int
    ) -> None:
        if not isinstance(estimator, BaseSGT):
            raise TypeError(
                "Expected an SGTClassifier or SGTRegressor, got "
                f"{type(estimator).__name__}."
            )
        self.estimator, self.booster = estimator, estimator._fitted().booster
        self.forest = self.booster.forest
        self.is_ensemble = self.forest.n_trees > len(self.booster.baseline)
        self.precision = check_param("precision", precision, Int(1, 17))
        width = self.forest.bins.n_features
        if feature_names is None:
            feature_names = getattr(estimator, "feature_names_in_", None)
        if feature_names is not None and len(feature_names) != width:
            raise ValueError(
                f"feature_names has {len(feature_names)} names, for {width} features."
            )
        self.names = None if feature_names is None else list(feature_names)
        self._categories: dict[int, list[str]] = {}

    def title(self, tree: int) -> str:
        """Say what the values of `tree` are."""
        member, k = divmod(tree, n_outputs := len(self.booster.baseline))
        classes = getattr(self.estimator, "classes_", None)
        named = getattr(self.estimator, "label_names_in_", None)
        name = k if named is None else named[k % len(named)]
        if classes is None:
            is_log = self.estimator._stream.settings.has_log_link
            what = "log of target" if is_log else "target"
            what += f" {name}" if n_outputs > 1 else ""
        elif classes.ndim == 2:
            what = f"logit of label {name}"
        else:
            what = f"logit of class {classes[1 if len(classes) == 2 else k]}"
        if self.is_ensemble:
            constant = f", added to {self.number(self.booster.baseline[k])}"
            what += f", member {member}" + constant * (member == 0)
        return f"tree {tree}: {what}"

    def number(self, value: float) -> str:
        """Round to the precision, but never to the left of the decimal point."""
        is_long = 10.0**self.precision <= abs(value) + 0.5 < 1e15
        return f"{value:.0f}" if is_long else f"{value:.{self.precision}g}"

    def walk(self, tree: int, max_depth: int | None) -> Iterator[Branch]:
        """Yield the nodes depth first. A single tree includes the constant."""
        tree = check_param("tree", tree, Int(0, self.forest.n_trees - 1))
        check_param("max_depth", max_depth, None, Int(0))
        # Beside the constant, the small values of a member would be rounded away.
        base = 0.0 if self.is_ensemble else self.booster.baseline[tree]
        to_visit = [(tree, -1, 0, "", "")]
        while to_visit:
            number, parent, depth, feature, condition = to_visit.pop()
            node = self.forest.nodes[number]
            first, value = int(node["child"]), float(base + node["value"])
            is_leaf = first == number
            is_cut = not is_leaf and depth == max_depth
            yield Branch(
                number, parent, depth, feature, condition, value, is_leaf, is_cut
            )
            if not is_leaf and not is_cut:
                j = int(node["feature"])
                name = f"x{j}" if self.names is None else str(self.names[j])
                children = reversed([*enumerate(self._conditions(node), first)])
                to_visit += [(c, number, depth + 1, name, text) for c, text in children]

    def _conditions(self, node: np.void) -> list[str]:
        j, missing = int(node["feature"]), int(node["missing"])
        if node["kind"] == THRESHOLD:
            if np.isinf(node["threshold"]):
                return ["is known", "is missing"]
            threshold = self._threshold(j, node["threshold"])
            texts = [f"<= {threshold}", f"> {threshold}"]
            texts[missing] += " or missing"
            return texts
        names = self._category_names(j)
        if node["kind"] != SUBSET:
            return [f"= {name}" for name in names[:missing]] + ["is other or missing"]
        members = np.flatnonzero(np.unpackbits(node["members"], bitorder="little"))
        listed = "{" + ", ".join(sorted(names[b] for b in members)) + "}"
        texts = [f"in {listed}", f"not in {listed}"]
        return texts if missing else texts[::-1]

    def _category_names(self, feature: int) -> list[str]:
        """Return the category of each bin."""
        if feature not in self._categories:
            codes = self.estimator._stream.schema.categories[feature].codes
            values = dict(zip(codes.values(), codes, strict=True))
            in_bins = self.forest.bins.categories[feature].tolist()
            self._categories[feature] = [str(values.get(c, _DROPPED)) for c in in_bins]
        return self._categories[feature]

    def _threshold(self, feature: int, threshold: float) -> str:
        """Round a threshold, less so in a narrow range or between whole numbers."""
        bins = self.forest.bins
        j = bins.position[feature]
        slack = (bins.high[j] - bins.low[j]) * 10.0 ** (1 - self.precision)
        if kind := self.estimator._stream.schema.times.get(feature):
            # Rounding down parts times of whole seconds just as the threshold does.
            decimals = math.ceil(-math.log10(min(max(slack, 1e-9), 1)))
            return format_time(kind, float(threshold), decimals)
        slack = min(slack, 0.1) if abs(threshold % 1 - 0.5) < 1e-3 else slack
        text = self.number(threshold)
        for digits in range(self.precision + 1, 18):
            if abs(float(text) - threshold) <= slack:
                break
            text = f"{threshold:.{digits}g}"
        return text
