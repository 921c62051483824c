"""The trees as an expert. This file alone knows the tree estimators' private steps.

The stack reads its input through the trees, once, and so takes whatever they take.
"""

from typing import Any

import numpy as np

from sklip._base.params import check_n_jobs, invalid_parameter
from sklip._input.schema import Schema
from sklip._input.tables import Table, read_table
from sklip._sgt.forest import Threads
from sklip.streams import _losses
from sklip.streams._losses import Loss
from sklip.trees import SGTClassifier, SGTRegressor

Estimator = SGTClassifier | SGTRegressor
#: The trees' encoded rows: a named tuple of `X`, `y` and `weight`, with `take`.
Samples = Any

_REGRESSION_KINDS = {
    "squared_error": _losses.SQUARED,
    "poisson": _losses.POISSON,
    "huber": _losses.HUBER,
    "absolute_error": _losses.PINBALL,
    "quantile": _losses.PINBALL,
}


def read_samples(
    trees: Estimator, *given: Any, streaming: bool
) -> tuple[Samples, Schema]:
    """Check and encode `X`, `y`, a classifier's `classes`, and `sample_weight`."""
    rows, schema = trees._samples(*given, streaming=streaming)
    if trees.__sklearn_is_fitted__():
        trees._current_settings()  # A parameter that is refused must change nothing.
    else:
        trees._start(rows, schema)
    return rows, schema


def read_rows(trees: Estimator, X: Any) -> tuple[Table, Schema]:
    """Encode rows to predict."""
    return read_table(trees, X, trees._stream.schema, learn=False)


def find_loss(trees: Estimator) -> Loss:
    """Return the loss of trees that have read some samples, or refuse it."""
    if not isinstance(trees.loss, str):
        expected = (
            "a tree estimator with a built-in loss, which compiled experts can share"
        )
        raise invalid_parameter("trees", expected, trees)
    if isinstance(trees, SGTRegressor):
        quantile = trees.quantile if trees.loss == "quantile" else 0.5
        return Loss(_REGRESSION_KINDS[trees.loss], float(quantile))
    is_softmax = trees._task()[0] == "classes"
    return Loss(_losses.SOFTMAX if is_softmax else _losses.LOGISTIC, 0.5)


def count_outputs(trees: Estimator) -> int:
    """Return the number of targets, labels or classes, but 1 for two classes."""
    return trees._task()[1]


def fitted_copy(trees: Estimator, rows: Samples, schema: Schema) -> Estimator:
    """Return trees like these that are grown on `rows` alone, as `fit` grows them."""
    twin = _shallow_copy(trees)
    twin._fit(rows, schema)
    return twin


def restarted_copy(trees: Estimator, rows: Samples, schema: Schema) -> Estimator:
    """Return trees like these that are ready for `rows`, and have learned nothing."""
    twin = _shallow_copy(trees)
    twin._start(rows, schema)
    return twin


def frozen_copy(trees: Estimator) -> Estimator:
    """Return a small copy that goes on predicting as the trees do now."""
    twin = _shallow_copy(trees)
    twin._stream = trees._stream.frozen()
    return twin


def _shallow_copy(trees: Estimator) -> Estimator:
    twin: Any = object.__new__(type(trees))  # `copy.copy` would copy the forest.
    twin.__dict__.update(vars(trees))
    return twin


def learn(trees: Estimator, rows: Samples, schema: Schema, out: np.ndarray) -> None:
    """Write a row's two raw outputs to `out`, and then learn it. See `predict`."""
    _write(trees._learn(rows, schema, respond=True), out)


def predict(trees: Estimator, X: Table, out: np.ndarray) -> None:
    """Write the raw outputs for rows to come, and those that suit the very next row."""
    with Threads(check_n_jobs(trees.n_jobs)) as threads:
        _write(trees._stream.predict(X, threads, both=True), out)


def _write(raw: np.ndarray, out: np.ndarray) -> None:
    out[..., : raw.shape[1]] = raw.transpose(0, 2, 1)
    out[..., raw.shape[1] :] = 0  # the logit of a reference class


def respond(trees: Estimator, raw: np.ndarray, method: str) -> np.ndarray:
    """Turn raw outputs of shape (n_rows, n_outputs) into what `method` returns."""
    return trees._respond(raw.T, method)
