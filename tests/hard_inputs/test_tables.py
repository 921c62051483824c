"""Raw tables, with categories, times and types that change between chunks."""

import io
from itertools import pairwise

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow.csv
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_regressor

from sklip import MLkNN
from tests.discovery import (
    NAMES,
    RAW_TABLES,
    REGRESSORS,
    STREAMING,
    WEIGHTED,
    feed,
    quick,
    response,
)
from tests.hard_inputs.tools import FRAMES, also, each, setup

pytestmark = pytest.mark.filterwarnings("error")


def trips(model, rng, n_rows=1500):
    """Return times, ids and gaps, whose chunks a CSV reader types unevenly."""
    X = pd.DataFrame(
        {
            "left": pd.Timestamp("2013-01-01")
            + pd.to_timedelta(rng.integers(10**7, size=n_rows), "s"),
            "gate": rng.choice(["007", "101", "102"], n_rows),
            "flight": rng.integers(30, size=n_rows),
            "plane": rng.choice([*"ABC", None], n_rows),
            "delay": rng.integers(60, size=n_rows).astype(float),
        }
    )
    X.loc[::499, "gate"], X.loc[::487, "delay"] = "X9", np.nan
    X.loc[: rng.integers(500), "plane"] = None
    y = (X["left"].dt.month > 2) * 1 + (X["gate"] == "007") + X["flight"] % 2
    return X, y.to_numpy() * 1.0 if is_regressor(model) else y.to_numpy().clip(0, 2)


def csv_chunks(X, edges):
    with pd.read_csv(io.StringIO(X.to_csv(index=False)), iterator=True) as reader:
        yield from (reader.get_chunk(n) if n else X[:0] for n in np.diff(edges))


def learn(model, chunks, y):
    model, first = clone(model), 0
    for chunk in chunks:
        feed(model, chunk, y[first : (first := first + len(chunk))])
    return model


@each(also(RAW_TABLES, STREAMING))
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
    assert_allclose(*response(plain, new), rtol=1e-12)  # BLAS rounds rows apart.


@each(also(RAW_TABLES, STREAMING))
@pytest.mark.parametrize("seed", range(2))
def test_any_container_and_a_csv_copy_give_the_same_model(name, seed):
    rng = np.random.default_rng(seed)
    model = quick(name, categorical_features=["flight", "gate"][: 1 + seed])
    X, y = trips(model, rng)
    edges = np.sort([0, 0, 700, 700, len(X), *rng.integers(len(X), size=4)])
    chunks = [X[a:b] for a, b in pairwise(edges)]
    expected = response(learn(model, chunks, y), X)
    assert np.ptp(expected, axis=0).max() > 0.05
    text = io.BytesIO(X.to_csv(index=False).encode())
    whole = pyarrow.csv.read_csv(text)
    streams = {
        "CSV": csv_chunks(X, edges),
        "CSV by Arrow": [
            whole.slice(a, n) for a, n in zip(edges, np.diff(edges), strict=False)
        ],
        "each in turn": [FRAMES[rng.choice(list(FRAMES))](chunk) for chunk in chunks],
    }
    if hasattr(model, "test_then_train"):  # These learn row by row.
        streams["other chunks"] = csv_chunks(X, [0, 1, 2, 600, len(X)])
    for source, stream in streams.items():
        assert_array_equal(response(learn(model, stream, y), X), expected, source)


@each(RAW_TABLES)
def test_any_container_and_a_csv_copy_give_the_same_fit(name):
    model = quick(name)
    X, y = trips(model, np.random.default_rng(0), 500)
    expected = response(clone(model).fit(X, y), X)
    copy = pd.read_csv(io.StringIO(X.to_csv(index=False)))
    for table in copy, FRAMES["polars"](X), FRAMES["Arrow"](X):
        assert_array_equal(response(clone(model).fit(table, y), table), expected)


@each(RAW_TABLES)
def test_times_a_second_apart_are_told_apart(name):
    model, X, _ = setup(name, 400, max_epochs=10, regressor=None)
    if not hasattr(model, "predict"):
        model = MLkNN(embedding=model.set_params(n_estimators=3))
    frame = pd.DataFrame(
        {"at": pd.Timestamp("2024-01-01") + pd.to_timedelta(X[:, 0], "s")}
    )
    y = (X[:, 0] > 0).astype(int)
    assert model.fit(frame, y).score(pl.from_pandas(frame), y) > 0.9


@each(RAW_TABLES)
def test_a_column_of_unknown_categories_is_reported(name):
    model, X, y = setup(name)
    frame = pd.DataFrame({"town": np.array([*"abcde"])[X[:, 0].astype(int)]})
    with pytest.warns(UserWarning, match="column 'town' of X are unknown"):
        response(model.fit(frame, y), frame.map(str.upper))


@each(also(RAW_TABLES, WEIGHTED))
def test_rows_of_no_weight_teach_no_category(name):
    model = quick(name)
    X, y = trips(model, np.random.default_rng(0))
    kept = np.arange(len(X)) % 3 > 0
    X.loc[~kept, "gate"] = [f"G{row}" for row in range(500)]
    expected = feed(clone(model), X[kept], y[kept])
    feed(model, X, y, sample_weight=kept)
    assert_array_equal(response(model, X[kept]), response(expected, X[kept]))


@each(NAMES)
@pytest.mark.filterwarnings("ignore:.*predicts one class")
def test_a_lazy_table_is_read_with_its_names(name):
    model, X, y = setup(name, 60)
    X = pd.DataFrame(X, columns=list("abcde"))
    model.fit(dd.from_pandas(X, 2), y)
    assert_array_equal(response(model, pl.from_pandas(X).lazy()), response(model, X))
    with pytest.raises(ValueError, match="same order as they were in fit"):
        response(model, dd.from_pandas(X[list("bacde")], 2))


@each(REGRESSORS)
def test_a_text_target_is_named(name):
    model, X, y = setup(name, 20)
    with pytest.raises(ValueError, match="needs numbers in y, but .*'high'"):
        model.fit(X, pd.Series(np.where(y > 99, "low", "high")))
