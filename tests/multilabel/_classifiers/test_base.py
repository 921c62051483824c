"""What all four neighbour classifiers promise."""

import pickle
import tracemalloc
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.metrics import pairwise_distances
from sklearn.model_selection import cross_val_predict, cross_validate

from sklip import IBLR, BRkNN, ECCkNN, JaccardEmbedding, MLkNN
from sklip._base import memory as memory_checks
from tests.limits import refused
from tests.multilabel.reference import make_data


@pytest.fixture(params=[MLkNN, BRkNN, IBLR, ECCkNN])
def model(request):
    if request.param is ECCkNN:
        return ECCkNN(5, n_estimators=9, random_state=0)
    return request.param(5)


@pytest.mark.parametrize("threshold", [0.5, "f1", "cardinality"])
def test_layout_and_batch_do_not_matter(model, threshold):
    X, y = make_data(binary=True)
    model.set_params(threshold=threshold)
    expected = clone(model).fit(X[:45], y[:45]).predict(X[45:])
    model.fit(sparse.coo_matrix(X[:45]), sparse.csc_matrix(y[:45]))
    assert_array_equal(np.vstack([model.predict([row]) for row in X[45:]]), expected)


def test_precomputed_distances_cross_validate(model):
    X, y = make_data()
    expected = cross_val_predict(model, X, y, cv=2, method="predict_proba")
    model.set_params(metric="precomputed")
    proba = cross_val_predict(
        model, pairwise_distances(X), y, cv=2, method="predict_proba"
    )
    assert_allclose(proba, expected)


def test_plain_classes_are_normalised_one_hot_labels(model):
    X, codes = load_iris(return_X_y=True)
    names = np.array(["a", "b", "c"])[codes]
    by_label = clone(model).fit(X, np.eye(3)[codes]).predict_proba(X)
    model.set_params(threshold="cardinality").fit(X, names)
    assert_allclose(model.predict_proba(X), by_label / by_label.sum(1, keepdims=True))
    assert model.score(X, names) > 0.9


@pytest.mark.filterwarnings("error", "ignore:scipy.optimize:DeprecationWarning")
@pytest.mark.parametrize("threshold", [0.5, "f1", "cardinality"])
@pytest.mark.parametrize("embedding", [None, JaccardEmbedding("linear", max_iter=3)])
def test_constant_labels_and_empty_rows(model, threshold, embedding):
    X, y = make_data()
    model.set_params(threshold=threshold, embedding=embedding)
    assert not model.fit(X, 0 * y).predict(X).any()
    y[:, 0], y[:, 1] = 0, 1
    proba, predicted = model.fit(X, y).predict_proba(X), model.predict(X)
    assert ((proba > 0) & (proba < 1)).all()
    assert_array_equal(predicted[:, :2], y[:, :2])


def test_two_labels_can_be_scored_by_rank(model):
    X, y = make_data(120, n_features=3, n_labels=2)
    scoring = ["roc_auc", "average_precision"]
    scores = cross_validate(model, X, y, cv=2, scoring=scoring, error_score="raise")
    assert min(scores["test_roc_auc"]) > 0.75
    assert min(scores["test_average_precision"]) > 0.6


