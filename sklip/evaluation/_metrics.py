"""Scores for a label matrix: the log loss, and the precision of the best labels."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_array

from sklip._base.params import check_param
from sklip._base.ranking import best_columns, inner_model, label_proba, label_scores
from sklip._base.saving import public
from sklip._input.columns import check_names
from sklip._input.frames import column_names
from sklip._input.inputs import check_sample_weight
from sklip._input.labels import check_labels
from sklip._input.targets import split_unknown


@public("sklip.evaluation")
def label_log_loss(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    multioutput: str = "sum",
) -> float | np.ndarray:
    """Binary log loss of each label, averaged over rows and summed over labels.

    On a label matrix, :func:`sklearn.metrics.log_loss` counts only the labels that are
    on, so predicting every label with certainty costs nothing. This counts all of them.

    Parameters
    ----------
    y_true : {array-like, sparse matrix} of shape (n_samples, n_labels)
        The true labels, 0 or 1. A label's mean leaves out the rows where it is NaN.
    y_proba : array-like of shape (n_samples, n_labels)
        The probability that each label is on. It is clipped at the machine precision
        of its dtype, so a confident error has a large but finite cost.
    sample_weight : array-like of shape (n_samples,), default=None
        The weight of each row.
    multioutput : {"sum", "uniform_average", "raw_values"}, default="sum"
        Add the labels' losses, average them, or return one for each label. The sum is
        the negative log-likelihood of a row's label set.

    Returns
    -------
    loss : float or ndarray of shape (n_labels,)
        In nats; lower is better.

    Examples
    --------
    >>> from sklip.evaluation import label_log_loss
    >>> round(label_log_loss([[1, 0], [0, 0]], [[0.9, 0.2], [0.1, 0.2]]), 3)
    0.329
    """
    _check_order(y_true, y_proba)
    check_param("multioutput", multioutput, "sum", "uniform_average", "raw_values")
    proba = check_array(y_proba, dtype=[np.float64, np.float32], input_name="y_proba")
    labels, unknown = _check_matrix(y_true, proba, "y_proba", "log_loss")
    if proba.min() < 0 or proba.max() > 1:
        raise ValueError(
            "y_proba must hold probabilities, but ranges from "
            f"{proba.min():g} to {proba.max():g}."
        )
    eps = float(np.finfo(proba.dtype).eps)
    on = labels.nonzero()
    likelihood = 1 - proba.astype(np.float64)
    likelihood[on] = proba[on]
    weights = check_sample_weight(sample_weight, len(proba))
    likelihood[unknown.nonzero()] = 1
    known = np.maximum(weights.sum() - weights @ unknown, eps * weights.sum())
    losses = -weights @ np.log(np.maximum(likelihood, eps)) / known
    if multioutput == "raw_values":
        return losses
    return float(losses.sum() if multioutput == "sum" else losses.mean())


@public("sklip.evaluation")
def label_log_loss_scorer(
    estimator: BaseEstimator,
    X: Any,
    y: ArrayLike,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Score a multi-label classifier by its negated :func:`label_log_loss`.

    Pass this function itself as `scoring`. It also reads the list of arrays that
    scikit-learn's forests and neighbours return from `predict_proba`.

    Parameters
    ----------
    estimator : estimator
        A fitted classifier with `predict_proba`.
    X : array-like of shape (n_samples, n_features)
        The rows to predict.
    y : {array-like, sparse matrix} of shape (n_samples, n_labels)
        Their true labels.
    sample_weight : array-like of shape (n_samples,), default=None
        The weight of each row.

    Returns
    -------
    score : float
        The loss with its sign changed, so that higher is better.

    Examples
    --------
    >>> from sklearn.datasets import make_multilabel_classification
    >>> from sklearn.model_selection import cross_val_score
    >>> from sklip import MLkNN
    >>> from sklip.evaluation import label_log_loss_scorer
    >>> X, y = make_multilabel_classification(random_state=0)
    >>> cross_val_score(MLkNN(), X, y, scoring=label_log_loss_scorer).shape
    (5,)
    """
    _check_label_names(estimator, y)
    proba = label_proba(estimator, X)
    return -float(label_log_loss(y, proba, sample_weight=sample_weight))


