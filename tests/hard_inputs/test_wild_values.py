"""Values far from the rest, or far from 1."""

import warnings

import numpy as np
import pytest
from sklearn.base import clone, is_regressor

from tests.discovery import (
    CLASSIFIERS,
    NAMES,
    NETS,
    REGRESSORS,
    STREAMING,
    feed,
    quick,
    response,
)
from tests.hard_inputs.tools import OLD_SOLVER_OPTIONS, each, setup

CHUNKS = np.split(np.arange(6000), 12)


def smooth_problem(model):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(7000, 5))
    y = X[:, 0] + X[:, 1] * (X[:, 2] > 0) + 0.1 * rng.normal(size=7000)
    return X, y if is_regressor(model) else np.digitize(y, [-0.6, 0.6])


def spoilt(values, at, wild):
    values = values.copy()
    values[at] = wild
    return values


@each(NAMES)
def test_huge_features_never_give_silent_nan(name):
    model, X, y = setup(name)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.filterwarnings("ignore", OLD_SOLVER_OPTIONS)
        scores = response(model.fit(1e6 * (X + 3), y), 1e6 * (X + 3))
    assert np.isfinite(scores).all()
    assert all("scal" in str(warning.message).lower() for warning in caught)


@each(STREAMING)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_one_wild_value_does_no_lasting_harm_to_a_stream(name):
    def score(X_seen, y_seen):
        model = quick(name, learning_rate=0.01) if name in NETS else quick(name)
        for rows in CHUNKS:
            feed(model, X_seen[rows], y_seen[rows])
        return model.score(X[6000:], y[6000:])

    X, y = smooth_problem(quick(name))
    clean, scores = score(X, y), {}
    for row in (100, 4200):  # in the first chunk, and three chunks before the last
        scores["X", row] = score(spoilt(X, (row, 0), 999999), y)
        if name in REGRESSORS:
            scores["y", row] = score(X, spoilt(y, row, 1e6))
    assert clean > 0.6
    assert min(scores.values()) > clean - 0.06, scores


@each(CLASSIFIERS + REGRESSORS)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_one_wild_cell_does_not_ruin_a_fit(name):
    model = (
        quick(name, max_epochs=6, learning_rate=0.02) if name in NETS else quick(name)
    )
    X, y = smooth_problem(model)
    clean = clone(model).fit(X[:600], y[:600]).score(X[6000:], y[6000:])
    model.fit(spoilt(X[:600], (100, 0), 999999), y[:600])
    assert clean > 0.6
    assert model.score(X[6000:], y[6000:]) > clean - 0.06
