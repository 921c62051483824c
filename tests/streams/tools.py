"""Streams, small stacks and plain formulas for the tests of the stack."""

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from sklip import (
    SGTClassifier,
    SGTRegressor,
    StreamStackingClassifier,
    StreamStackingRegressor,
)
from sklip._sgt.losses import LOGISTIC, SOFTMAX, SQUARED, BuiltinLoss
from sklip.streams._targets import Targets

TASKS = ["binary", "classes", "labels", "regression", "targets"]
LOSSES = {
    "softmax": BuiltinLoss(SOFTMAX),
    "logistic": BuiltinLoss(LOGISTIC),
    "squared": BuiltinLoss(SQUARED),
}


def stack(task, window=600, **tree_params):
    """Return a seeded stack with few trees."""
    params = {"n_estimators": 2, "drift": True, "max_epochs": 3} | tree_params
    if task in ("regression", "targets"):
        kind, trees = StreamStackingRegressor, SGTRegressor(**params)
    else:
        kind, trees = StreamStackingClassifier, SGTClassifier(**params)
    return kind(trees, window=window, random_state=0)


def target(task, signal):
    if task == "binary":
        return (signal > 0).astype(int)
    if task == "classes":
        return np.digitize(signal, [-0.6, 0.6])
    if task == "labels":
        return (signal[:, None] > [-0.5, 0, 1]).astype(int)
    return signal if task == "regression" else np.c_[signal, 1000 * signal**2]


def plane(task, n_rows=2000, n_features=4, seed=0):
    """Return rows, and a target that is linear in the first two columns."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features))
    return X, target(task, X[:, 0] - X[:, 1] + 0.1 * rng.normal(size=n_rows))


def messy(task, n_rows=1800, seed=0):
    """Return a raw frame, a target that drifts half-way, and weights with zeros."""
    rng = np.random.default_rng(seed)
    x, order = rng.normal(size=(n_rows, 2)), np.arange(n_rows)
    shop = rng.integers(4, size=n_rows) + order // 500
    X = pd.DataFrame(
        {
            "when": pd.date_range("2024-01-01", periods=n_rows, freq="h"),
            "price": np.where(rng.random(n_rows) < 0.1, np.nan, 1e4 * x[:, 0]),
            "size": x[:, 1],
            "shop": [f"shop {i}" for i in shop],
            "late": np.where(order < 700, np.nan, x[:, 1] ** 2),
        }
    )
    signal = np.where(order < n_rows // 2, 1, -1) * x[:, 0] + x[:, 1] + shop % 2 - 0.5
    weight = rng.choice([0, 1, 1, 1, 1, 3.0], n_rows)
    weight[0] = 1
    return X, target(task, signal), weight


def method_of(model):
    return "predict_proba" if hasattr(model, "predict_proba") else "predict"


def respond(model, X):
    return getattr(model, method_of(model))(X)


def run(model, X, y, weight=None, cuts=(), classes=None):
    """Return the responses of `test_then_train` on the chunks between `cuts`."""
    given, responses = {"response_method": method_of(model)}, []
    if hasattr(model, "predict_proba") and y.ndim == 1:
        given["classes"] = np.unique(y) if classes is None else classes
    for first, stop in zip([0, *cuts], [*cuts, len(y)], strict=True):
        rows = slice(first, stop)
        given["sample_weight"] = None if weight is None else weight[rows]
        responses.append(model.test_then_train(X[rows], y[rows], **given))
    return np.concatenate(responses)


def random_targets(loss, n_rows, rng, n_outputs=3):
    """Return weighted targets for four rows in five."""
    is_learned = rng.random(n_rows) < 0.8
    y = rng.normal(size=(is_learned.sum(), n_outputs))
    if loss.kind != SQUARED:
        y = 1.0 * (y > 0 if loss.kind == LOGISTIC else y == y.max(axis=1)[:, None])
    return Targets(is_learned, y, rng.uniform(0.5, 2, (len(y), 1)))


def gradient_and_hessian(loss, raw, y):
    """Return the derivatives of the loss in the raw outputs; the second is a matrix."""
    if loss.kind == SQUARED:
        return raw - y, np.eye(len(y))
    if loss.kind == LOGISTIC:
        return expit(raw) - y, np.diag(expit(raw) * expit(-raw))
    p = softmax(raw)
    return p - y, np.diag(p) - np.outer(p, p)
