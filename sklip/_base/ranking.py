"""Each row's score for each label, from any classifier, and its best labels."""

from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from sklip._base.arrays import row_blocks, to_dense
from sklip._base.params import Int, check_param


def inner_model(model: Any) -> Any:
    """Return the classifier at the end of any pipelines and searches."""
    if isinstance(model, Pipeline):
        return inner_model(model[-1])
    best = getattr(model, "best_estimator_", None)
    return model if best is None else inner_model(best)


def label_proba(model: Any, X: Any) -> np.ndarray:
    """Return `predict_proba` as one array, also where it gives a list, one a label."""
    proba = model.predict_proba(X)
    if not isinstance(proba, list):
        return to_dense(proba)
    # A label that was constant in training has one column, for either class.
    columns = [
        p[:, 1] if p.shape[1] == 2 else p[:, 0] * model.classes_[label][0]
        for label, p in enumerate(proba)
    ]
    return np.column_stack(columns)


def label_scores(model: Any, X: Any) -> np.ndarray:
    """Return probabilities or else decision values, with a column for each label."""
    if hasattr(model, "predict_proba"):
        return label_proba(model, X)
    if hasattr(model, "decision_function"):
        inner = inner_model(model)
        is_paired = getattr(inner, "decision_function_shape", None) == "ovo"
        if is_paired and len(inner.classes_) > 2:
            raise ValueError(
                "decision_function_shape='ovo' scores pairs of classes, so the classes "
                "cannot be ranked. Set it to 'ovr'."
            )
        scores = to_dense(model.decision_function(X))
        return scores if scores.ndim == 2 else np.column_stack([-scores, scores])
    # MultiOutputClassifier hides the decision values of its members.
    if isinstance(model, Pipeline):
        return label_scores(model[-1], model[:-1].transform(X) if len(model) > 1 else X)
    if hasattr(model, "best_estimator_"):
        return label_scores(model.best_estimator_, X)
    members = getattr(model, "estimators_", [])
    if isinstance(getattr(model, "classes_", None), list) and len(members):
        return np.column_stack([label_scores(one, X)[:, 1] for one in members])
    raise TypeError(
        f"{type(model).__name__} has neither predict_proba nor decision_function, so "
        "its labels cannot be ranked."
    )


def best_columns(scores: np.ndarray, k: int) -> np.ndarray:
    """Return the columns of each row's k highest scores; a tie goes to the earlier."""
    k = check_param("k", k, Int(1, scores.shape[1]))
    if np.isnan(scores).any():
        raise ValueError("The scores contain NaN, so the labels cannot be ranked.")
    best = np.empty((len(scores), k), dtype=np.int64)
    for rows in row_blocks(*scores.shape):
        block = scores[rows].astype(np.float64, copy=False)
        # Only the scores that reach the k-th highest need a stable sort.
        row, column = np.nonzero(block >= np.partition(block, -k, axis=1)[:, -k, None])
        order = np.lexsort((-block[row, column], row))
        starts = row.searchsorted(np.arange(len(block)))
        best[rows] = column[order[starts[:, None] + np.arange(k)]]
    return best