@pytest.mark.parametrize("n_rows", [2, 4])
@pytest.mark.parametrize("embedding", [None, JaccardEmbedding("linear", max_iter=3)])
def test_too_few_rows(model, n_rows, embedding):
    X, y = make_data(n_rows)
    usable = n_rows - isinstance(model, MLkNN | IBLR)
    model.set_params(threshold="cardinality", embedding=embedding)
    with pytest.warns(UserWarning, match=f"n_neighbors is 5.* only {usable} "):
        model.fit(X, y)
    assert model.kneighbors(X)[1].shape == (n_rows, usable)
    assert np.isfinite(model.predict_proba(X)).all()


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"n_neighbors": 0}, "n_neighbors"),
        ({"threshold": 1.5}, "threshold"),
        ({"threshold": "F1"}, "threshold"),
        ({"threshold": np.nan}, "threshold"),
        ({"metric": "nearby"}, "metric"),
        ({"metric_params": {"p": 1}}, "metric_params"),
        ({"embedding": "linear"}, "embedding"),
        ({"embedding": JaccardEmbedding(), "metric": "precomputed"}, "precomputed"),
        ({"embedding": JaccardEmbedding("cubic")}, "method"),
        ({"n_jobs": 1.5}, "n_jobs"),
    ],
)
def test_a_bad_parameter_leaves_the_model_as_it_was(model, params, message):
    X, y = make_data()
    expected = model.fit(X, y).predict_proba(X)
    with pytest.raises(ValueError, match=message):
        model.set_params(**params).fit(X[:30, :3], y[:30, :2])
    model.set_params(n_jobs=None)
    assert_array_equal(model.predict_proba(X), expected)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (MLkNN(smoothing=0), "smoothing"),
        (MLkNN(smoothing=1e308), "smoothing"),
        (MLkNN(smoothing=1e-320), "smoothing"),
        (BRkNN(smoothing=1e308), "smoothing"),
        (MLkNN(weights="far"), "weights"),
        (MLkNN(max_samples=1), "max_samples"),
        (ECCkNN(n_estimators=10**7), "n_estimators"),
        (MLkNN(smoothing="light"), "smoothing"),
        (BRkNN(smoothing=-1), "smoothing"),
        (ECCkNN(smoothing="light"), "smoothing"),
        (BRkNN(weights="far"), "weights"),
        (BRkNN(variant="c"), "variant"),
        (IBLR(C=0), "C"),
        (ECCkNN(n_estimators=0), "n_estimators"),
    ],
)
def test_own_parameters_are_checked(model, name):
    with pytest.raises(ValueError, match=f"'{name}' parameter"):
        model.fit(*make_data())


def test_the_rule_can_change_without_a_new_fit():
    X, y = make_data()
    model = MLkNN().fit(X, y).set_params(threshold="f1")
    assert_array_equal(model.predict(X), clone(model).fit(X, y).predict(X))
    with pytest.raises(NotFittedError, match="cardinality"):
        model.set_params(threshold="cardinality").predict(X)


def test_the_model_keeps_its_own_copy_of_the_data(model):
    X, y = make_data()
    queries = X.copy()
    expected = model.fit(X, y).predict_proba(queries)
    X[:], y[:] = 0, 0
    assert_array_equal(
        pickle.loads(pickle.dumps(model)).predict_proba(queries), expected
    )


@pytest.mark.parametrize(
    ("model", "cause"),
    [(MLkNN(20_000), "n_neighbors"), (ECCkNN(n_estimators=10**5), "n_estimators")],
)
def test_fits_that_cannot_fit_are_refused(model, cause):
    X, y = make_data(30_000, 1, 2)
    with refused(cause):
        model.fit(X, y)


def test_a_slow_search_is_announced():
    X, y = make_data(300_000, 1, 2)
    BRkNN(smoothing=0.1).fit(X, y)
    cost = "each of 300,000 rows.*max_samples"
    with warnings.catch_warnings(action="error"), pytest.raises(Warning, match=cost):
        MLkNN(smoothing=1).fit(X, y)


def test_output_that_cannot_fit_is_refused(monkeypatch):
    X, y = make_data()
    model = MLkNN().fit(X, y)
    monkeypatch.setattr(memory_checks, "memory_limit", lambda: 1000)
    with pytest.raises(MemoryError, match="60 rows and 4 labels"):
        model.predict_proba(X)


@pytest.mark.parametrize(
    "estimator", [MLkNN(), BRkNN(), JaccardEmbedding("linear", 2, max_iter=3)]
)
def test_sparse_input_is_not_densified(estimator):
    rng = np.random.default_rng(0)
    rows, ones = np.arange(9000) // 3, np.ones(9000)
    X, y = (
        sparse.csr_array((ones, (rows, rng.permutation(50_000)[:9000])), (3000, 50_000))
        for _ in range(2)
    )
    estimator.fit(X[:20], y[:20])
    tracemalloc.start()
    estimator.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000 * 50_000 / 2
