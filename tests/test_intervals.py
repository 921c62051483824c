"""`predict_interval` on the regressors. test_everyday.py has the law of coverage."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError

import sklip
from tests.discovery import NETS, RAW_TABLES, REGRESSORS, quick
from tests.hard_inputs.tools import each

ONLINE = [name for name in REGRESSORS if name not in NETS]


def problem(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4))
    return X, X[:, 0] + np.exp(X[:, 1] / 2) * rng.normal(size=n_rows)


def coverage(ends, y):
    return ((ends[..., 0] <= y) & (y <= ends[..., 1])).mean(axis=0)


def stream(model, X, y, size, weight=None):
    weight = np.ones(len(y)) if weight is None else weight
    for first in range(0, len(y), size):
        model.partial_fit(*(one[first : first + size] for one in (X, y, weight)))
    return model


def learn(name, how, X, y, weight=None):
    model = quick(name, early_stopping=True)
    return model.fit(X, y, weight) if how == "fit" else stream(model, X, y, 300, weight)


both_ways = pytest.mark.parametrize("how", ["fit", "stream"])


@each(REGRESSORS)
@both_ways
def test_each_target_has_its_own_interval(name, how):
    X, y = problem(5000)
    y = np.c_[y, 1e4 + 100 * np.random.default_rng(1).exponential(size=5000)]
    model = learn(name, how, X[:3000], y[:3000])
    ends = model.predict_interval(X[3000:], coverage=0.8)
    assert ends.shape == (2000, 2, 2)
    assert_allclose(coverage(ends, y[3000:]), 0.8, atol=0.07)
    assert_allclose(
        model.predict_interval(sparse.csr_array(X[3000:3001]), 0.8), ends[:1]
    )
    assert model.predict_interval(X[:0]).shape == (0, 2, 2)
    assert_array_equal(
        pickle.loads(pickle.dumps(model)).predict_interval(X[3000:], 0.8), ends
    )


@each(REGRESSORS)
@both_ways
def test_weightless_rows_and_an_outlier_leave_no_trace(name, how):
    X, y = problem(5000)
    weight = np.arange(3000) % 3 > 0
    spoiled = np.where(weight, y[:3000], 5.0 + 10 * y[:3000])
    spoiled[2000] = 1e9
    ends = learn(name, how, X[:3000], spoiled, weight).predict_interval(X[3000:])
    assert coverage(ends, y[3000:]) == pytest.approx(0.9, abs=0.05)


@each(sorted({*REGRESSORS} & {*RAW_TABLES}))
def test_the_width_follows_a_column_of_text(name):
    X, y = problem(3000)
    site = np.random.default_rng(1).choice(["a", "b", "c"], 3000)
    frame = pd.DataFrame({"x": X[:, 0], "site": site})
    y = X[:, 0] + np.where(site == "b", 5, 1) * X[:, 2]
    widths = np.diff(learn(name, "fit", frame, y).predict_interval(frame))
    assert widths[site == "b"].mean() > 3 * widths[site != "b"].mean()


@each(ONLINE)
@pytest.mark.parametrize("horizon", [1, 1000])
@pytest.mark.parametrize("n_rows", [300, 2500])
def test_chunks_do_not_matter(name, horizon, n_rows):
    def make():
        model = quick(name, drift=True)
        return model.set_params(**{"trees__" * ("Stack" in name) + "horizon": horizon})

    (X, y), whole = problem(n_rows), make()
    whole.test_then_train(X, y)
    cut = pickle.loads(pickle.dumps(stream(make(), X[:150], y[:150], 1)))
    ends = stream(cut, X[150:], y[150:], 77).predict_interval(X)
    assert np.isfinite(ends).all()
    assert_allclose(ends, whole.predict_interval(X), rtol=1e-9)


@each(ONLINE)
@pytest.mark.parametrize(("horizon", "ahead"), [(1, 1), (1000, 300)])
def test_the_coverage_holds_where_targets_come_in_runs(name, horizon, ahead):
    rng, n_rows = np.random.default_rng(0), 15_000 if ahead > 1 else 4000
    level = np.convolve(rng.normal(size=n_rows + 99), np.ones(100) / 5, "valid")
    X, y = np.c_[rng.normal(size=n_rows), np.arange(n_rows)], level
    y, covered = y + X[:, 0] + 0.5 * rng.normal(size=n_rows), []
    model = quick(name, drift=True)
    model.set_params(**{"trees__" * ("Stack" in name) + "horizon": horizon})
    model.partial_fit(X[:2000], y[:2000])
    step = max(ahead, 5)
    for first in range(2000, n_rows, step):
        rows = slice(first, first + ahead)
        covered.append(coverage(model.predict_interval(X[rows]), y[rows]))
        model.partial_fit(X[first : first + step], y[first : first + step])
    assert np.mean(covered) == pytest.approx(0.9, abs=0.04)


@both_ways
@pytest.mark.parametrize("is_stack", [False, True])
def test_counts_get_no_negative_end(how, is_stack):
    X = problem(6000)[0]
    y = np.random.default_rng(1).poisson(np.exp(1 + X[:, 0]))
    model = quick("SGTRegressor", loss="poisson", n_estimators=5)
    model = sklip.StreamStackingRegressor(model) if is_stack else model
    (model.fit if how == "fit" else model.partial_fit)(X[:3000], y[:3000])
    ends = model.predict_interval(X[3000:])
    assert ends.min() == 0
    assert coverage(ends, y[3000:]) == pytest.approx(0.9, abs=0.03)


@each(REGRESSORS)
@both_ways
def test_amounts_get_no_negative_end(name, how):
    X, y = problem(1500)
    assert learn(name, how, X, y.clip(0)).predict_interval(X).min() == 0


@each(REGRESSORS)
def test_a_young_stream_has_infinite_ends(name):
    X, y = problem(5)
    with pytest.raises(NotFittedError):
        quick(name).predict_interval(X)
    assert np.isinf(quick(name).partial_fit(X, y).predict_interval(X)).all()


def test_a_net_that_held_out_no_rows_says_how_to_get_intervals():
    X, y = problem(1000)
    model = quick("LCCMLPRegressor", early_stopping=False, n_bags=1).fit(
        X[:500], y[:500]
    )
    with pytest.raises(ValueError, match="early_stopping=True.*partial_fit"):
        model.predict_interval(X)
    assert np.isfinite(model.partial_fit(X[500:], y[500:]).predict_interval(X)).all()


@each(REGRESSORS)
def test_a_rejected_chunk_changes_no_interval(name):
    X, y = problem(1500)
    model = learn(name, "stream", X, y)
    before = model.predict_interval(X)
    with pytest.raises(ValueError, match="NaN"):
        model.partial_fit(X, np.r_[100 * y[1:], np.nan])
    assert_array_equal(model.predict_interval(X), before)


def test_a_loss_that_fails_late_in_a_chunk_changes_no_interval():
    class Picky:
        def gradient(self, y, raw):
            return np.where(y == 777, np.nan, raw - y)

        def hessian(self, y, raw):
            return np.ones_like(y)

    X, y = problem(1500)
    model = quick("SGTRegressor", loss=Picky(), n_estimators=1).partial_fit(X, y)
    before = model.predict_interval(X)
    with pytest.raises(ValueError, match="returned NaN"):
        model.partial_fit(X, np.r_[100 * y[1:], 777])
    assert_array_equal(model.predict_interval(X), before)


def test_dropping_the_statistics_keeps_the_intervals():
    for n_rows in 300, 1500:
        X, y = problem(n_rows)
        model = quick("SGTRegressor").partial_fit(X, y)
        before = model.predict_interval(X)
        assert_array_equal(model.drop_statistics().predict_interval(X), before)
