"""What is done to `y` before it is checked, be it classes, labels or values."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import ClassifierMixin, RegressorMixin

from sklip._input import frames
from sklip._input.columns import check_names
from sklip._input.inputs import check_sample_weight


def prepare_y(
    estimator: Any,
    y: Any,
    sample_weight: ArrayLike | None = None,
    *,
    reset: bool,
    classes: Any = None,
) -> Any:
    """Record or check `label_names_in_`, and return `y` with no gap at weight 0.

    A row of weight 0 that lacks its target gets another row's, and so keeps its place.
    `classes` is that of `partial_fit`, and serves if no row has a class.
    """
    names, fitted = frames.column_names(y), getattr(estimator, "label_names_in_", ())
    if reset or names is not None or len(fitted) > 1:  # One target cannot be misplaced.
        check_names(estimator, "label", names, reset=reset)
    y = frames.for_numpy(y)
    if sample_weight is None or y is None:
        return y
    if sparse.issparse(y):
        return _fill_sparse(y, sample_weight) if y.dtype.kind == "f" else y
    values = np.asarray(y, dtype=object if isinstance(y, list | tuple) else None)
    if values.ndim not in (1, 2) or not (missing := frames.missing_mask(values)).any():
        return y
    gaps = missing.reshape(len(values), -1).any(axis=1)
    weights = check_sample_weight(sample_weight, len(values), allow_all_zero=True)
    # NumPy would hold integer classes beside a gap as floats.
    values = frames.series_objects(y) if frames.is_series(y) else values.copy()
    if gaps.all():
        known = getattr(estimator, "classes_", None) if classes is None else classes
        filler = 0 if known is None or values.ndim == 2 else next(iter(known), 0)
        values = values.astype(object)
    else:
        filler = values[np.where(gaps, -1, weights).argmax()]
    values[gaps & (weights == 0)] = filler
    return values


def _fill_sparse(y: Any, sample_weight: ArrayLike) -> Any:
    weights = check_sample_weight(sample_weight, y.shape[0], allow_all_zero=True)
    y = y.tocoo(copy=True)
    y.data[np.isnan(y.data) & (weights[y.coords[0]] == 0)] = 0
    return y


class SklipClassifierMixin(ClassifierMixin):
    """A classifier whose `score` reads `y` as its `fit` does."""

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """Return the share of rows whose class, or whole set of labels, is right.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows, in any form that `predict` takes.
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
            Their classes or labels. A row of weight 0 may lack them.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row.

        Returns
        -------
        accuracy : float
            The weighted mean accuracy.
        """
        return super().score(X, scored_y(self, y, sample_weight), sample_weight)


class SklipRegressorMixin(RegressorMixin):
    """A regressor whose `score` reads `y` as its `fit` does."""

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """Return the coefficient of determination, R².

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows, in any form that `predict` takes.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Their targets. A row of weight 0 may lack them.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row.

        Returns
        -------
        r2 : float
            The mean over the targets.
        """
        return super().score(X, scored_y(self, y, sample_weight), sample_weight)


def scored_y(estimator: Any, y: Any, sample_weight: ArrayLike | None) -> Any:
    """Return `y` as `fit` reads it, for one of scikit-learn's metrics."""
    y = prepare_y(estimator, y, sample_weight, reset=False)
    # scikit-learn's metrics refuse numbers that are held as objects.
    is_objects = isinstance(y, np.ndarray) and y.dtype == object
    return np.array(y.tolist()) if is_objects and sample_weight is not None else y
