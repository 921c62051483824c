"""Finds the estimator inside scikit-learn's pipelines, searches and other wrappers."""

from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.validation import check_is_fitted

from sklip._base.overrides import overridden_method

THRESHOLDS = (FixedThresholdClassifier, TunedThresholdClassifierCV)
# The searches have a common base, which scikit-learn does not export.
_SEARCHES = GridSearchCV.__bases__


def unwrap(model: Any) -> tuple[list[Any], list[Any]]:
    """Return the steps that `model` runs, and it with each estimator that it wraps."""
    steps, estimators = [], [model]
    while (inner := _wrapped(model)) is not None:
        if isinstance(model, Pipeline):
            steps += [one for _, step in model.steps[:-1] for one in flatten(step)]
        estimators.append(model := inner)
    return steps, estimators


def flatten(transformer: Any) -> list[Any]:
    """Return the steps that a transformer runs, through pipelines; omit identities."""
    if transformer is None or isinstance(transformer, str):  # "passthrough"
        return []
    if overridden_method(transformer):
        return [transformer]
    if isinstance(transformer, Pipeline):
        return [inner for _, step in transformer.steps for inner in flatten(step)]
    if isinstance(transformer, FrozenEstimator):
        return flatten(transformer.estimator)
    if isinstance(transformer, _SEARCHES) and hasattr(transformer, "best_estimator_"):
        return flatten(transformer.best_estimator_)
    is_identity = isinstance(transformer, FunctionTransformer) and not transformer.func
    return [] if is_identity else [transformer]


def _wrapped(model: Any) -> Any:
    """Return the estimator whose scores `model` uses, or None if it is no wrapper."""
    if isinstance(model, Pipeline):
        return model.steps[-1][1]
    if isinstance(model, FrozenEstimator):
        return model.estimator
    if isinstance(model, FixedThresholdClassifier):  # It may hold a fitted one.
        return getattr(model, "estimator_", model.estimator)
    if isinstance(model, TunedThresholdClassifierCV):
        check_is_fitted(model)
        return model.estimator_
    if isinstance(model, _SEARCHES):
        check_is_fitted(model)
        if not hasattr(model, "best_estimator_"):
            raise ValueError("The search holds no fitted model, as it has refit=False.")
        return model.best_estimator_
    return None
