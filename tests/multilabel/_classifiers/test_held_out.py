"""Classifiers with an embedding learn from rows that it has not seen."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_complex_data

from sklip import IBLR, BRkNN, ECCkNN, JaccardEmbedding, MLkNN
from sklip._input.folds import assign_folds, split_folds
from sklip.evaluation import label_log_loss
from sklip.multilabel._search.search import Search
from tests.multilabel import reference
from tests.multilabel.reference import FORESTS, KERNEL, LINEAR, make_data

MEMORISER = clone(FORESTS).set_params(regressor=KNeighborsRegressor(1))


def test_forests_give_out_of_bag_queries():
    X, y = make_data(70)
    model = MLkNN(5, embedding=FORESTS, smoothing=1).fit(X[:50], y[:50])
    points, y = model.embedding_.transform(X), y[:50]
    out_of_bag = model.embedding_.oob_embedding_
    held_out, votes = 0, 0
    for voters in points[:50], out_of_bag:
        held_out += reference.held_out_counts(voters, y, 5, out_of_bag)
        votes += reference.counts(voters, y, points[50:], 5)
    expected = reference.bayes(y, held_out, votes, 10)
    assert_allclose(model.predict_proba(X[50:]), expected)
    assert_allclose(pickle.loads(pickle.dumps(model)).predict_proba(X[50:]), expected)
    assert b"sklip.multilabel._" not in pickle.dumps(model)
    assert not hasattr(FORESTS, "regressors_")


def test_other_embeddings_are_cross_fitted():
    X, y = make_data(70)
    X, y, queries = X[:50], y[:50], X[50:]
    counts = np.empty_like(y)
    for train, test in split_folds(assign_folds(50, 5, np.random.default_rng(0))):
        points = clone(LINEAR).fit(X[train], y[train]).transform(X)
        for i in test:
            counts[i] = y[train[reference.neighbors(points[train], points[i], 5)]].sum(
                0
            )
    embed = clone(LINEAR).fit(X, y).transform
    expected = reference.mlknn(embed(X), y, embed(queries), 5, held_out=counts)
    model = MLkNN(5, embedding=LINEAR, smoothing=1).fit(X, y)
    assert_allclose(model.predict_proba(queries), expected)


def test_a_frozen_embedding_is_used_as_it_is():
    X, y = make_data(120)
    fitted = clone(LINEAR).fit(X[60:], y[60:])
    model = MLkNN(embedding=FrozenEstimator(fitted)).fit(X[:60], y[:60])
    plain = MLkNN().fit(fitted.transform(X[:60]), y[:60])
    assert_array_equal(model.kneighbors(X)[1], plain.kneighbors(fitted.transform(X))[1])


def test_input_that_no_embedding_takes_is_refused():
    check_complex_data("MLkNN", MLkNN(embedding=LINEAR))
    with pytest.raises(ValueError, match="sequence of rows; got str"):
        MLkNN(embedding=LINEAR).fit("one text", [0, 1])


@pytest.mark.parametrize("embedding", [FORESTS, LINEAR, MEMORISER])
@pytest.mark.parametrize(
    "classifier", [MLkNN, IBLR, BRkNN, partial(ECCkNN, n_estimators=9, random_state=0)]
)
def test_noise_gives_probabilities_near_the_prior(classifier, embedding):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(600, 150)), rng.random((600, 2)) < 0.3
    honest, naive = (
        label_log_loss(y[200:], model.fit(X[:200], y[:200]).predict_proba(X[200:]))
        for model in (
            classifier(embedding=embedding),
            make_pipeline(clone(embedding).set_params(cross_fit=False), classifier()),
        )
    )
    of_prior = label_log_loss(y[200:], np.full((400, 2), 0.3))
    assert honest < 1.1 * of_prior
    assert naive > 1.3 * of_prior


@pytest.mark.parametrize("embedding", [FORESTS, LINEAR, KERNEL])
@pytest.mark.parametrize("model", [MLkNN(), BRkNN(), IBLR(), ECCkNN(random_state=0)])
def test_an_embedding_overcomes_useless_features(model, embedding):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 8))
    y = X[:, :2] > 0
    X[:, 2:] *= 100
    model = clone(model).set_params(threshold="cardinality")
    plain = model.fit(X[:200], y[:200]).score(X[200:], y[200:])
    model.set_params(embedding=embedding).fit(X[:200], y[:200])
    assert model.score(X[200:], y[200:]) > plain + 0.3


def test_the_embedding_may_start_from_text():
    texts = ["red apple", "green apple", "red car", "green car"] * 6
    y = np.array([["red" in text, "car" in text] for text in texts])
    model = MLkNN(3, embedding=make_pipeline(TfidfVectorizer(), LINEAR)).fit(texts, y)
    assert model.predict(["a red apple"]).tolist() == [[True, False]]


def test_column_names_are_checked_through_the_embedding():
    X, y = make_data()
    frame = pd.DataFrame(X, columns=list("abcdef"))
    model = MLkNN(embedding=LINEAR).fit(frame, y)
    assert model.feature_names_in_.tolist() == list("abcdef")
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame[list("bacdef")])


def test_the_chains_seed_reaches_the_embedding():
    X, y = make_data()
    model = ECCkNN(embedding=JaccardEmbedding("linear", max_iter=5), random_state=0)
    first, second = (model.fit(X, y).embedding_.components_ for _ in range(2))
    assert_array_equal(first, second)


def test_memory_spares_repeated_fits(tmp_path, monkeypatch):
    X, y = make_data()
    expected = MLkNN(3, embedding=LINEAR).fit(X, y).predict_proba(X)
    model = MLkNN(7, embedding=LINEAR, memory=str(tmp_path)).fit(X, y)
    monkeypatch.setattr(JaccardEmbedding, "fit", lambda *_: pytest.fail("fitted again"))
    model.set_params(n_neighbors=3).fit(X, y)
    assert_array_equal(model.predict_proba(X), expected)


@pytest.mark.parametrize("embedding", [None, LINEAR, KERNEL])
@pytest.mark.parametrize("kind", [MLkNN, BRkNN, IBLR])
def test_a_sample_of_held_out_rows_does_as_well(kind, embedding, monkeypatch):
    X, y = make_data(1200)
    order = np.r_[y[:800, 0].argsort(), 800:1200]  # The sample must not be one end.
    X, y = X[order], y[order]
    model = kind(embedding=embedding, threshold="cardinality")
    of_all = label_log_loss(y[800:], model.fit(X[:800], y[:800]).predict_proba(X[800:]))
    n_searched, nearest = [], Search.nearest

    def counting(self, queries, *args):
        n_searched.append(len(queries))
        return nearest(self, queries, *args)

    monkeypatch.setattr(Search, "nearest", counting)
    monkeypatch.setattr("sklip.multilabel._classifiers.base._HELD_OUT_ROWS", 200)
    model.fit(X[:800], y[:800])
    assert sum(n_searched) == pytest.approx(200, abs=3)
    assert label_log_loss(y[800:], model.predict_proba(X[800:])) < 1.1 * of_all
    assert model.predict(X[800:]).sum() == pytest.approx(y[800:].sum(), rel=0.1)


def test_a_kernel_model_saves_its_rows_once_and_in_single_precision():
    X, y = make_data(200, 2, 200)
    model = MLkNN(5, embedding=clone(KERNEL).set_params(n_centers=5)).fit(X, y)
    points = model.embedding_.transform(X)
    assert_array_equal(model.kneighbors(X)[0][:, 0], 0)
    beside_votes = len(pickle.dumps(model)) - len(pickle.dumps(model._first_votes))
    assert beside_votes < points.nbytes
