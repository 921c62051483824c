"""What the trees learn from ordinary and from awkward data."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_iris
from sklearn.model_selection import cross_val_score

from sklip import SGTClassifier, SGTRegressor
from tests.trees import streams


def colours(n, seed=0):
    rng = np.random.default_rng(seed)
    colour = rng.choice(["red", "green", "blue", "grey"], n)
    frame = pd.DataFrame({"size": rng.random(n), "colour": colour})
    return frame, np.isin(colour, ["red", "blue"])


@pytest.mark.parametrize("n_estimators", [1, 10])
def test_defaults_learn_iris(n_estimators):
    model = SGTClassifier(n_estimators=n_estimators, random_state=0)
    assert cross_val_score(model, *load_iris(return_X_y=True), cv=3).mean() > 0.92


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("n_estimators", [1, 10])
def test_noise_gives_the_base_rate_and_tiny_trees(method, n_estimators):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(5000, 8)), rng.random(5000) < 0.2
    X[:, 0] = rng.integers(100, size=len(X))
    model = SGTClassifier(
        n_estimators=n_estimators, categorical_features=[0], random_state=0
    )
    getattr(model, method)(
        X, y, **({} if method == "fit" else {"classes": [False, True]})
    )
    assert np.abs(model.predict_proba(X)[:, 1] - 0.2).mean() < 0.03
    assert model.n_nodes_ <= 9 * n_estimators


def test_fit_finds_an_interaction_without_main_effects():
    X = np.random.default_rng(0).normal(size=(2000, 3))
    y = X[:, 0] * X[:, 1] > 0
    assert (
        SGTClassifier(random_state=0).fit(X[:1000], y[:1000]).score(X[1000:], y[1000:])
        > 0.9
    )


def test_sampling_small_gradients_keeps_rare_classes_calibrated():
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(200_000, 1))
    y = rng.random(len(X)) < np.where(X[:, 0], 0.2, 0.01)
    model = SGTClassifier(min_gradient=0.1, l2_regularization=0.01).partial_fit(
        X, y, [0, 1]
    )
    assert_allclose(model.predict_proba([[0], [1]])[:, 1], [0.01, 0.2], rtol=0.3)


def test_class_weights_move_probabilities_as_repeated_rows_would():
    X, y = np.zeros((2000, 1)), np.arange(2000) % 5 == 0
    for class_weight, expected in ({True: 2}, 1 / 3), ("balanced", 0.5):
        model = SGTClassifier(class_weight=class_weight, random_state=0).fit(X, y)
        assert model.predict_proba([[0]])[0, 1] == pytest.approx(expected, abs=0.02)


def test_each_label_gets_its_own_tree():
    X = streams.classes(3000)[0]
    Y = np.column_stack([X[:, 0] > 0.5, X[:, 3] > 0.8, np.zeros(len(X))]).astype(int)
    model = SGTClassifier().partial_fit(X, Y)
    assert model.apply(X).shape == model.predict_proba(X).shape == Y.shape
    assert model.score(X, Y) > 0.97


@pytest.mark.parametrize("side", [0, 1])
def test_missing_values_learn_their_side(side):
    X = np.random.default_rng(0).random((1000, 1))
    y = (X[:, 0] > 0.5).astype(int)
    X[::5], y[::5] = np.nan, side
    model = SGTClassifier(max_depth=1, random_state=0).fit(X, y)
    assert model.predict([[0.1], [np.nan], [0.9]]).tolist() == [0, side, 1]


def test_categories_are_matched_by_value_in_every_container():
    X, y = colours(3000)
    X.loc[::7, "colour"] = None
    expected = SGTClassifier().partial_fit(X, y, [False, True]).predict_proba(X)
    model = SGTClassifier()
    for k, rows in enumerate(np.split(np.arange(len(X)), [2, 100, 1500, 2000])):
        listed = np.roll(["red", "green", "blue", "grey", "unused"], k)
        chunk = X.iloc[rows].astype({"colour": pd.CategoricalDtype(listed)})
        model.partial_fit(chunk, y[rows], [False, True])
    assert_array_equal(model.predict_proba(X), expected)
    polars = pl.from_pandas(X)
    cast = polars.cast({"colour": pl.Categorical})
    for other in polars, cast, X.astype(object), X.to_numpy(), X.to_numpy().tolist():
        model = SGTClassifier().partial_fit(other, y, [False, True])
        assert_array_equal(model.predict_proba(other), expected)


def test_an_unseen_category_is_missing_and_a_late_one_is_learned():
    X, y = colours(6000)
    model = SGTClassifier().partial_fit(X[:2000], y[:2000], [False, True])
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
    model = getattr(SGTRegressor(max_memory_mb=5, random_state=0), method)(X, y)
    assert model.score(X, y) > 0.95
    assert model.memory_mb_ < 5


def test_nullable_columns_are_numbers_with_gaps():
    X, y = streams.values(1500)
    X[:, 1], X[::4, :2] = X[:, 1] > 0.5, np.nan
    frame = pd.DataFrame(X).astype({0: "Float64", 1: "boolean"})
    expected = SGTRegressor().partial_fit(X, y).predict(X)
    assert_array_equal(SGTRegressor().partial_fit(frame, y).predict(frame), expected)


@pytest.mark.parametrize(
    ("listed", "change", "message"),
    [
        (None, lambda X: X, "Column 'colour' of X is taken as numeric"),
        (["hue"], lambda X: X, "categorical_features"),
        ([2], lambda X: X, "categorical_features"),
        ([True], lambda X: X, "categorical_features"),
        ([1], lambda X: X.assign(size=pd.Timestamp(0)), "Column 'size' of X has dtype"),
        ([0], lambda X: sparse.eye(len(X)), "need dense X"),
    ],
)
def test_unusable_columns_are_named(listed, change, message):
    X, y = colours(20)
    with pytest.raises(ValueError, match=message):
        SGTClassifier(categorical_features=listed).fit(change(X), y)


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
    model = streams.feed(SGTClassifier(), X, y, 1000)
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
    model = SGTRegressor().partial_fit(blank, y[:n_blank])
    assert_array_equal(model.predict(X[-1:]), model.predict(blank[:1]))
    model = pickle.loads(pickle.dumps(model)).partial_fit(X[n_blank:], y[n_blank:])
    assert_array_equal(model.predict(X), SGTRegressor().partial_fit(X, y).predict(X))
    assert model.score(X[n_blank:], y[n_blank:]) > 0.95


def test_very_wide_data_gets_fewer_bins_so_that_every_class_can_split():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 1000)), np.arange(300) % 3
    X[np.arange(300), y] += 8
    model = SGTClassifier(max_memory_mb=5, max_epochs=3, random_state=0)
    assert model.fit(X[:150], y[:150]).score(X[150:], y[150:]) > 0.9
