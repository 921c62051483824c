"""Classes, labels, values and weights in every form."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import get_scorer
from sklearn.model_selection import cross_val_predict

from tests.discovery import (
    CLASSIFIERS,
    MULTILABEL,
    MULTIOUTPUT,
    REGRESSORS,
    STREAMING,
    WEIGHTED,
    feed,
    quick,
    response,
)
from tests.hard_inputs.tools import FRAMES, also, each, label_matrix, setup


@each(CLASSIFIERS)
def test_predictions_come_in_the_users_labels(name):
    model, X, y = setup(name)
    codes = clone(model).fit(X, y).predict(X)
    for labels in (np.array(["a $", "b\n", "é"]), np.array([-7, 3, 10**12])):
        assert_array_equal(model.fit(X, pd.Series(labels[y])).predict(X), labels[codes])
    assert model.fit(X, y > 0).predict(X).dtype == bool


@each(REGRESSORS)
def test_target_scale_does_not_matter(name):
    model, X, y = setup(name)
    expected = clone(model).fit(X, y).predict(X)
    for scale, shift in [(1e-6, 0), (1e6, 1e9)]:
        predicted = model.fit(X, y * scale + shift).predict(X)
        assert_allclose((predicted - shift) / scale, expected, atol=1e-3)
    assert_allclose(model.fit(X, np.full(len(X), 5)).predict(X), 5, atol=1e-6)


@each(MULTILABEL)
def test_every_form_of_label_matrix_gives_the_same_model(name):
    model, X, _ = setup(name)
    y = label_matrix(X)
    expected = response(clone(model).fit(X, y), X)
    for labels in (y > 0, y * 1.0, pd.DataFrame(y), sparse.csc_matrix(y), y.tolist()):
        assert_allclose(response(model.fit(X, labels), X), expected, atol=1e-6)
    for value in (2, -1):
        with pytest.raises(ValueError, match=f"holds {value}"):
            model.fit(X, y * value)


@each(MULTILABEL)
def test_labels_never_or_always_on_and_empty_rows(name):
    model, X, _ = setup(name)
    y = np.c_[label_matrix(X), np.zeros(len(X))]
    for labels in (y, 1 - y, 0 * y):
        assert np.isfinite(response(model.fit(X, labels), X)).all()


@each(also(MULTILABEL, CLASSIFIERS))
@pytest.mark.parametrize("dtype", [int, bool])
def test_exactly_two_labels_can_be_scored(name, dtype):
    model, X, _ = setup(name)
    y = label_matrix(X)[:, :2].astype(dtype)
    model.fit(X, y)
    assert model.predict(X).shape == model.predict_proba(X).shape == y.shape
    for metric in ("roc_auc", "average_precision"):
        assert 0 < get_scorer(metric)(model, X, y) <= 1
    assert cross_val_predict(model, X, y, cv=2, method="predict_proba").shape == y.shape


@each(also(WEIGHTED, CLASSIFIERS))
def test_class_weights(name):
    model, X, y = setup(name)
    by_row = clone(model).fit(X, y, sample_weight=np.where(y == 1, 5.0, 1.0))
    by_class = model.set_params(class_weight={1: 5.0}).fit(X, y)
    assert_allclose(response(by_class, X), response(by_row, X), atol=1e-6)
    if name in STREAMING:
        with pytest.raises(ValueError, match="balanced"):
            feed(quick(name, class_weight="balanced"), X, y)


@each(WEIGHTED)
def test_a_row_of_no_weight_may_lack_its_target(name):
    model, X, y = setup(name)
    kept = np.arange(len(X)) % 4 > 0
    targets = [pd.Series(y), pd.Series(y).convert_dtypes()]
    if name in CLASSIFIERS:
        targets[0] = pd.Series(y).map(dict(enumerate("abc")))
    if name in MULTILABEL + MULTIOUTPUT:
        targets.append(pd.DataFrame(label_matrix(X)))
    for target in targets:
        gaps = target[kept].reindex(target.index)
        expected = clone(model).fit(X[kept], target[kept])
        model.fit(X, gaps, sample_weight=kept)
        assert_allclose(response(model, X), response(expected, X), atol=1e-6)
        score = expected.score(X[kept], target[kept])
        assert model.score(X, gaps, sample_weight=kept) == pytest.approx(score)
        if name in STREAMING:
            model.partial_fit(X[~kept], gaps[~kept], sample_weight=kept[~kept])
            model.partial_fit(X, gaps, sample_weight=kept)
            expected.partial_fit(X[kept], target[kept])
            assert_allclose(response(model, X), response(expected, X), atol=1e-6)
        if gaps.ndim == 1:  # In a matrix, they are unknown cells.
            with pytest.raises(ValueError, match="give them weight 0"):
                model.fit(X, gaps, sample_weight=~kept + 1.0)


@each(MULTILABEL + MULTIOUTPUT)
def test_label_names_are_kept_and_checked(name):
    model, X, _ = setup(name)
    y = pd.DataFrame(label_matrix(X), columns=["u", "v", "w"])
    model = pickle.loads(pickle.dumps(model.fit(X, pl.from_pandas(y))))
    assert model.label_names_in_.tolist() == ["u", "v", "w"]
    for method in ("score", "partial_fit", "test_then_train"):
        for form in FRAMES.values() if hasattr(model, method) else ():
            with pytest.raises(
                ValueError, match="Label names must be in the same order"
            ):
                getattr(model, method)(X, form(y[["w", "v", "u"]]))
    assert not hasattr(model.fit(X, y.to_numpy()), "label_names_in_")


@each(MULTILABEL)
def test_tag_lists_and_many_classes_get_a_hint(name):
    model, X, y = setup(name)
    with pytest.raises(ValueError, match="MultiLabelBinarizer"):
        model.fit(X, pd.Series([["a", "b"][:n] for n in y]))
    with pytest.raises(ValueError, match="many classes"):
        model.fit(X, pd.DataFrame({"u": y, "v": y}).astype(str))
