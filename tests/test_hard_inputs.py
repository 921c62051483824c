"""Inputs that break other libraries, against every estimator that they apply to."""

import copy
import random
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.metrics import get_scorer
from sklearn.model_selection import cross_val_predict

from tests.discovery import (
    CLASSIFIERS,
    MULTILABEL,
    NAMES,
    NEIGHBOURS,
    REGRESSORS,
    STREAMING,
    TREES,
    WEIGHTED,
    feed,
    quick,
    response,
    sample,
)

COLUMNS = list("abcde")
# scikit-learn 1.6's logistic regression passes options that SciPy has deprecated.
OLD_SOLVER_OPTIONS = "scipy.optimize: The `disp` and `iprint`"


def each(names):
    return pytest.mark.parametrize("name", names)


def also(names, others):
    return [name for name in names if name in others]


def setup(name, n_samples=150, **params):
    model = quick(name, **params)
    return (model, *sample(model, n_samples))


def label_matrix(X):
    return (X[:, :3] > 0).astype(int)


@each(NAMES)
def test_every_form_of_x_gives_the_same_model(name, tmp_path):
    model, X, y = setup(name)
    np.save(tmp_path / "X.npy", X)
    forms = {
        "float64": X.astype(float),
        "int8": X.astype(np.int8),
        "Fortran order": np.asfortranarray(X),
        "negative strides": X[::-1].copy()[::-1],
        "list": X.tolist(),
        "pandas": pd.DataFrame(X, columns=COLUMNS),
        "nullable pandas": pd.DataFrame(X, columns=COLUMNS).astype("Int64"),
        "polars": pl.DataFrame(X, schema=COLUMNS),
        "memory map": np.load(tmp_path / "X.npy", mmap_mode="r"),
    }
    expected = response(clone(model).fit(X, y), X)
    for form, data in forms.items():
        actual = response(clone(model).fit(data, y), data)
        assert type(actual) is np.ndarray
        assert_allclose(actual, expected, atol=1e-6, err_msg=form)
        assert_array_equal(np.asarray(data, dtype=float), sample(model)[0])


@each(NAMES)
def test_boolean_and_sparse_x_give_the_same_model(name):
    model, X, y = setup(name)
    on = X > 0
    expected = response(clone(model).fit(on.astype(np.float32), y), on)
    for data in (on, sparse.csr_array(on), sparse.csc_matrix(on, dtype=float)):
        assert_allclose(response(clone(model).fit(data, y), data), expected, atol=1e-4)


@each(NAMES)
def test_sparse_x_is_not_densified_whole(name, monkeypatch):
    model, X, y = setup(name, 1500, max_epochs=1)
    X = sparse.hstack([X, sparse.eye(1500, 6000)], format="csr")
    toarray = sparse.csr_matrix.toarray

    def guarded(self, *args, **kwargs):
        assert self.shape != X.shape
        return toarray(self, *args, **kwargs)

    for kind in (sparse.csr_matrix, sparse.csr_array):
        monkeypatch.setattr(kind, "toarray", guarded)
    assert np.isfinite(response(model.fit(X, y), X)).all()


@each(CLASSIFIERS)
def test_predictions_come_in_the_users_labels(name):
    model, X, y = setup(name)
    codes = clone(model).fit(X, y).predict(X)
    for labels in (np.array(["a $", "b\n", "é"]), np.array([-7, 3, 10**12])):
        assert_array_equal(model.fit(X, pd.Series(labels[y])).predict(X), labels[codes])
    assert model.fit(X, y > 0).predict(X).dtype == bool


@each(NAMES)
@pytest.mark.parametrize("seed", range(2))
def test_a_row_is_predicted_alone_in_any_shape(name, seed):
    rng = np.random.default_rng(seed)
    model, X, y = setup(name, rng.integers(40, 200))
    X = X @ rng.normal(size=(5, rng.integers(1, 12)))
    together = response(model.fit(X, y), X)
    cuts = np.r_[1, 2, np.sort(rng.choice(np.arange(3, len(X)), 3, replace=False))]
    apart = np.concatenate([response(model, part) for part in np.split(X, cuts)])
    assert_allclose(apart, together, rtol=1e-5, atol=1e-7)


@each(NAMES)
def test_a_seed_gives_one_model_and_globals_are_left_alone(name):
    def global_state():
        numpy_state = np.random.get_state()[1:3]  # noqa: NPY002
        torch_state = torch.get_rng_state().tolist(), torch.get_num_threads()
        return random.getstate(), numpy_state[0].tolist(), numpy_state[1], torch_state

    model, X, y = setup(name, dropout=0.2)
    before = global_state()
    expected = response(model.fit(X, y), X)
    quick(name, random_state=None).fit(X, y)
    assert global_state() == before

    def fit_and_predict(n_jobs):
        own = quick(name, dropout=0.2, n_jobs=n_jobs).fit(X, y)
        return response(own, X), response(model, X)

    with ThreadPoolExecutor(3) as threads:
        for outputs in threads.map(fit_and_predict, [None, 2, 2]):
            assert_array_equal(outputs, [expected, expected])


