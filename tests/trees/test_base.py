import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from sklip import SGTClassifier, SGTRegressor
from tests.trees import streams
from tests.trees.streams import colours


def test_categories_are_matched_by_value_in_every_container():
    X, y = colours(3000)
    X.loc[::7, "colour"] = None
    expected = (
        SGTClassifier(random_state=0).partial_fit(X, y, [False, True]).predict_proba(X)
    )
    model = SGTClassifier(random_state=0)
    for k, rows in enumerate(np.split(np.arange(len(X)), [2, 100, 1500, 2000])):
        listed = np.roll(["red", "green", "blue", "grey", "unused"], k)
        chunk = X.iloc[rows].astype({"colour": pd.CategoricalDtype(listed)})
        model.partial_fit(chunk, y[rows], [False, True])
    assert_array_equal(model.predict_proba(X), expected)
    polars = pl.from_pandas(X)
    cast = polars.cast({"colour": pl.Categorical})
    for other in polars, cast, X.astype(object), X.to_numpy(), X.to_numpy().tolist():
        model = SGTClassifier(random_state=0).partial_fit(other, y, [False, True])
        assert_array_equal(model.predict_proba(other), expected)


def test_an_unseen_category_is_missing_and_a_late_one_is_learned():
    X, y = colours(6000)
    model = SGTClassifier(random_state=0).partial_fit(X[:2000], y[:2000], [False, True])
    probe = pd.DataFrame({"size": [0.5, 0.5], "colour": ["teal", None]})
    unseen, missing = model.predict_proba(probe)
    assert_array_equal(unseen, missing)
    opposite = not model.predict(probe)[0]
    X.loc[2000::3, "colour"], y[2000::3] = "teal", opposite
    assert model.partial_fit(X[2000:], y[2000:]).predict(probe)[0] == opposite


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_thousands_of_categories_pool_the_rare_ones(method):
    rng = np.random.default_rng(0)
    code = np.where(rng.random(20_000) < 0.5, rng.integers(5000, size=20_000), 0)
    code = np.where(code == 0, 5000 + rng.integers(20, size=len(code)), code)
    X, y = pd.DataFrame({"id": code.astype(str)}), np.where(code >= 5000, code % 2, 0.5)
    model = getattr(
        SGTRegressor(max_memory_mb=5, max_epochs=4, random_state=0), method
    )(X, y)
    assert model.score(X, y) > 0.95
    assert model.memory_mb_ < 5


def test_nullable_columns_are_numbers_with_gaps():
    X, y = streams.values(1500)
    X[:, 1], X[::4, :2] = X[:, 1] > 0.5, np.nan
    frame = pd.DataFrame(X).astype({0: "Float64", 1: "boolean"})
    expected = SGTRegressor(random_state=0).partial_fit(X, y).predict(X)
    assert_array_equal(
        SGTRegressor(random_state=0).partial_fit(frame, y).predict(frame), expected
    )


def test_sparse_rows_give_the_dense_model():
    X, y = streams.classes(5000, n_classes=3)
    X[X < 0.3] = 0
    dense = SGTClassifier(n_estimators=5, random_state=0).partial_fit(X, y, [0, 1, 2])
    stored = streams.feed(
        SGTClassifier(**dense.get_params()), sparse.csr_array(X), y, 300
    )
    assert_allclose(stored.predict_proba(sparse.csc_matrix(X)), dense.predict_proba(X))


def test_a_million_sparse_columns_are_never_made_dense():
    rng, n = np.random.default_rng(0), 5000
    y = rng.integers(2, size=n)
    columns = np.column_stack([rng.integers(500, size=(n, 5)) * 2000, 7 + y]).ravel()
    X = sparse.csr_array((np.ones(6 * n), columns, np.arange(n + 1) * 6), (n, 10**6))
    model = streams.feed(SGTClassifier(random_state=0), X, y, 1000)
    assert model.score(X, y) == 1
    assert model.feature_importances_.argmax() in (7, 8)
    assert len(pickle.dumps(model)) < 12e6


@pytest.mark.parametrize("gap", [None, np.nan])
@pytest.mark.parametrize("n_blank", [1, 1500])
def test_a_column_takes_its_kind_from_its_first_values(gap, n_blank):
    X, is_warm = colours(6000)
    y = 2 * is_warm + X["size"].to_numpy()
    X.loc[: n_blank - 1] = np.nan
    blank = pd.DataFrame({name: [gap] * n_blank for name in X})
    model = SGTRegressor(random_state=0).partial_fit(blank, y[:n_blank])
    assert_array_equal(model.predict(X[-1:]), model.predict(blank[:1]))
    model = pickle.loads(pickle.dumps(model)).partial_fit(X[n_blank:], y[n_blank:])
    assert_array_equal(
        model.predict(X), SGTRegressor(random_state=0).partial_fit(X, y).predict(X)
    )
    assert model.score(X[n_blank:], y[n_blank:]) > 0.95


def test_importances_follow_the_explained_variance():
    X, y = streams.values(20_000)
    found = SGTRegressor(random_state=0).partial_fit(X, y).feature_importances_
    assert_allclose(found, [4 / 7, 3 / 7, 0, 0], atol=0.1)
