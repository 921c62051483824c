"""`X` in every container, dtype and layout."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

from tests.discovery import (
    MULTILABEL,
    NAMES,
    RAW_TABLES,
    STREAMING,
    feed,
    response,
    sample,
)
from tests.hard_inputs.tools import COLUMNS, FRAMES, each, label_matrix, setup

DTYPES = ["int8", "int64", "float32", "float64", "Int16", "Float64", "double[pyarrow]"]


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
def test_missing_values(name):
    model, X, y = setup(name)
    X[::3, 0] = X[:, 4] = np.nan
    if name in RAW_TABLES:
        assert np.isfinite(response(model.fit(X, y), X)).all()
    else:
        with pytest.raises(ValueError, match="Input X contains NaN"):
            model.fit(X, y)


@each(NAMES)
@pytest.mark.parametrize("seed", range(2))
def test_any_frame_of_any_dtypes_gives_the_same_model(name, seed):
    rng = np.random.default_rng([seed, *name.encode()])
    model, X, y = setup(name)
    frame = pd.DataFrame(X, columns=COLUMNS)
    expected = response(clone(model).fit(frame, y), frame)

    def recast():
        cast = frame.astype(dict(zip(COLUMNS, rng.choice(DTYPES, 5), strict=True)))
        cast["e"] = [Decimal(int(value)) for value in X[:, 4]]
        return FRAMES[rng.choice(list(FRAMES))](cast)

    assert_allclose(response(model.fit(recast(), y), recast()), expected, atol=1e-6)


@each(NAMES)
def test_swapped_columns_are_refused_in_any_frame(name):
    model, X, y = setup(name)
    frame = pd.DataFrame(X, columns=COLUMNS)
    model.fit(FRAMES["record batch"](frame), y)
    assert model.feature_names_in_.tolist() == COLUMNS
    for form in FRAMES.values():
        swapped = form(frame[[*"bacde"]])
        with pytest.raises(ValueError, match="must be in the same order"):
            response(model, swapped)
        if name in STREAMING:
            with pytest.raises(ValueError, match="must be in the same order"):
                feed(model, swapped, y)


@each(NAMES)
def test_a_refused_column_is_named(name):
    model, X, y = setup(name)
    values = [np.inf, [1, 2]]
    if name not in RAW_TABLES:
        values += [
            "text",
            np.nan,
            dt.date(2013, 1, 1),
            dt.timedelta(1),
            pd.Timestamp(0),
        ]
    for value in values:
        frame = pd.DataFrame(X, columns=COLUMNS).assign(c=[value] * len(X))
        for form in ("pandas", "polars", "Arrow"):
            with pytest.raises(ValueError, match="olumn 'c'"):
                model.fit(FRAMES[form](frame), y)


@each(NAMES)
@pytest.mark.filterwarnings("ignore:.*scal")
def test_sparse_x_with_wide_indices_and_a_timestamp_gives_the_dense_model(name):
    model, X, y = setup(name, metric="manhattan")
    X = np.c_[X, 1.7e9 + np.arange(len(X)) % 3]
    wide = sparse.csr_array(X)
    wide.indices, wide.indptr = (
        wide.indices.astype(np.int64),
        wide.indptr.astype(np.int64),
    )
    expected = response(clone(model).fit(X, y), X)
    assert_allclose(response(model.fit(wide, y), wide), expected, rtol=1e-4, atol=1e-4)


@each(NAMES)
def test_no_rows_give_empty_outputs_but_no_model(name):
    model, X, y = setup(name)
    with pytest.raises(ValueError, match="0 sample"):
        model.fit(X[:0], y[:0])
    frame = pd.DataFrame(X, columns=COLUMNS)
    methods = "predict predict_proba decision_function transform apply certified_radius"
    for target in [y, label_matrix(X)][: 1 + (name in MULTILABEL)]:
        model.fit(frame, target)
        for method in filter(None, (getattr(model, m, None) for m in methods.split())):
            full = method(frame[:2])
            for form in ("pandas", "polars", "Arrow"):
                empty = method(FRAMES[form](frame[:0]))
                assert (empty.shape, empty.dtype) == (full[:0].shape, full.dtype), (
                    method
                )
