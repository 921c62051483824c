"""Cells of `y` that nobody knows, and labels that arrive late."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import average_precision_score, r2_score

import sklip
from sklip._input import targets
from tests.discovery import (
    CLASSIFIERS,
    MULTILABEL,
    MULTIOUTPUT,
    REGRESSORS,
    STREAMING,
    WEIGHTED,
    quick,
    response,
)
from tests.hard_inputs.tools import also, each

LABELS = also(also(MULTILABEL, CLASSIFIERS), WEIGHTED)
TARGETS = also(MULTIOUTPUT, REGRESSORS)


def problem(name, n_rows=300):
    """Return rows, three labels or targets, and those with 40% of the cells hidden."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 4))
    y = X[:, :3] + 0.3 * rng.normal(size=(n_rows, 3))
    y = y * [1, 1e3, 1e-3] + [10, 1e6, 1] if name in REGRESSORS else 1.0 * (y > 0.5)
    return X, y, np.where(rng.random(y.shape) < 0.4, np.nan, y)


def stream(model, X, y, size):
    for first in range(0, len(y), size):
        model.partial_fit(X[first : first + size], y[first : first + size])
    return model


@each(LABELS + TARGETS)
def test_the_value_that_stands_in_for_an_unknown_cell_cannot_matter(name, monkeypatch):
    X, _, y = problem(name)
    model, split = quick(name), targets.split_unknown

    def learned():
        fitted = clone(model).fit(X[:200], y[:200]).partial_fit(X[200:], y[200:])
        return response(fitted, X), response(stream(clone(model), X, y, 150), X)

    def split_with_ones(y):
        values, unknown = split(y)
        return values if unknown is None else values + unknown, unknown

    expected = learned()
    monkeypatch.setattr(targets, "split_unknown", split_with_ones)
    monkeypatch.setattr("sklip.nets._core.classifier.split_unknown", split_with_ones)
    assert_allclose(learned(), expected, rtol=1e-6, atol=1e-6)


@each(LABELS + TARGETS)
def test_a_column_that_is_never_known_is_refused_by_fit_alone(name):
    X, _, y = problem(name)
    model, y = quick(name), pd.DataFrame(y, columns=[*"uvw"]).assign(v=np.nan)
    with pytest.raises(ValueError, match="Column 'v' of y is never known"):
        model.fit(X, y)
    assert np.isfinite(response(model.partial_fit(X, y), X)).all()


@each(LABELS)
def test_every_form_of_unknown_label_gives_the_same_model(name):
    X, _, y = problem(name)
    model = quick(name, class_weight="balanced")
    expected = response(model.fit(X, y), X)
    for labels in sparse.csr_matrix(y), pd.DataFrame(y).astype("boolean"):
        assert_array_equal(response(model.fit(X, labels), X), expected)
    assert model.predict(X).dtype == bool


@pytest.mark.parametrize("name", ["SGTClassifier", "SGTRegressor"])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_tree_that_cannot_grow_is_that_of_the_known_rows(name, method):
    X, _, y = problem(name, 256)
    model = quick(name, n_estimators=1, n_bags=1, grace_period=10**9)
    found = response(getattr(clone(model), method)(X, y), X[:1])[0]
    for k, known in enumerate(~np.isnan(y.T)):
        alone = clone(model).fit(X[known], y[known, k])
        error = found[k] - response(alone, X[:1]).ravel()[-1]
        assert abs(error) < (0.005 if method == "fit" else 0.1) * y[known, k].std()


@pytest.mark.parametrize("loss", ["absolute_error", "huber", "poisson", "gamma"])
@pytest.mark.parametrize("name", ["SGTRegressor", "StreamStackingRegressor"])
def test_every_loss_learns_from_the_known_targets(name, loss):
    X, truth, y = problem(name, 3000)
    truth, y = ((one - [10, 1e6, 1]) / [1, 1e3, 1e-3] + 6 for one in (truth, y))
    key = "loss" if name == "SGTRegressor" else "trees__loss"
    model = getattr(sklip, name)(random_state=0).set_params(**{key: loss})
    assert r2_score(truth, stream(model, X, y, 1000).predict(X)) > 0.7