@each(NAMES)
def test_fitting_is_silent_unless_verbose(name, capsys):
    model, X, y = setup(name, 101, batch_size=100, max_epochs=20)
    X[:, 4] = 3
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", OLD_SOLVER_OPTIONS)
        assert np.isfinite(response(model.fit(X, y), X)).all()
    assert capsys.readouterr() == ("", "")
    if "verbose" in model.get_params():
        model.set_params(verbose=True).fit(X, y)
        assert "|" in capsys.readouterr().err


@each(NAMES)
def test_a_failed_fit_leaves_the_model_as_it_was(name):
    model, X, y = setup(name)
    before = response(model.fit(X, y), X)
    for bad_X, bad_y, cause in [
        (np.full((150, 3), np.inf), y, "inf"),
        (X[:, :3], y[1:], "inconsistent"),
        (X[:, :3], np.full(150, np.nan), "NaN"),
    ]:
        with pytest.raises(ValueError, match=cause):
            model.fit(bad_X, bad_y)
        assert_array_equal(response(model, X), before)


@each(NAMES)
def test_every_parameter_is_checked_and_named(name):
    model, X, y = setup(name)
    for parameter in model.get_params(deep=False):
        with pytest.raises((ValueError, TypeError), match=parameter):
            clone(model).set_params(**{parameter: 1j}).fit(X, y)


@each(NAMES)
def test_missing_values(name):
    model, X, y = setup(name)
    X[::3, 0] = X[:, 4] = np.nan
    if name in TREES:
        assert np.isfinite(response(model.fit(X, y), X)).all()
    else:
        with pytest.raises(ValueError, match="Input X contains NaN"):
            model.fit(X, y)


@each(NAMES)
def test_huge_features_never_give_silent_nan(name):
    model, X, y = setup(name)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.filterwarnings("ignore", OLD_SOLVER_OPTIONS)
        scores = response(model.fit(1e6 * (X + 3), y), 1e6 * (X + 3))
    assert np.isfinite(scores).all()
    assert all("scal" in str(warning.message).lower() for warning in caught)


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


@each(NEIGHBOURS)
def test_more_neighbours_than_rows(name):
    model, X, y = setup(name, 12, n_neighbors=50)
    with pytest.warns(UserWarning, match="50.*1[12]|1[12].*50"):
        model.fit(X, y)
    assert np.isfinite(model.predict_proba(X)).all()


@each(TREES)
def test_categories_are_matched_by_value(name):
    model, X, y = setup(name, 1200)
    words = np.array(["a", "b", "c", "d", "e"])[X[:, 0].astype(int)]
    frame = pd.DataFrame({"word": words, "number": X[:, 1]})
    plain, recoded = clone(model), clone(model)
    for rows, order in [(slice(600), "abcde"), (slice(600, None), "zedcba")]:
        feed(plain, frame[rows], y[rows])
        dtype = pd.CategoricalDtype(list(order))
        feed(recoded, frame[rows].astype({"word": dtype}), y[rows])
    assert_array_equal(response(recoded, frame), response(plain, frame))
    new = pd.DataFrame({"word": ["unseen", None], "number": 1.0})
    assert_array_equal(*response(plain, new))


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
        (X, y, {"sample_weight": -np.ones(300)}, "negative"),
    ]
    if is_classifier(model):
        bad.append((X, np.r_[y[1:], 9], {}, r"\[9\]"))
        bad.append((X, y, {"classes": [0, 1, 2, 3]}, "classes"))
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


@each(also(WEIGHTED, CLASSIFIERS))
def test_class_weights(name):
    model, X, y = setup(name)
    by_row = clone(model).fit(X, y, sample_weight=np.where(y == 1, 5.0, 1.0))
    by_class = model.set_params(class_weight={1: 5.0}).fit(X, y)
    assert_allclose(response(by_class, X), response(by_row, X), atol=1e-6)
    if name in STREAMING:
        with pytest.raises(ValueError, match="balanced"):
            feed(quick(name, class_weight="balanced"), X, y)


@each([name for name in WEIGHTED if name not in TREES[:2]])
@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_without_a_gpu(name):
    model, X, y = setup(name, device="cuda")
    with pytest.raises((ValueError, RuntimeError), match="GPU"):
        model.fit(X, y)
