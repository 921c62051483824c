"""Chunks of any size, and chunks that are refused."""

import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone, is_classifier

from tests.discovery import (
    MULTILABEL,
    RAW_TABLES,
    STREAMING,
    WEIGHTED,
    feed,
    quick,
    response,
)
from tests.hard_inputs.tools import COLUMNS, FRAMES, also, each, label_matrix, setup

# Another value for parameters that bear on what a chunk teaches, or on the output.
OTHER_VALUES = {
    "batch_norm": False,
    "batch_size": 7,
    "C": 1e-3,
    "categorical_features": [0],
    "class_weight": {0: 20.0},
    "drift": True,
    "dropout": 0.45,
    "hidden_layer_sizes": (5, 5),
    "learning_rate": 0.3,
    "max_bins": 2,
    "max_gain": 0.1,
    "max_norm": 0.1,
    "max_samples": 50,
    "metric": "manhattan",
    "n_estimators": 3,
    "n_neighbors": 3,
    "passthrough": False,
    "radius": 3.0,
    "second_order": True,
    "smoothing": 30.0,
    "solver": "sgd",
    "weight_decay": 10.0,
    "window": 20,
}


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


@each([*STREAMING, "IncrementalPipeline"])
def test_an_empty_chunk_changes_nothing(name):
    model, X, y = setup(name, 300)
    X, plain = pd.DataFrame(X, columns=COLUMNS), clone(model)
    methods = [m for m in ("partial_fit", "test_then_train") if hasattr(model, m)]
    classes = {"classes": [0, 1, 2]} if is_classifier(model) else {}
    for rows in (slice(150), slice(150, None)):
        keys = set(vars(model))
        for form, method in zip(FRAMES.values(), methods * 5, strict=False):
            result = getattr(model, method)(form(X[:0]), y[:0], **classes)
            assert result is model if method == "partial_fit" else result.shape == (0,)
        assert set(vars(model)) - {"_last_checked"} <= keys
        feed(model, X[rows], y[rows])
        feed(plain, X[rows], y[rows])
    assert_array_equal(response(model, X), response(plain, X))


@each(STREAMING)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_changed_parameter_takes_effect_or_is_refused(name):
    model, X, y = setup(name, 2400 if name in RAW_TABLES else 400)
    half, known = len(X) // 2, model.get_params(deep=False)
    feed(model, X[:half], y[:half])
    later = X[half:], y[::-1][half:] if name in RAW_TABLES else y[half:]
    unchanged = response(feed(copy.deepcopy(model), *later), X[:100] + 0.3)
    ignored = []
    for key, value in OTHER_VALUES.items():
        if key == "batch_norm":
            value = not any("Norm" in repr(m) for m in [getattr(model, "module_", "")])
        if known.get(key, value) == value:
            continue
        changed = copy.deepcopy(model).set_params(**{key: value})
        try:
            feed(changed, *later)
        except ValueError as error:
            ignored += [key] * (key not in str(error))
        else:
            ignored += [key] * np.array_equal(
                response(changed, X[:100] + 0.3), unchanged
            )
    assert not ignored, ", ".join(ignored)
