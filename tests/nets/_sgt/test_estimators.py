"""SGTNetwork and SGTNetworkRegressor."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_iris, make_multilabel_classification
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.pipeline import make_pipeline

from sklip import SGTNetwork, SGTNetworkRegressor
from tests.nets._sgt.models import frame, small


def test_defaults_work_on_150_rows():
    X, y = load_iris(return_X_y=True)
    assert SGTNetwork(random_state=0).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"passthrough": False},
        {"passthrough": False, "second_order": True, "leaf_learning_rate": 0},
    ],
)
def test_a_raw_frame_is_learned(params):
    model = small(dropout=0.1, **params).fit(*frame(2000))
    assert model.score(*frame(500, seed=1)) > 0.96
    assert model.feature_importances_.sum() == pytest.approx(1)
    assert model.feature_importances_[2] < 0.1


def test_many_targets_on_any_scale():
    X, y = frame(2000)
    targets = np.c_[1e9 + 1e6 * y, 1e-6 * X["noise"]]
    model = small(SGTNetworkRegressor).fit(X[:1500], targets[:1500])
    assert model.score(X[1500:], targets[1500:]) > 0.85


def test_the_scale_of_features_does_not_matter():
    X, y = load_iris(return_X_y=True)
    expected = small().fit(X, y).predict_proba(X)
    for moved in (1e6 * X + 1e9, 1e-6 * X):
        assert_allclose(small().fit(moved, y).predict_proba(moved), expected, atol=1e-6)


def test_noise_gives_the_base_rate_and_small_trees():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(2500, 5)), rng.random(2500) < 0.2
    models = [SGTNetwork(random_state=s).fit(X[:2000], y[:2000]) for s in range(2)]
    assert max(model.n_iter_ for model in models) < 15  # Of 25.
    proba = np.array([model.predict_proba(X[2000:])[:, 1] for model in models])
    assert np.abs(proba - 0.2).mean() < 0.05
    assert np.mean([model.module_.trees.n_leaves_ for model in models]) < 8


def test_label_sets_follow_the_threshold():
    X, y = make_multilabel_classification(400, n_classes=8, random_state=0)
    model = small().fit(X, y)
    by_f1, proba = model.predict(X), model.predict_proba(X)
    assert_array_equal(model.set_params(threshold=0.5).predict(X), proba > 0.5)
    f1 = [
        f1_score(y, p, average="samples", zero_division=1) for p in (by_f1, proba > 0.5)
    ]
    assert f1[0] > f1[1]


def test_transform_feeds_a_pipeline_with_named_features():
    network = small(n_estimators=3, max_features=1.0).set_output(transform="pandas")
    pipeline = make_pipeline(network, LogisticRegression()).fit(*frame(2000))
    assert pipeline.score(*frame(500, seed=1)) > 0.95
    assert list(pipeline[-1].feature_names_in_) == [f"sgtnetwork{k}" for k in range(3)]


@pytest.mark.filterwarnings("ignore:Most values in column")
@pytest.mark.parametrize("passthrough", [True, False])
def test_a_stream_takes_up_late_columns_and_categories(passthrough):
    model = small(passthrough=passthrough)
    for chunk in range(30):
        X, y = frame(500, chunk)
        if chunk < 3:
            X, y = X.assign(size=1.0, word="z"), X["noise"] > 0.5
        model.partial_fit(X, y, classes=[False, True])
    assert model.score(*frame(500, seed=99)) > 0.95


@pytest.mark.parametrize("second_order", [False, True])
def test_a_stream_of_frames_continues_exactly_after_saving(second_order):
    steady, saved = (small(second_order=second_order) for _ in range(2))
    for chunk, size in enumerate([3, 700, 90, 900]):
        steady.partial_fit(*frame(size, chunk), classes=[False, True])
        saved.partial_fit(*frame(size, chunk), classes=[False, True])
        saved = pickle.loads(pickle.dumps(saved))
    X = frame(200, seed=9)[0]
    assert_array_equal(saved.predict_proba(X), steady.predict_proba(X))


def test_dropping_statistics_saves_less_predicts_the_same_and_goes_on_learning():
    model, (X, y) = small(), frame(500, seed=99)
    with pytest.raises(NotFittedError):
        model.drop_statistics()
    model.partial_fit(*frame(1000), classes=[False, True])
    expected, size = model.predict_proba(X), len(pickle.dumps(model))
    saved = pickle.dumps(model.drop_statistics())
    assert len(saved) < size / 2
    loaded = pickle.loads(saved)
    assert_array_equal(loaded.predict_proba(X), expected)
    for one in model, loaded:
        one.partial_fit(*frame(10_000, seed=1))
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert loaded.score(X, y) > 0.95


@pytest.mark.parametrize("blank", [None, np.nan])
def test_columns_that_start_blank_take_the_kind_of_their_first_values(blank):
    X, y = frame(500)
    model = small().partial_fit(X.assign(word=blank, size=blank), y, classes=[0, 1])
    assert model.predict(X).shape == (500,)
    for chunk in range(25):
        model.partial_fit(*frame(500, chunk))
        if chunk < 2:
            model = pickle.loads(pickle.dumps(model))
    assert model.module_.trees.categorical_features == [0]
    assert model.score(*frame(500, seed=99)) > 0.95


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_features_that_the_sample_for_bins_misses_are_used(container, monkeypatch):
    monkeypatch.setattr("sklip._sgt.forest.layer._SAMPLE_VALUES", 100)
    monkeypatch.setattr("sklip._sgt.forest.layer._SAMPLE_ROWS", 4)
    word = np.arange(1000) % 20
    X, y = container(np.eye(20)[word] * np.tile([1, -1], 10)), word < 10
    assert small().fit(X, y).score(X, y) == 1


def test_the_trees_of_a_second_order_fit_can_be_trained_on():
    X, y = load_iris(return_X_y=True)
    layer = small(second_order=True).fit(X, y).module_.trees
    twin = pickle.loads(pickle.dumps(layer))
    for one in (layer, twin):
        one.train()(torch.tensor(X[:7])).sum().backward()
    assert_array_equal(
        *(one._trees.forest.compacted().stats["sums"] for one in (layer, twin))
    )


def test_thousands_of_categories_fit_in_little_memory():
    rng = np.random.default_rng(0)
    ids = rng.permutation(np.r_[np.arange(5000), rng.integers(10, size=5000)])
    X, y = pd.DataFrame({"id": ids.astype(str)}), ids < 5
    model = small(max_memory_mb=1)
    for _ in range(2):
        model.partial_fit(X, y, classes=[False, True])
    assert model.score(X, y) > 0.99
    assert model.module_.trees._trees.forest.nbytes <= 2**20


@pytest.mark.parametrize("form", ["pandas", "polars", "float32", "integers"])
def test_encoding_in_blocks_changes_nothing(form, monkeypatch):
    X, y = frame(300)
    X.loc[:200, ["size", "noise"]] = X.loc[:200, ["size", "noise"]].astype(np.float32)
    X = {
        "pandas": X,
        "polars": pl.from_pandas(X),
        "float32": X[["size", "noise"]].to_numpy(np.float32),
        "integers": (X[["noise"]].to_numpy() * 50).astype(int) + 2**40,
    }[form]
    whole = small(max_epochs=2).fit(X, y)
    expected = whole._check_X(X, reset=False), whole.predict_proba(X)
    monkeypatch.setattr("sklip._input.tables.BLOCK_VALUES", 100)
    model = small(max_epochs=2).fit(X, y)
    assert_array_equal(model._check_X(X, reset=False), expected[0])
    assert_array_equal(model.predict_proba(X), expected[1])
