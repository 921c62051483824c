import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import SGDClassifier, SGDRegressor
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from sklip.pipeline import IncrementalPipeline

X, y = make_classification(n_samples=300, n_features=6, random_state=0)
CHUNKS = [(X[rows], y[rows]) for rows in np.split(np.arange(300), 3)]


def make(**options):
    steps = [
        ("scale", StandardScaler()),
        ("skip", "passthrough"),
        ("pca", PCA(3)),
        ("sgd", SGDClassifier(random_state=0)),
    ]
    return IncrementalPipeline(steps, **options)


@pytest.mark.parametrize("update", [False, True])
def test_equals_updating_each_step_by_hand(update):
    pipe = clone(make(update_transformers=update))
    scale, pca, sgd = StandardScaler(), PCA(3), SGDClassifier(random_state=0)
    weights = np.linspace(0.1, 2, 100)
    for i, (X_chunk, y_chunk) in enumerate(CHUNKS):
        pipe = pickle.loads(pickle.dumps(pipe))
        pipe.partial_fit(X_chunk, y_chunk, classes=[0, 1], sample_weight=weights)
        if i == 0 or update:
            scale.partial_fit(X_chunk)
        scaled = scale.transform(X_chunk)
        reduced = pca.transform(scaled) if i else pca.fit_transform(scaled)
        sgd.partial_fit(reduced, y_chunk, classes=[0, 1], sample_weight=weights)
    expected = sgd.decision_function(pca.transform(scale.transform(X)))
    np.testing.assert_allclose(pipe.decision_function(X), expected, rtol=1e-9)
    assert pipe["scale"].n_samples_seen_ == (300 if update else 100)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_rejected_chunk_changes_nothing(method):
    pipe = make(update_transformers=True).partial_fit(*CHUNKS[0], classes=[0, 1])
    scaler, before = pipe["scale"], pipe.decision_function(X)
    with pytest.raises(ValueError, match="NaN"):
        getattr(pipe, method)(X + 5, np.full(300, np.nan))
    assert_array_equal(pipe.decision_function(X), before)
    assert pipe["scale"] is scaler


def test_a_rejected_first_chunk_does_not_count_as_the_first():
    pipe = make()
    with pytest.raises(ValueError, match="classes"):
        pipe.partial_fit(X + 5, y + 7, classes=[0, 1])
    pipe.partial_fit(*CHUNKS[0], classes=[0, 1])
    np.testing.assert_allclose(pipe["scale"].mean_, CHUNKS[0][0].mean(axis=0))


def test_continues_after_fit_and_keeps_frozen_steps():
    scaler = StandardScaler().fit(X)
    pipe = IncrementalPipeline([("s", FrozenEstimator(scaler)), ("nb", GaussianNB())])
    pipe.set_params(update_transformers=True)
    pipe.fit(*CHUNKS[0]).partial_fit(*CHUNKS[1])
    assert pipe["nb"].class_count_.sum() == 200
    assert pipe["s"].n_samples_seen_ == 300


def test_text_and_regression():
    words = HashingVectorizer(alternate_sign=False, n_features=64)
    pipe = IncrementalPipeline([("words", words), ("nb", MultinomialNB())])
    pipe.partial_fit(["good film"], ["up"], classes=["down", "up"])
    pipe.partial_fit(["bad film"], ["down"])
    assert pipe.predict(["bad", "good"]).tolist() == ["down", "up"]
    pipe = IncrementalPipeline([("s", StandardScaler()), ("sgd", SGDRegressor())])
    assert pipe.partial_fit(X, X[:, 0]).score(X, X[:, 0]) > 0.5


def test_step_arguments():
    weights = np.arange(300.0)
    pipe = make().partial_fit(X, y, sgd__classes=[0, 1], scale__sample_weight=weights)
    np.testing.assert_allclose(pipe["scale"].mean_, np.average(X, 0, weights))
    with pytest.raises(ValueError, match="step__argument"):
        pipe.partial_fit(X, y, weights=weights)


def test_has_partial_fit_only_if_the_last_step_does():
    assert not hasattr(IncrementalPipeline([("svc", SVC())]), "partial_fit")


def test_a_truncated_pipeline_is_refused():
    state = IncrementalPipeline([("scale", StandardScaler())]).__getstate__()
    del state["steps"]
    with pytest.raises(ValueError, match="truncated or damaged: it lacks 'steps'"):
        IncrementalPipeline([]).__setstate__(state)