@public("sklip.evaluation")
def precision_at_k(
    y_true: ArrayLike,
    y_score: ArrayLike,
    k: int = 1,
    *,
    sample_weight: ArrayLike | None = None,
) -> float:
    """The share of each row's k best labels that are right, averaged over rows.

    Of labels with equal scores, the earlier column ranks higher, as in
    :func:`~sklip.multilabel.top_labels`. A row with fewer than k labels cannot reach 1.

    Parameters
    ----------
    y_true : {array-like, sparse matrix} of shape (n_samples, n_labels)
        The true labels, 0 or 1. One that is NaN counts as neither right nor wrong.
    y_score : array-like of shape (n_samples, n_labels)
        Probabilities or decision values.
    k : int, default=1
        How many labels to take from each row.
    sample_weight : array-like of shape (n_samples,), default=None
        The weight of each row.

    Returns
    -------
    precision : float
        Between 0 and 1; higher is better.

    Examples
    --------
    >>> from sklip.evaluation import precision_at_k
    >>> precision_at_k([[1, 0, 1], [0, 0, 1]], [[0.9, 0.2, 0.5], [0.6, 0.1, 0.3]], k=2)
    0.75
    """
    if isinstance(y_true, BaseEstimator):  # A scorer's three arguments fit here too.
        raise TypeError("This takes no estimator. Pass scoring=precision_at_k_scorer.")
    _check_order(y_true, y_score)
    scores = check_array(y_score, ensure_all_finite=False, input_name="y_score")
    labels, unknown = _check_matrix(y_true, scores, "y_score", "top_k_accuracy_score")
    best = best_columns(scores, k)
    cells = np.arange(len(best)).repeat(k), best.ravel()
    weights = check_sample_weight(sample_weight, len(best)).repeat(k)
    if not (weights := np.where(unknown[cells], 0, weights)).any():
        raise ValueError("y_true is unknown for all of the best labels.")
    return float(np.average(labels[cells], weights=weights))


@public("sklip.evaluation")
def precision_at_k_scorer(
    estimator: BaseEstimator,
    X: Any,
    y: ArrayLike,
    sample_weight: ArrayLike | None = None,
    *,
    k: int = 1,
) -> float:
    """Score a multi-label classifier by :func:`precision_at_k`.

    Pass this function itself as `scoring`, or ``partial(precision_at_k_scorer, k=3)``.

    Parameters
    ----------
    estimator : estimator
        A fitted classifier with `predict_proba` or, failing that, `decision_function`.
    X, y, sample_weight
        As for :func:`label_log_loss_scorer`.
    k : int, default=1
        How many labels to take from each row.

    Returns
    -------
    precision : float
        Between 0 and 1; higher is better.

    Examples
    --------
    >>> from functools import partial
    >>> from sklearn.datasets import make_multilabel_classification
    >>> from sklearn.model_selection import cross_val_score
    >>> from sklip import MLkNN
    >>> from sklip.evaluation import precision_at_k_scorer
    >>> X, y = make_multilabel_classification(random_state=0)
    >>> at_two = partial(precision_at_k_scorer, k=2)
    >>> cross_val_score(MLkNN(), X, y, scoring=at_two).shape
    (5,)
    """
    _check_label_names(estimator, y)
    return precision_at_k(y, label_scores(estimator, X), k, sample_weight=sample_weight)


def _check_order(y_true: ArrayLike, scores: ArrayLike) -> None:
    true, scored = column_names(y_true), column_names(scores)
    if true and scored and true != scored and set(true) == set(scored):
        raise ValueError("y_true and the scores have their labels in different orders.")


def _check_label_names(estimator: BaseEstimator, y: ArrayLike) -> None:
    if names := column_names(y):
        check_names(inner_model(estimator), "label", names, reset=False)


def _check_matrix(
    y_true: ArrayLike, scores: np.ndarray, name: str, for_classes: str
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Return the labels that are on, and those that are unknown."""
    y_true, unknown = split_unknown(y_true)
    labels = check_labels(y_true, len(scores))
    if labels.shape != scores.shape:
        raise ValueError(
            f"y_true must be a label matrix of the same shape as {name}, but the "
            f"shapes are {labels.shape} and {scores.shape}. For plain classes, use "
            f"sklearn.metrics.{for_classes}."
        )
    unknown = sparse.csr_array(labels.shape if unknown is None else unknown)
    return sparse.csr_array(labels, dtype=np.uint8), unknown
