"""The chunks of a stream. A filter or a Dask partition may leave one with no rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from sklip._base.params import check_param
from sklip._input import labels
from sklip._input.columns import has_no_rows
from sklip._input.inputs import check_n_rows, count_rows


def is_empty_chunk(estimator: Any, X: Any, y: Any) -> bool:
    """Tell whether `partial_fit` has nothing to learn, and must change nothing."""
    if not has_no_rows(estimator, X):
        return False
    check_n_rows(count_rows(y) or 0, 0)
    return True


def empty_response(estimator: Any, y: Any, classes: Any, method: str) -> np.ndarray:
    """Return what `method` gives for no rows, also before the estimator has had any."""
    if hasattr(estimator, "n_features_in_"):
        return getattr(estimator, method)([])
    shape: tuple[int, ...] = getattr(y, "shape", ())
    if len(shape) == 2 and shape[1] > 1:
        is_labels = is_classifier(estimator) and method == "predict"
        return np.empty(shape, int if is_labels else float)
    if not is_classifier(estimator):
        return np.empty(0)
    listed = labels.stream_classes(np.empty(0), classes, None)
    if method == "predict":
        return listed[:0]
    is_one_logit = method == "decision_function" and len(listed) == 2
    return np.empty(0 if is_one_logit else (0, len(listed)))


def learn_and_respond(
    estimator: Any,
    X: Any,
    y: Any,
    classes: Any,
    response_method: object,
    learn: Callable[[], np.ndarray],
) -> Any:
    """Do a `test_then_train`: return one response, or a tuple for a tuple of methods.

    `learn` learns the chunk and returns the raw outputs from just before each row. The
    estimator's `_respond` turns those into the result of any of its `_responses`.
    """
    is_tuple = isinstance(response_method, tuple) and len(response_method) > 0
    methods: Any = response_method if is_tuple else (response_method,)
    for method in methods:
        check_param("response_method", method, *estimator._responses)
    if is_empty_chunk(estimator, X, y):
        responses = [empty_response(estimator, y, classes, one) for one in methods]
    else:
        raw = learn()
        responses = [estimator._respond(raw, one) for one in methods]
    return tuple(responses) if is_tuple else responses[0]
