"""Chunks of any size, and chunks that are refused."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone, is_classifier

from tests.discovery import MULTILABEL, STREAMING, WEIGHTED, feed, quick, response
from tests.hard_inputs.tools import also, each, label_matrix, setup


@each(STREAMING)
def test_single_rows_and_single_classes_train(name):
    model, X, y = setup(name, 500)
    feed(model, X[:1], y[:1])
    for row in range(1, 10):
        assert np.isfinite(response(model, X)).all()
        feed(model, X[row : row + 1], y[row : row + 1])
    before = response(model, X)
    feed(model, X[y == y[0]], y[y == y[0]])
    feed(model, X, y)
    assert not np.allclose(response(model, X), before)
    if hasattr(model, "predict_proba"):
        assert_allclose(model.predict_proba(X).sum(axis=1), 1, atol=1e-6)


@each(STREAMING)
def test_a_rejected_chunk_changes_nothing(name):
    model, X, y = setup(name, 300)
    with pytest.raises(ValueError, match="inconsistent"):
        feed(model, X[:, :2], y[1:])
    feed(model, X, y)
    untouched = feed(quick(name), X, y)
    poisoned = np.vstack([X[1:], np.full(5, np.inf)])
    bad = [
        (poisoned, y, {}, "inf"),
        (X[:, :4], y, {}, "4 features"),
        (X, np.r_[y[1:], np.nan], {}, "NaN"),
        (X, np.eye(300, 2), {}, "y has|target"),
    ]
    if name in WEIGHTED:
        bad.append((X, y, {"sample_weight": -np.ones(300)}, "negative"))
    if is_classifier(model):
        bad.append((X, np.r_[y[1:], 9], {}, r"\[9\]"))
        bad.append((X, y, {"classes": [0, 1, 3, 4]}, "classes"))
    for bad_X, bad_y, params, cause in bad:
        with pytest.raises(ValueError, match=cause):
            feed(model, bad_X, bad_y, **params)
    assert_array_equal(
        response(feed(model, X, y), X), response(feed(untouched, X, y), X)
    )


@each(STREAMING)
def test_partial_fit_continues_after_fit_and_fit_starts_afresh(name):
    model, X, y = setup(name, 300)
    fitted = response(model.fit(X, y), X)
    continued = copy.deepcopy(model).partial_fit(X, y)
    assert not np.allclose(
        response(continued, X), response(feed(clone(model), X, y), X)
    )
    assert_array_equal(response(model, X), fitted)
    assert_array_equal(response(continued.fit(X, y), X), fitted)


@each(also(STREAMING, MULTILABEL))
def test_a_label_matrix_streams_without_classes(name):
    model, X, _ = setup(name)
    model.partial_fit(X, label_matrix(X)).partial_fit(
        X, sparse.csr_array(label_matrix(X))
    )
    assert model.predict_proba(X).shape == (len(X), 3)
