"""What is done to `y` before it is checked, be it classes, labels or values."""

from typing import Any

import numpy as np
from narwhals.dependencies import is_into_series
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score

from sklip._base.arrays import to_dense
from sklip._input import frames
from sklip._input.columns import are_names, check_names
from sklip._input.inputs import check_n_rows, check_n_targets, check_sample_weight
from sklip._input.partitions import collected_together


def add_labels(estimator: Any, y: Any) -> np.ndarray | None:
    """If `y` has more labels than a fitted classifier, return the old ones' places.

    `classes_` and `label_names_in_` then become those of `y`. Named labels go by name,
    and others come at the end. `read_y` refuses a `y` that lacks an old name.
    """
    classes: Any = getattr(estimator, "classes_", None)
    if classes is None or classes.ndim == 1:
        return None
    shape = y.shape if hasattr(y, "shape") else np.asarray(y, object).shape
    if len(shape) != 2 or shape[1] <= len(classes):
        return None
    places = np.arange(len(classes))
    if (old := getattr(estimator, "label_names_in_", None)) is not None:
        names = frames.column_names(y) or []
        if not ({*old} < {*names} and len({*names}) == len(names)):
            if are_names("label", names):
                return None
            raise ValueError(
                f"y has {shape[1]} labels, but the model was fitted with {len(old)} "
                "that have names. To add labels, pass a frame that names them all."
            )
        place_of = {name: j for j, name in enumerate(names)}
        places = np.array([place_of[name] for name in old])
        estimator.label_names_in_ = np.array(names, dtype=object)
    estimator.classes_ = np.tile(classes[0], (shape[1], 1))
    return places


def split_unknown(y: Any) -> tuple[Any, Any]:
    """Return a matrix with 0 in its missing cells, and a mask of those, as sparse.

    Any other `y`, such as one column, comes back as it is, with None.
    """
    if sparse.issparse(y):
        if y.ndim == 1 or y.shape[1] == 1 or y.dtype.kind != "f":
            return y, None
        values = sparse.csr_array(y, copy=True)
        values.sum_duplicates()
        unknown = values.astype(bool, copy=True)
        unknown.data = np.isnan(values.data)
        values.data[unknown.data] = 0
        unknown.eliminate_zeros()
        return (values, unknown) if unknown.nnz else (y, None)
    values = np.asarray(y, dtype=object if isinstance(y, list | tuple) else None)
    if values.ndim != 2 or values.shape[1] == 1 or values.dtype.kind not in "fO":
        return y, None
    if not (unknown := frames.missing_mask(values)).any():
        return y, None
    return frames.unboxed(np.where(unknown, False, values)), unknown


def read_y(
    estimator: Any,
    y: Any,
    sample_weight: ArrayLike | None = None,
    *,
    reset: bool,
    is_whole: bool = False,
    classes: Any = None,
) -> tuple[Any, Any]:
    """Record or check `label_names_in_`, and return as `split_unknown` does.

    A row of weight 0 that lacks its one target gets another row's, and so keeps its
    place. `classes` is that of `partial_fit`, and serves if no row has a class. If `y`
    `is_whole` training set, each of its columns must be known somewhere.
    """
    if frames.is_dask(y) and not hasattr(y, "chunks"):
        raise TypeError(
            f"y is a lazy Dask table, which {type(estimator).__name__} would compute "
            "apart from X. After a join, their rows could come in different orders. "
            "Compute the table first, and take X and y from that."
        )
    names, fitted = frames.column_names(y), getattr(estimator, "label_names_in_", ())
    if reset or names is not None or len(fitted) > 1:  # One target cannot be misplaced.
        check_names(estimator, "label", names, reset=reset)
    values, unknown = split_unknown(frames.for_numpy(y))
    if unknown is None:
        return _fill_weightless(estimator, values, sample_weight, classes), None
    if is_whole:
        counted = check_sample_weight(sample_weight, unknown.shape[0]) > 0
        if (never := unknown[counted].sum(axis=0) == counted.sum()).any():
            columns = getattr(estimator, "label_names_in_", np.arange(len(never)))
            raise ValueError(
                f"Column {columns[never].tolist()[0]!r} of y is never known: it is "
                "missing in every row that counts. Drop it, or give it some values."
            )
    return values, unknown