@each(TARGETS)
def test_a_target_that_is_first_known_late_is_learned(name):
    X, truth, y = problem(name, 5000)
    y[:1500, 1] = np.nan
    model = stream(getattr(sklip, name)(random_state=0), X, y, 250)
    assert r2_score(truth, model.predict(X), multioutput="raw_values").min() > 0.7


@each(TARGETS)
def test_targets_that_are_first_known_late_soon_have_intervals(name):
    X, truth, y = problem(name, 2500)
    y[:1300, :2], y[1300, :2] = np.nan, truth[1300, :2]
    model = stream(getattr(sklip, name)(random_state=0), X, y, 100)
    low, high = np.moveaxis(model.predict_interval(X), 2, 0)
    assert ((low <= truth) & (truth <= high)).mean(axis=0).min() > 0.8
    assert ((high - low).mean(axis=0) < 4 * truth.std(axis=0)).all()


def test_chunks_do_not_matter_around_a_late_target():
    X, _, y = problem(name := "StreamStackingRegressor")
    y[:130, 1], y[:170, 2] = np.nan, np.nan
    first, second = (stream(quick(name), X, y, n).predict(X) for n in (300, 7))
    assert_allclose(first, second)


@each(also(LABELS, STREAMING))
@pytest.mark.parametrize("start", ["fit", "partial_fit"])
def test_old_labels_stay_as_they_are_when_one_is_added(name, start):
    X, _, y = problem(name, 1100)
    y = pd.DataFrame(y, columns=[*"uvw"])
    model = getattr(quick(name), start)(X, y[["u", "v"]])
    before = model.predict_proba(X)
    with pytest.raises(ValueError, match="yet now missing"):
        model.partial_fit(X, y.assign(z=0)[["u", "w", "z"]])
    model.partial_fit(X[:5], y[["v", "w", "u"]][:5], sample_weight=np.zeros(5))
    assert model.label_names_in_.tolist() == ["v", "w", "u"]
    assert_allclose(model.predict_proba(X)[:, [2, 0]], before, atol=1e-6)
    loaded = pickle.loads(pickle.dumps(model))
    for one in model, loaded:
        one.partial_fit(X[:200], y[["v", "w", "u"]][:200])
    assert_allclose(loaded.predict_proba(X), model.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("name", ["SGTClassifier", "StreamStackingClassifier"])
@pytest.mark.parametrize("n_early", [100, 1100])
def test_chunks_do_not_matter_around_a_late_label(name, n_early):
    X, _, y = problem(name, 1500)
    models = [stream(quick(name), X[:n_early], y[:n_early, :2], n) for n in (7, 2000)]
    for model, size in zip(models, (7, 2000), strict=True):
        stream(model, X[n_early:], y[n_early:], size)
    assert_allclose(*(model.predict_proba(X) for model in models), atol=1e-9)


@each(LABELS)
def test_unknown_cells_do_not_lower_the_number_of_labels(name):
    X, truth, y = problem(name, 600)
    model = getattr(sklip, name)(random_state=0)
    if name == "LCCMLPClassifierCV":
        model.set_params(max_norms=[8.0], cv=2)
    assert model.fit(X, y).predict(X).sum() == pytest.approx(truth.sum(), rel=0.1)


@each(also(LABELS, STREAMING))
def test_a_late_label_is_learned(name):
    X, y, _ = problem(name, 4000)
    model = quick(name).fit(X[:500], y[:500, :2])
    found = stream(model, X[500:], y[500:], 250).predict_proba(X)[:, 2]
    assert average_precision_score(y[:, 2], found) > 0.8


def test_a_late_label_gets_memory_that_the_old_trees_have_filled():
    X = np.random.default_rng(0).normal(size=(2600, 120))
    y = X[:, :12].reshape(-1, 3, 4).sum(axis=2) > 0
    model = sklip.SGTClassifier(max_memory_mb=30, max_epochs=4, random_state=0)
    model.fit(X[:800], y[:800, :2]).partial_fit(X[800:1600], y[800:1600])
    found = model.predict_proba(X[1600:])[:, 2]
    assert average_precision_score(y[1600:, 2], found) > 0.94
