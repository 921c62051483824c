"""The approximate search against the exact one."""

import pickle
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

from sklip import IBLR, BRkNN, ECCkNN, MLkNN
from sklip.multilabel._search.search import Search
from tests.multilabel.reference import FORESTS, KERNEL, make_data

faiss = pytest.importorskip("faiss")
HNSW = MLkNN(algorithm="hnsw")


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-30, 0), (1e30, 0), (1, 1e9)])
def test_the_graph_finds_the_neighbours_in_any_units(scale, offset, monkeypatch):
    X, y = make_data(1100)
    X = X * scale + offset
    exact = MLkNN().fit(X[:1000], y[:1000]).kneighbors(X[1000:])
    monkeypatch.setattr(Search, "_compare", lambda *_: pytest.fail("exact search"))
    found = clone(HNSW).fit(X[:1000], y[:1000]).kneighbors(sparse.csr_array(X[1000:]))
    assert np.mean(found[1] == exact[1]) > 0.99
    assert_allclose(found[0][:, 0], exact[0][:, 0])


@pytest.mark.parametrize(
    "model",
    [MLkNN(embedding=KERNEL), BRkNN(), IBLR(), ECCkNN(n_estimators=3, random_state=0)],
)
def test_copies_and_large_groups_stay_hidden(model):
    X, y = make_data(400)
    rows = np.r_[:400, :100]
    # Nearly all of a row's nearest are in its own group.
    data = X[rows], y[rows], X[rows, 0] > -1
    expected = clone(model).fit(*data).predict_proba(X + 0.1)
    found = clone(model).set_params(algorithm="hnsw").fit(*data).predict_proba(X + 0.1)
    assert_allclose(found, expected, atol=1e-3)


def test_chunks_threads_and_saving_give_one_model():
    X, y = make_data(1500, 40)
    n_threads, models = faiss.omp_get_max_threads(), [clone(HNSW), MLkNN(n_jobs=2)]
    for rows in np.split(np.arange(1400), [1, 300, 301, 900]):
        saved = pickle.dumps(models[1].set_params(algorithm="hnsw"))
        assert b"faiss" not in saved
        models[1] = pickle.loads(saved)
        for model in models:
            model.partial_fit(X[rows], y[rows])
    assert_array_equal(*(model.predict_proba(X) for model in models))
    assert_array_equal(*(model._search.graph.links for model in models))
    exact = MLkNN().fit(X[:1400], y[:1400]).kneighbors(X[1400:])[1]
    assert np.mean(models[0].kneighbors(X[1400:])[1] == exact) > 0.98
    assert faiss.omp_get_max_threads() == n_threads


def test_without_faiss_a_saved_model_opens_and_searches_exactly(monkeypatch):
    X, y = make_data()
    saved = pickle.dumps(clone(HNSW).fit(X, y))
    monkeypatch.setitem(sys.modules, "faiss", None)
    model = pickle.loads(saved)
    for call in lambda: model.predict(X), lambda: clone(HNSW).fit(X, y):
        with pytest.raises(ImportError, match="pip install faiss-cpu"):
            call()
    found = model.set_params(algorithm="brute").predict_proba(X)
    assert_allclose(found, MLkNN().fit(X, y).predict_proba(X))


def test_what_a_graph_cannot_do_is_refused():
    X, y = make_data()
    for params, rows, cause in [
        ({"metric": "cosine"}, X, "metric.*'euclidean' for algorithm"),
        ({"max_samples": 30}, X, "cannot drop rows"),
        ({}, sparse.csr_array(X), "needs dense rows"),
    ]:
        with pytest.raises(ValueError, match=cause):
            clone(HNSW).set_params(**params).fit(rows, y)


@pytest.mark.parametrize(("first", "later"), [("brute", "hnsw"), ("hnsw", "brute")])
def test_a_stream_changes_its_algorithm_only_if_the_votes_stay_alike(first, later):
    X, y = make_data()
    for model in MLkNN(embedding=KERNEL), BRkNN(embedding=FORESTS):
        model.set_params(algorithm=first).fit(X, y)
        model.set_params(algorithm=later).partial_fit(X + 1, y)
    model = MLkNN(algorithm=first, embedding=FORESTS).fit(X, y)
    with pytest.raises(ValueError, match="algorithm cannot change"):
        model.set_params(algorithm=later).partial_fit(X + 1, y)


def test_a_damaged_graph_is_refused():
    state = clone(HNSW).fit(*make_data(300)).__getstate__()
    graph = state["_search"]["graph"]
    links, lowest = graph["links"], graph["levels"].argmin()
    for change in [
        {"links": links[:-1]},
        {"links": links + 1},
        {"links": np.full_like(links, lowest)},
        {"levels": graph["levels"][:-1]},
        {"centre": graph["centre"][:-1]},
        {"entry": 300},
    ]:
        search = state["_search"] | {"graph": graph | change}
        with pytest.raises(ValueError, match="truncated or damaged"):
            MLkNN().__setstate__(state | {"_search": search})
