"""Certified accuracy, as a number and as a scorer."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sklip._base.arrays import to_dense
from sklip._base.params import Real, check_param
from sklip._base.saving import public
from sklip._input import labels
from sklip._input.inputs import MISSING_TARGET, check_sample_weight, weighted_mask
from sklip._input.targets import read_y
from sklip.lipschitz._layers import check_norm
from sklip.nets._analysis.certificates import radii
from sklip.nets._analysis.columns import Features
from sklip.nets._analysis.view import View
from sklip.nets._core import to_host, torch_defaults

_RADIUS = Real(0, closed="left")


@public("sklip.nets")
def certified_accuracy(
    model: Any,
    X: ArrayLike,
    y: ArrayLike,
    *,
    radius: float,
    norm: float = 2,
    features: Features = None,
    scales: Any = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the share of rows that are right, and provably stay so within `radius`.

    No attack of that size can bring the accuracy on these rows below it. A label set is
    right if all its labels are.

    Parameters
    ----------
    model, norm, features, scales
        As for :func:`certified_radius`.
    X : {array-like, sparse matrix, dataframe} of shape (n_samples, ...)
        Held-out rows.
    y : array-like of shape (n_samples,) or (n_samples, n_labels)
        Their classes or label sets.
    radius : float
        In the units of `scales`, or else of `X`. At 0 the result is the accuracy.
    sample_weight : array-like of shape (n_samples,), default=None
        Each row's weight in the share.

    Returns
    -------
    share : float
        Between 0 and the accuracy.

    See Also
    --------
    certified_accuracy_scorer : The same, for a search.
    plot_certified_accuracy : The same at every radius.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklip import LCCMLPClassifier
    >>> from sklip.nets import certified_accuracy
    >>> X, y = load_iris(return_X_y=True)
    >>> model = LCCMLPClassifier((16,), max_epochs=10, random_state=0).fit(X, y)
    >>> certified_accuracy(model, X, y, radius=0.2) < model.score(X, y)
    True
    """
    radius = check_param("radius", radius, _RADIUS)
    found, _ = radii_where_right(model, X, y, norm, features, scales, sample_weight)
    weights = check_sample_weight(sample_weight, len(found))
    return float(np.average(found >= radius, weights=weights))


@public("sklip.nets")
def certified_accuracy_scorer(
    radius: float, norm: float = 2, *, features: Features = None, scales: Any = None
) -> Callable[..., float]:
    """Return :func:`certified_accuracy` as a scorer, for ``scoring=`` in a search.

    Parameters
    ----------
    radius : float
        In the units of the rows that the search is given, or of `scales`. Around a
        pipeline these are the raw columns, not those that the net sees.
    norm, features, scales
        As for :func:`certified_radius`.

    Returns
    -------
    scorer : callable
        ``scorer(model, X, y, sample_weight=None)``. Higher is better.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.model_selection import GridSearchCV
    >>> from sklip import LCCMLPClassifier
    >>> from sklip.nets import certified_accuracy_scorer
    >>> X, y = load_iris(return_X_y=True)
    >>> net = LCCMLPClassifier((16,), max_epochs=10, random_state=0)
    >>> scorer = certified_accuracy_scorer(0.2)
    >>> search = GridSearchCV(net, {"max_norm": [2, 4]}, scoring=scorer, cv=2).fit(X, y)
    >>> bool(0 < search.best_score_ < 1)
    True
    """
    # Checked now, since a search would turn an error into a score of NaN.
    radius, norm = check_param("radius", radius, _RADIUS), check_norm(norm)
    options = {"radius": radius, "norm": norm, "features": features, "scales": scales}
    return partial(certified_accuracy, **options)


@torch_defaults()
def radii_where_right(
    model: Any,
    X: ArrayLike,
    y: ArrayLike,
    norm: float,
    features: Features,
    scales: Any,
    sample_weight: ArrayLike | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's radius, or NaN if its prediction is wrong, and `y` densely."""
    view = View(model, X, norm, features, scales)
    predicted = view.predictions
    if not len(predicted):
        raise ValueError("X has no rows, so it has no certified accuracy.")
    y, unknown = read_y(view.estimator, to_host(y), sample_weight, reset=False)
    truth = to_dense(labels.check_labels(y, len(predicted)))
    if unknown is not None and unknown[weighted_mask(sample_weight, len(truth))].sum():
        raise ValueError(f"A certified accuracy needs every label. {MISSING_TARGET}")
    if truth.shape != predicted.shape:
        raise ValueError(
            f"y has shape {truth.shape}, but the predictions have {predicted.shape}."
        )
    if isinstance(truth.flat[0], str) != isinstance(predicted.flat[0], str):
        raise ValueError(
            "y and the model's classes must both be text, or both be numbers. Got "
            f"{truth.item(0)!r} in y, and the class {predicted.item(0)!r}."
        )
    is_right = (predicted == truth).reshape(len(truth), -1).all(axis=1)
    return np.where(is_right, radii(view), np.nan), truth
