"""Chunks of no rows, as a filter or a Dask partition leaves them."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from sklip._common import labels
from sklip._common.columns import has_no_rows
from sklip._common.inputs import check_n_rows, count_rows
from sklip._common.params import check_option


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


def check_methods(methods: object, options: tuple[str, ...]) -> tuple[str, ...]:
    """Return the `response_method` of `test_then_train` as a tuple."""
    listed = methods if isinstance(methods, tuple) and methods else (methods,)
    return tuple(check_option("response_method", one, options) for one in listed)
