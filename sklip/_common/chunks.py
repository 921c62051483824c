"""Chunks of no rows, as a filter or a Dask partition leaves them."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from sklip._common import labels
from sklip._common.columns import has_no_rows
from sklip._common.inputs import check_n_rows, count_rows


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
