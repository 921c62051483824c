"""An outlier leaves no trace, and what is only rare or new is learned."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from sklip import LCCMLPRegressor
from sklip.nets._core.outliers import find_outliers, largest_cells
from tests.discovery import feed, response, sample
from tests.nets._core.models import NETS, fixed, small


def spoil(name, where, row, value):
    """Return a net, a sample with an outlier, and weights that leave its row out."""
    model = fixed(name)
    if "encode" in model.get_params():  # An encoded cell is bounded, and does no harm.
        model.set_params(encode=False)
    X, y = sample(model)
    (X[:, 0] if where == "X" else y)[row] = value
    return model, X, y, (np.arange(len(y)) != row).astype(float)


def stream(model, X, y, size, weights=None):
    for first in range(0, len(y), size):
        rows = slice(first, first + size)
        feed(model, X[rows], y[rows], sample_weight=weights and weights[rows])
    return model


CASES = [(name, "X") for name in NETS if not name.startswith("SGT")]
CASES += [(name, "y") for name in NETS if name.endswith("Regressor")]


@pytest.mark.parametrize(("name", "where"), CASES)
def test_an_outlier_counts_as_little_as_a_row_of_weight_zero(name, where):
    for row, value in (7, -999), (70, 1e30):
        model, X, y, weights = spoil(name, where, row, value)
        if name.endswith("CV"):
            model.set_params(max_norms=[3.0], calibrate=False)
        twin = pickle.loads(pickle.dumps(model))
        stream(model, X, y, 50)
        stream(twin, X, y, 50, list(weights))
        assert_array_equal(response(model, X[100:]), response(twin, X[100:]))
    model.fit(X, y), twin.fit(X, y, weights)
    assert_array_equal(response(model, X[100:]), response(twin, X[100:]))


@pytest.mark.filterwarnings("ignore:The largest value in X")
@pytest.mark.parametrize("where", ["X", "y"])
@pytest.mark.parametrize("row", [0, 1, 5])
def test_a_stream_starts_again_if_one_of_its_first_single_rows_was_an_outlier(
    where, row
):
    model, X, y, _ = spoil("LCCMLPRegressor", where, row, 1e6)
    stream(model, X[:12], y[:12], 1)
    assert model.n_iter_ < 12
    for _ in range(30):
        model.set_params(learning_rate=0.02).partial_fit(X[12:], y[12:])
    assert model.score(X[12:], y[12:]) > 0.9


def test_a_saved_model_still_knows_its_values():
    model = small(LCCMLPRegressor)
    X, y = sample(model)
    loaded = pickle.loads(pickle.dumps(model.fit(X, y)))
    loaded.partial_fit(X[:1] + np.eye(5)[2] * 999999, y[:1]).partial_fit(
        X[:1], [-1e300]
    )
    assert_array_equal(loaded.predict(X), model.predict(X))


def left_out(values, size, as_target):
    """Return the rows that are left out, when they come in chunks."""
    seen, found = None, []
    noise = np.random.default_rng(1).normal(size=(len(values), 3))
    for first in range(0, len(values), size):
        rows = slice(first, first + size)
        column = values[rows, None]
        sizes = largest_cells(np.c_[noise[rows], column])
        tables = (None, column) if as_target else (sizes, None)
        seen, is_outlier, _ = find_outliers(seen, *tables)
        found += list(first + np.flatnonzero(is_outlier))
    return found


def real_columns(n=10_000):
    rng = np.random.default_rng(0)
    rare = (np.arange(n) % 1000 == 700).astype(float)
    return {
        "prices": rng.lognormal(10, 1.5, n),
        "counts": rng.negative_binomial(0.1, 0.02, n).astype(float),
        "claims": rng.lognormal(0, 1, n) * (rng.random(n) < 0.03),
        "indicator": (rare - rare.mean()) / rare.std(),
        "trend": np.exp(np.linspace(0, 20, n)),
        "constant": np.full(n, 5.0),
    }


@pytest.mark.parametrize("as_target", [False, True])
@pytest.mark.parametrize("size", [20, 1000, 10_000])
@pytest.mark.parametrize("kind", real_columns())
def test_real_tails_are_kept_and_outliers_among_them_are_not(kind, size, as_target):
    values = real_columns()[kind]
    # The first of a kind may come before there is any other like it.
    assert len(left_out(values, size, as_target)) <= (size < len(values))
    if (kind, as_target) != (
        "constant",
        True,
    ):  # That has no scale to measure an outlier by.
        values[[8800, 9500]] = 1e4 * values.max()
        assert {8800, 9500} <= set(left_out(values, size, as_target))


@pytest.mark.parametrize("as_target", [False, True])
@pytest.mark.parametrize(("size", "most"), [(1, 6), (100, 0)])
def test_a_new_level_is_taken_up_at_once(size, most, as_target):
    values = np.random.default_rng(0).normal(size=600) + 1e6 * (np.arange(600) >= 350)
    assert len(left_out(values, size, as_target)) <= most


def test_the_start_of_a_long_fit_is_not_forgotten():
    values = np.random.default_rng(0).normal(size=120_000)
    values[:1000] *= 100
    assert not left_out(values, len(values), as_target=True)


def test_a_rare_large_effect_is_learned():
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=4000), np.arange(4000) % 400 == 0]
    y = X[:, 0] + 300 * X[:, 1]
    model = small(LCCMLPRegressor, max_norm=None, max_epochs=15, learning_rate=0.05)
    assert model.fit(X, y).predict([[0, 1]])[0] == pytest.approx(300, rel=0.2)


def test_sparse_rows_have_the_largest_cells_of_their_dense_form():
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(60, 7)) * (rng.random((60, 7)) < 0.2)).astype(np.float32)
    X[[0, -1]] = 0
    expected = np.abs(X).max(axis=1)
    for form in X, sparse.csr_array(X):
        assert_array_equal(largest_cells(form), expected)
    assert not largest_cells(sparse.csr_array(0 * X)).any()
