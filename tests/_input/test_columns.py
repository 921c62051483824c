import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from sklip._input.tables import read_numbers

each_frame = pytest.mark.parametrize(
    "frame", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch]
)


def read(estimator, X, reset):
    return read_numbers(estimator, X, reset=reset, dtype=np.float64)


@each_frame
@pytest.mark.parametrize("names", ["ba", "a", "acdefghi"])
def test_other_names_get_scikit_learns_error_for_pandas(frame, names):
    ours, theirs = BaseEstimator(), BaseEstimator()
    data, other = {"a": [1, 2], "b": [Decimal("0.5")] * 2}, {n: [0] for n in names}
    assert read(ours, frame(data), True).tolist() == [[1, 0.5], [2, 0.5]]
    assert ours.feature_names_in_.tolist() == ["a", "b"]
    validate_data(theirs, pd.DataFrame(data))
    with pytest.raises(ValueError, match="feature names") as expected:
        validate_data(theirs, pd.DataFrame(other), reset=False)
    for X in (frame(other), frame(other)[:0]):
        with pytest.raises(ValueError, match="feature names") as actual:
            read(ours, X, False)
        assert str(actual.value) == str(expected.value)


@each_frame
@pytest.mark.parametrize(
    "value",
    [
        "text",
        dt.date(2020, 1, 1),
        dt.datetime(2020, 1, 1),
        dt.time(1),
        dt.timedelta(1),
        [1, 2],
        np.nan,
        np.inf,
    ],
)
def test_a_refused_column_is_named(frame, value):
    with pytest.raises((ValueError, TypeError), match="Column 'odd' of X"):
        read(BaseEstimator(), frame({"fine": [1.0], "odd": [value]}), True)


@pytest.mark.parametrize(
    ("X", "column"),
    [([[1, "a"]], 1), (np.array([[0, 0, np.nan]]), 2), (np.zeros((1, 1), "m8[s]"), 0)],
)
def test_a_refused_column_of_an_array_is_numbered(X, column):
    with pytest.raises(ValueError, match=f"Column {column} of X"):
        read(BaseEstimator(), X, True)


def test_dtypes_that_numpy_would_misread():
    coded = pa.table({"c": pa.array([5, None, 7]).dictionary_encode()})
    days = pd.DataFrame({"c": pd.to_datetime(["2020-01-01"])})
    periods, on_arrow = days["c"].dt.to_period("D"), {"types_mapper": pd.ArrowDtype}
    for X in (
        coded,
        coded.to_pandas(**on_arrow),
        days.astype("category"),
        periods.to_frame(),
    ):
        with pytest.raises(ValueError, match="Column 'c' of X"):
            read(BaseEstimator(), X, True)
    wide = pl.DataFrame({"c": pl.Series([2**100], dtype=pl.Int128)})
    assert read(BaseEstimator(), wide, True).tolist() == [[2.0**100]]


@pytest.mark.parametrize("X", [[], np.empty((0, 2)), pd.DataFrame()])
def test_only_a_fitted_estimator_takes_no_rows(X):
    estimator = BaseEstimator()
    with pytest.raises(ValueError, match="0 sample|2D array|at least one"):
        read(estimator, X, True)
    read(estimator, [[1, 2]], True)
    assert read(estimator, X, False).shape == (0, 2)