def _fill_weightless(estimator: Any, y: Any, sample_weight: Any, classes: Any) -> Any:
    if sample_weight is None or y is None:
        return y
    if sparse.issparse(y):
        if not np.isnan(y.sum()):
            return y
        y = y.toarray()  # It is one column, or `split_unknown` would have filled it.
    values = np.asarray(y, dtype=object if isinstance(y, list | tuple) else None)
    if values.ndim not in (1, 2) or not (missing := frames.missing_mask(values)).any():
        return y
    gaps = missing.reshape(len(values), -1).any(axis=1)
    weights = check_sample_weight(sample_weight, len(values), allow_all_zero=True)
    # NumPy would hold integer classes beside a gap as floats.
    values = frames.series_objects(y) if is_into_series(y) else values.copy()
    if gaps.all():
        known = getattr(estimator, "classes_", None) if classes is None else classes
        filler = 0 if known is None or values.ndim == 2 else next(iter(known), 0)
        values = values.astype(object)
    else:
        filler = values[np.where(gaps, -1, weights).argmax()]
    values[gaps & (weights == 0)] = filler
    return values


class SklipClassifierMixin(ClassifierMixin):
    """A classifier whose `score` reads `y` as its `fit` does."""

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """Return the share of rows whose class, or whole set of labels, is right.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows, in any form that `predict` takes.
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
            Their classes or labels. A row of weight 0 may lack them. Only the known
            labels of a row count, and a row with none is left out.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row.

        Returns
        -------
        accuracy : float
            The weighted mean accuracy.
        """
        predicted, y, by_row, by_cell = _scored(self, X, y, sample_weight)
        if by_cell is not None:
            predicted, by_row = predicted * (by_cell > 0), by_cell.max(axis=1)
        return accuracy_score(y, predicted, sample_weight=by_row)


class SklipRegressorMixin(RegressorMixin):
    """A regressor whose `score` reads `y` as its `fit` does."""

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """Return the coefficient of determination, R².

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows, in any form that `predict` takes.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Their targets. A row of weight 0 may lack them. Each of several targets is
            scored on the rows where it is known.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row.

        Returns
        -------
        r2 : float
            The mean over the targets.
        """
        predicted, y, by_row, by_cell = _scored(self, X, y, sample_weight)
        if by_cell is None:
            return r2_score(y, predicted, sample_weight=by_row)
        columns = zip(y.T, predicted.T, by_cell.T, strict=True)
        scores = [r2_score(a, b, sample_weight=w) for a, b, w in columns if w.any()]
        return float(np.mean(scores))


def _scored(estimator: Any, X: Any, y: Any, sample_weight: Any) -> tuple[Any, ...]:
    """Return the predictions, `y`, the rows' weights and, with gaps, the cells'."""
    predicted = estimator.predict(X)
    predicted, y, sample_weight = collected_together(predicted, y, sample_weight)
    y, unknown = read_y(estimator, y, sample_weight, reset=False)
    if unknown is None:
        # scikit-learn's metrics refuse numbers that are held as objects.
        is_objects = isinstance(y, np.ndarray) and y.dtype == object
        is_filled = is_objects and sample_weight is not None
        return predicted, np.array(y.tolist()) if is_filled else y, sample_weight, None
    check_n_rows(y.shape[0], len(predicted))
    check_n_targets(y.shape[1], predicted[0].size)
    weights = cell_weights(check_sample_weight(sample_weight, len(predicted)), unknown)
    if not weights.any():
        raise ValueError("y has no known cell to score: all are missing.")
    return predicted, y, sample_weight, weights


def cell_weights(sample_weight: np.ndarray, unknown: Any) -> np.ndarray:
    """Return a column of the rows' weights or, with `unknown` cells, 0 for each."""
    column = sample_weight[:, None]
    return column if unknown is None else column * ~to_dense(unknown)
