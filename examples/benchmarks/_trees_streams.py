"""Test-then-train runs of sklip's trees and river's, for `bench_trees.py`."""

import time
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

CHUNK = 1000


class Run(NamedTuple):
    """The predictions for all rows but the first chunk, and the speed."""

    predictions: np.ndarray
    rows_per_second: float


def shuffled(X, y, seed, n_rows=None):
    order = np.random.default_rng(seed).permutation(len(y))[:n_rows]
    return X.iloc[order], y[order]


def as_chunk_source(X):
    """Return an array if every column is numeric, or else the frame."""
    if isinstance(X, pd.DataFrame) and not (X.dtypes == "category").any():
        return np.ascontiguousarray(X.to_numpy())
    return X


def synthetic(n_rows, seed, n_classes=2):
    """Return a dense stream of 20 features, each class a mixture of Gaussians."""
    centres = np.random.default_rng(0).normal(size=(12 * n_classes, 20))
    centres[:, 10:] = 0
    rng = np.random.default_rng([1, seed])
    cluster = rng.integers(len(centres), size=n_rows)
    return centres[cluster] + 0.8 * rng.normal(size=(n_rows, 20)), cluster % n_classes


def hyperplane(n_rows, seed):
    """Return two classes on either side of a plane across 20 features, with noise."""
    rng = np.random.default_rng([2, seed])
    X = rng.random((n_rows, 20))
    score = (X - 0.5) @ np.random.default_rng(0).random(20)
    return X, (score + 0.1 * rng.normal(size=n_rows) > 0).astype(int)


def run_chunks(model, X, y):
    """Call `predict`, then `partial_fit`, on each chunk."""
    X, predictions = as_chunk_source(X), []
    chunks = [(X[i : i + CHUNK], y[i : i + CHUNK]) for i in range(0, len(y), CHUNK)]
    first = {"classes": np.unique(y)} if is_classifier(model) else {}
    start = time.process_time()
    model.partial_fit(*chunks[0], **first)
    for rows, targets in chunks[1:]:
        predictions.append(model.predict(rows))
        model.partial_fit(rows, targets)
    return Run(np.concatenate(predictions), len(y) / (time.process_time() - start))


def nominal_positions(X):
    """Return the keys that `run_river` gives to the categorical columns of a frame."""
    return np.flatnonzero(X.dtypes == "category").tolist()


def _as_dicts(X):
    if isinstance(X, pd.DataFrame):
        X = X.astype(dict.fromkeys(X.select_dtypes("number"), float)).to_numpy(object)
    else:
        X = X.astype(float)
    return [dict(enumerate(row)) for row in X.tolist()]


def run_river(model, X, y):
    """Call `predict_one`, then `learn_one`, on each row. Making dicts is not timed.

    They have river's fastest form: positions as keys, and floats for all numbers.
    """
    X, predictions, elapsed = as_chunk_source(X), [], 0.0
    for i in range(0, len(y), CHUNK):
        rows = _as_dicts(X[i : i + CHUNK])
        targets = y[i : i + CHUNK].tolist()
        start = time.process_time()
        for row, target in zip(rows, targets, strict=True):
            predictions.append(model.predict_one(row))
            model.learn_one(row, target)
        elapsed += time.process_time() - start
    return Run(np.array(predictions[CHUNK:], dtype=float), len(y) / elapsed)


def errors(runs, targets):
    """Return each run's share of wrong classes."""
    pairs = zip(runs, targets, strict=True)
    return [np.mean(run.predictions != y[CHUNK:]) for run, y in pairs]


def speeds(runs):
    return np.array([run.rows_per_second for run in runs])
