"""The log loss of a label matrix."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_array

from sklip._common.formats import public
from sklip._common.inputs import check_sample_weight
from sklip._common.labels import check_labels
from sklip._common.params import check_option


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
        The true labels, 0 or 1.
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
    check_option("multioutput", multioutput, ("sum", "uniform_average", "raw_values"))
    proba = check_array(y_proba, dtype=[np.float64, np.float32], input_name="y_proba")
    labels = check_labels(y_true, len(proba))
    if labels.shape != proba.shape:
        raise ValueError(
            "y_true must be a label matrix of the same shape as y_proba, but the "
            f"shapes are {labels.shape} and {proba.shape}. For plain classes, use "
            "sklearn.metrics.log_loss."
        )
    if proba.min() < 0 or proba.max() > 1:
        raise ValueError(
            "y_proba must hold probabilities, but ranges from "
            f"{proba.min():g} to {proba.max():g}."
        )
    eps = float(np.finfo(proba.dtype).eps)
    on = sparse.csr_array(labels).nonzero()
    likelihood = 1 - proba.astype(np.float64)
    likelihood[on] = proba[on]
    weights = check_sample_weight(sample_weight, len(proba))
    losses = -weights @ np.log(np.maximum(likelihood, eps)) / weights.sum()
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
    proba = estimator.predict_proba(X)
    if isinstance(proba, list):
        # A label that was constant in training has one column, for either class.
        columns = [
            p[:, 1] if p.shape[1] == 2 else p[:, 0] * estimator.classes_[label][0]
            for label, p in enumerate(proba)
        ]
        proba = np.column_stack(columns)
    return -float(label_log_loss(y, proba, sample_weight=sample_weight))
