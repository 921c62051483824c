import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import make_classification
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError, UnsetMetadataPassedError
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.feature_selection import RFE
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import SGDClassifier, SGDRegressor
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import MinMaxScaler, StandardScaler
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


@pytest.mark.parametrize("request_for", ["set_fit_request", "set_partial_fit_request"])
def test_metadata_is_routed_to_the_steps_that_request_it(request_for):
    weights = np.linspace(0.1, 3, 300)
    with config_context(enable_metadata_routing=True):
        pipe = make(update_transformers=True)
        getattr(pipe["sgd"], request_for)(sample_weight="cost")
        with pytest.raises(UnsetMetadataPassedError, match="StandardScaler"):
            pipe.partial_fit(X, y, [0, 1], sample_weight=weights)
        getattr(pipe["scale"], request_for)(sample_weight=True)
        for rows in np.split(np.arange(300), 3):
            given = {"sample_weight": weights[rows], "cost": weights[rows] ** 2}
            pipe.partial_fit(X[rows], y[rows], [0, 1], **given)
    plain = make(update_transformers=True)
    for rows in np.split(np.arange(300), 3):
        given = {"scale__sample_weight": weights[rows]}
        plain.partial_fit(X[rows], y[rows], [0, 1], weights[rows] ** 2, **given)
    assert_array_equal(pipe.decision_function(X), plain.decision_function(X))


@pytest.mark.parametrize("output", ["default", "pandas"])
@pytest.mark.parametrize("is_routed", [False, True])
def test_transformers_inside_composites_are_updated(output, is_routed):
    frame, weights = pd.DataFrame(X, columns=[*"abcdef"]), np.linspace(0.1, 3, 300)
    with config_context(enable_metadata_routing=is_routed, transform_output=output):
        scaler, sgd = StandardScaler(), SGDClassifier()
        if is_routed:
            scaler.set_fit_request(sample_weight=True)
            sgd.set_fit_request(sample_weight=False)
        columns = make_column_transformer(
            (make_pipeline("passthrough", scaler, MinMaxScaler()), ["b", "a"]),
            (make_union(PCA(1), MinMaxScaler()), make_column_selector("[cd]")),
            remainder=MinMaxScaler(),
        )
        steps = [("nested", make_pipeline(columns)), ("sgd", sgd)]
        pipe = IncrementalPipeline(steps, update_transformers=True)
        for rows in np.split(np.arange(300), 3):
            pipe.partial_fit(frame.iloc[rows], y[rows], [0, 1], weights[rows])
        with pytest.raises(ValueError, match="NaN"):
            pipe.partial_fit(frame + 5, np.full(300, np.nan))
    parts = pickle.loads(pickle.dumps(columns)).named_transformers_
    mean = np.average(X[:, [1, 0]], 0, weights if is_routed else None)
    np.testing.assert_allclose(parts["pipeline"][1].mean_, mean)
    assert parts["pipeline"][2].n_samples_seen_ == 300
    assert_array_equal(
        parts["featureunion"]["minmaxscaler"].data_max_, X[:, 2:4].max(0)
    )
    assert_array_equal(parts["remainder"].data_min_, X[:, 4:].min(0))


def test_a_transformer_that_cannot_be_reached_is_reported():
    steps = [("select", RFE(SGDClassifier())), ("nb", GaussianNB())]
    pipe = IncrementalPipeline(steps, update_transformers=True).fit(X, y)
    with pytest.warns(UserWarning, match="cannot reach 'estimator' inside RFE"):
        pipe.partial_fit(X, y)


def test_a_slice_keeps_the_options():
    part = make(update_transformers=True, transform_input=["X_val"])[:-1]
    assert (part.update_transformers, part.transform_input) == (True, ["X_val"])


def test_no_rows_change_nothing_and_give_empty_outputs():
    pipe = make().partial_fit(X[:0], y[:0], classes=[0, 1])
    with pytest.raises(NotFittedError):
        pipe.predict(X[:0])
    before = pickle.dumps(pipe.set_params(sgd__loss="log_loss").fit(X, y))
    assert pickle.dumps(pipe.partial_fit(X[:0], y[:0])) == before
    for method in (pipe.predict, pipe.predict_proba, pipe[:-1].transform):
        empty, full = method(X[:0]), method(X)
        assert (empty.shape, empty.dtype) == (full[:0].shape, full.dtype)
    assert not hasattr(pipe, "transform")


def test_has_partial_fit_only_if_the_last_step_does():
    assert not hasattr(IncrementalPipeline([("svc", SVC())]), "partial_fit")


def test_a_truncated_pipeline_is_refused():
    state = IncrementalPipeline([("scale", StandardScaler())]).__getstate__()
    del state["steps"]
    with pytest.raises(ValueError, match="truncated or damaged: it lacks 'steps'"):
        IncrementalPipeline([]).__setstate__(state)
