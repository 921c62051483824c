"""Laws that every estimator keeps, with its defaults, on ordinary data."""

import functools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import is_regressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline

import sklip
from tests.discovery import (
    ANY_UNITS,
    NAMES,
    NETS,
    RAW_TABLES,
    REGRESSORS,
    STREAMING,
    default,
    feed,
    having,
    response,
)
from tests.hard_inputs.tools import each

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
EMBEDDINGS = having(lambda model: not hasattr(model, "predict"))
PROBABILISTIC = having(lambda model: hasattr(model, "predict_proba")) + EMBEDDINGS


def make(name):
    """Return the default estimator, only smaller; an embedding gets a classifier."""
    model = default(name)
    small = {"random_state": 0, "hidden_layer_sizes": (32,)}
    small |= {"max_norms": 2, "cv": 2}
    if name in EMBEDDINGS:
        small |= {"n_components": 3, "n_estimators": 10}
    known = model.get_params(deep=False)
    model.set_params(**{key: small[key] for key in small.keys() & known})
    return make_pipeline(model, sklip.MLkNN()) if name in EMBEDDINGS else model


def problem(name, n_rows, seed=0, noise=0.7):
    """Return rows, and noisy values or three classes that two columns decide."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 5))
    y = X[:, 0] + X[:, 1] + noise * rng.normal(size=n_rows)
    return X, y if name in REGRESSORS else np.digitize(y, [-0.7, 0.7])


def loss(model, X, y):
    """Return the log loss, or else the RMSE or the error rate."""
    if hasattr(model, "predict_proba"):
        return log_loss(y, model.predict_proba(X))
    if is_regressor(model):
        return np.sqrt(np.mean((model.predict(X) - y) ** 2))
    return 1 - model.score(X, y)


def new_rows(name):
    return problem(name, 2000, seed=1)


@functools.cache
def plain_loss(name):
    return loss(make(name).fit(*problem(name, 400)), *new_rows(name))


def stream(model, X, y, size):
    for first in range(0, len(y), size):
        feed(model, X[first : first + size], y[first : first + size])
    return model


@each(NAMES)
def test_a_fit_is_near_a_linear_model_where_that_is_right(name):
    peer = LinearRegression() if name in REGRESSORS else LogisticRegression()
    peer.fit(*problem(name, 400))
    has_same_loss = name in REGRESSORS + PROBABILISTIC
    X, y = new_rows(name)
    assert plain_loss(name) < 1.5 * (
        loss(peer, X, y) if has_same_loss else 1 - peer.score(X, y)
    )


@each(REGRESSORS)
@pytest.mark.parametrize("share", [1, 0.02], ids=["heavy tail", "mostly zeros"])
def test_a_total_is_kept(name, share):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 5))
    y = np.exp(0.5 * X[:, 0] + 1.5 * rng.normal(size=3000)) * (rng.random(3000) < share)
    assert make(name).fit(X, y).predict(X).sum() == pytest.approx(y.sum(), rel=0.02)


@each(REGRESSORS)
@pytest.mark.parametrize("n_fitted", [3000, 1000, 0], ids=["fit", "both", "stream"])
def test_intervals_cover_calm_and_noisy_rows(name, n_fitted):
    X, y = problem(name, 6000, noise=0)
    spread = np.exp(0.5 * X[:, 2])
    y, model = y + spread * np.random.default_rng(1).normal(size=6000), make(name)
    if n_fitted and "n_bags" not in model.get_params() and name in NETS:
        model.set_params(early_stopping=True)  # Or it would hold out no rows.
    if n_fitted:
        model.fit(X[:n_fitted], y[:n_fitted])
    stream(model, X[n_fitted:3000], y[n_fitted:3000], 250)
    low, high = model.predict_interval(X[3000:]).T
    is_covered = (low <= y[3000:]) & (y[3000:] <= high)
    assert is_covered.mean() == pytest.approx(0.9, abs=0.035)
    assert is_covered[spread[3000:] > 1.5].mean() > 0.78  # One width gives 0.7.
    assert (high - low).mean() < 1.3 * (2 * 1.645 * spread).mean()


@each(PROBABILISTIC)
def test_rare_classes_get_probabilities_no_worse_than_their_frequencies(name):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(4000, 5)), rng.choice(3, 4000, p=[0.9, 0.08, 0.02])
    frequencies = np.bincount(y[:600]) / 600
    baseline = -np.log(frequencies[y[600:]]).mean()
    assert loss(make(name).fit(X[:600], y[:600]), X[600:], y[600:]) < 1.1 * baseline


@each(REGRESSORS)
def test_a_rare_flag_is_believed(name):
    X, y = problem(name, 3000)
    X[:, 4] = np.arange(3000) % 120 == 7
    flagged = X[:, 4] == 1
    predicted = make(name).fit(X, y + 300 * flagged).predict(X)
    assert predicted[flagged].mean() == pytest.approx(300, rel=0.1)
    assert abs(predicted[~flagged].mean()) < 1


@each(NAMES)
def test_repeated_rows_do_no_harm(name):
    X, y = problem(name, 400)
    rows = np.random.default_rng(0).permutation(np.arange(400).repeat(4))
    model = make(name).fit(X[rows], y[rows])
    assert loss(model, *new_rows(name)) < 1.1 * plain_loss(name)


@each(NAMES)
def test_more_true_rows_do_no_harm(name):
    model = make(name).fit(*problem(name, 1000, seed=2))
    assert loss(model, *new_rows(name)) < 1.03 * plain_loss(name)


@each(sorted({*REGRESSORS} & {*STREAMING}))
def test_a_stream_follows_a_new_level(name):
    X, y = problem(name, 8000, noise=0.1)
    model = stream(make(name), X[:3000], 230 + y[:3000], 250)
    stream(model, X[3000:], np.zeros(5000), 250)
    assert np.abs(model.predict(X[:200])).mean() < 23


@each(STREAMING)
def test_the_size_of_chunks_hardly_matters(name):
    X, y = problem(name, 1000)
    losses = [loss(stream(make(name), X, y, n), *new_rows(name)) for n in (1, 10, 1000)]
    assert max(losses[:2]) < 1.1 * losses[2], losses


@each(STREAMING)
def test_small_chunks_do_not_undo_a_fit(name):
    model = make(name).fit(*problem(name, 400))
    for size in 1, 10:
        stream(model, *problem(name, 50 * size, seed=2 + size), size)
        assert loss(model, *new_rows(name)) < 1.05 * plain_loss(name), size


@each(NAMES)
def test_single_precision_gives_the_same_answers(name):
    hours = np.random.default_rng(0).integers(24, size=(400, 2))
    X = np.hstack([np.sin(hours * np.pi / 12), np.cos(hours * np.pi / 12)])
    X = np.c_[X, np.random.default_rng(1).normal(size=400)]
    y = hours[:, 0] // 8
    model = make(name).fit(X, y)
    expected = response(model, X)
    is_close = np.isclose(response(model, X.astype(np.float32)), expected, atol=1e-3)
    assert is_close.mean() > 0.98


@each(REGRESSORS)
@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1e6, 1e9)])
def test_the_unit_of_a_target_does_not_matter(name, scale, offset):
    (X, y), (X_new, y_new) = problem(name, 400), new_rows(name)
    model = make(name).fit(X, scale * y + offset)
    found = loss(model, X_new, scale * y_new + offset) / scale
    assert_allclose(found, plain_loss(name), rtol=0.05)


@each(ANY_UNITS)
def test_the_units_of_a_raw_table_do_not_matter(name):
    def converted(X, y):
        return X * [1e6, 1e-6, 1, 1.8, 60] + [0, 0, 1e6, 32, 1.7e9], y

    model = make(name).fit(*converted(*problem(name, 400)))
    found = loss(model, *converted(*new_rows(name)))
    assert_allclose(found, plain_loss(name), rtol=0.05)


@each(RAW_TABLES)
def test_categories_and_gaps_are_learned_from(name):
    def table(n_rows, seed):
        X, y = problem(name, n_rows, seed)
        frame = pd.DataFrame(X[:, 2:]).add_prefix("x")
        frame["grade"] = np.array([*"ebdac"])[np.digitize(X[:, 0], [-1, -0.3, 0.3, 1])]
        return frame.assign(reading=np.where(X[:, 1] > 0, np.nan, X[:, 1])), y

    model = make(name).fit(*table(400, 0))
    assert loss(model, *table(2000, 1)) < 1.3 * plain_loss(name)


@each(ANY_UNITS)
def test_gaps_first_seen_at_prediction_do_little_harm(name):
    X, y = new_rows(name)
    X[::2, 4] = np.nan
    model = make(name)
    if "radius" in model.get_params():  # It keeps numbers of one size in their units.
        model.set_params(encode=True)
    assert loss(model.fit(*problem(name, 400)), X, y) < 1.1 * plain_loss(name)


@each(NAMES)
def test_constant_and_id_columns_do_little_harm(name):
    def padded(X, y, first):
        ids = first + np.arange(len(y))
        if name not in RAW_TABLES:
            return np.c_[X, np.ones(len(y)), np.zeros(len(y))], y
        frame = pd.DataFrame(X).add_prefix("x")
        return frame.assign(one=1.0, site="a", id=ids, key=[f"k{i}" for i in ids]), y

    model = make(name).fit(*padded(*problem(name, 400), 0))
    assert loss(model, *padded(*new_rows(name), 400)) < 1.1 * plain_loss(name)
