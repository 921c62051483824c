"""Takes a fitted model apart: its transformers, its net, and its decision threshold."""

import copy
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV

from sklip._base.locks import reads
from sklip._base.overrides import check_not_overridden
from sklip._base.wrappers import THRESHOLDS, unwrap
from sklip.nets._core import BaseNet, FittedNet

T = TypeVar("T")

_NO_BOUND = "It is not differentiable, and has no Lipschitz bound."
_EPS = sys.float_info.epsilon


@dataclass(frozen=True)
class Parts:
    """What a model runs, in order."""

    transformers: list[Any]
    net: FittedNet
    #: The net's estimator, after the pipelines and other wrappers around it.
    estimators: list[Any]

    @classmethod
    def of(cls, model: Any, if_trees: str = _NO_BOUND) -> "Parts":
        """Take `model` apart, provided that it ends in a continuous net."""
        transformers, estimators = unwrap(model)
        if not isinstance(model := estimators[-1], BaseNet):
            raise TypeError(
                "The model must be one of sklip's nets, or one of scikit-learn's "
                "pipelines, searches or threshold classifiers around one. Got "
                f"{type(model).__name__}."
            )
        net = model._fitted()
        if not net.is_continuous:
            raise ValueError(
                f"{type(model).__name__} starts with trees, whose outputs jump. "
                + if_trees
            )
        return cls(transformers, net, estimators)

    def check_not_overridden(self) -> None:
        """Raise if the model's predictions may not be those of these parts."""
        for estimator in self.estimators:
            check_not_overridden(estimator)

    def transform(self, X: Any) -> Any:
        """Return `X` as the net sees it."""
        for transformer in self.transformers:
            X = transformer.transform(X)
        return X

    def threshold(self) -> tuple[float, float]:
        """Return the difference of logits at which class 1 wins, and its rounding.

        The outermost threshold decides, since it reads scores and not predictions.
        """
        wrapper = next((e for e in self.estimators if isinstance(e, THRESHOLDS)), None)
        if wrapper is None:
            return 0.0, 0.0
        if self.net.classes.shape != (2,):
            raise ValueError(f"{type(wrapper).__name__} needs exactly two classes.")
        is_probability = wrapper.response_method != "decision_function"
        if isinstance(wrapper, TunedThresholdClassifierCV):
            threshold = wrapper.best_threshold_
        elif wrapper.threshold == "auto":
            threshold = 0.5 if is_probability else 0.0
        else:
            threshold = wrapper.threshold
        difference, error = float(threshold), 0.0
        if is_probability:
            difference, error = self.net.temperature * np.array(_log_odds(difference))
        is_first = _positive_class(wrapper, self.net.classes) == self.net.classes[0]
        return float(-difference if is_first else difference), float(error)


def with_parts(model: Any, use: Callable[[Parts], T], if_trees: str = _NO_BOUND) -> T:
    """Return `use(parts)`, while no other thread can train the net."""
    estimator = Parts.of(model, if_trees).estimators[-1]
    # Taken apart again, since a chunk may have been learned before the lock was free.
    return reads(lambda _: use(Parts.of(model)))(estimator)


def _log_odds(probability: float) -> tuple[float, float]:
    """Return the middle and half width of the log-odds that round to `probability`."""
    if not 0 < probability <= 1:
        return (math.inf if probability > 1 else -math.inf), 0.0
    # Once the rest is below an eighth of eps, the probability is exactly 1.
    rests = (1 - probability + 4 * _EPS, max(1 - probability - 4 * _EPS, _EPS / 8))
    low, high = (math.log(probability) - math.log(rest) for rest in rests)
    return (low + high) / 2, (high - low) / 2


def _positive_class(wrapper: Any, classes: np.ndarray) -> Any:
    """Return the class that `wrapper` predicts above its threshold."""
    if isinstance(wrapper, FixedThresholdClassifier):
        return classes[1] if wrapper.pos_label is None else wrapper.pos_label
    # Its scorer keeps this private, so ask a copy whose threshold every score passes.
    probe = copy.copy(wrapper)
    probe.estimator_ = DummyClassifier().fit([[0], [0]], classes)
    probe.best_threshold_, probe.response_method = -1.0, "predict_proba"
    return probe.predict([[0]])[0]
