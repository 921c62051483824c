import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from sklip._input import times
from tests._input.reader import stream

pytestmark = pytest.mark.filterwarnings("error")
DAYS = [f"2013-01-{day:02}" for day in range(1, 31)]


def arrow(values, dtype=None):
    return pa.chunked_array([pa.array(values, dtype)])


def containers(series):
    """Yield a pandas series in every dtype and library that can hold it."""
    yield from (series, series.astype(object), list(series), series.to_numpy())
    yield from (pl.from_pandas(series), arrow(series))
    yield pd.Series(pd.arrays.ArrowExtensionArray(arrow(series)))
    yield pd.Series(series.to_csv(index=False, na_rep="NA").split("\n")[1:-1])


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
@pytest.mark.parametrize("zone", [None, "UTC", "America/New_York"])
def test_a_point_in_time_is_the_same_in_any_container(unit, zone):
    stamps = pd.Series(np.array([1357017300_250, "NaT", -1500], "M8[ms]")).dt.as_unit(
        unit
    )
    stamps = stamps.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else stamps
    for column in containers(stamps):
        values, schema = stream(column)
        assert_array_equal(values, [1357017300.25, np.nan, -1.5])
        assert schema.times == {0: times.ZONED if zone else times.NAIVE}


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
def test_a_span_of_time_is_the_same_in_any_container(unit):
    spans = pd.Series(np.array([90_000_250, "NaT", -1500], "m8[ms]")).dt.as_unit(unit)
    for column in containers(spans):
        values, schema = stream(column)
        assert_array_equal(values, [90_000.25, np.nan, -1.5])
        assert schema.times == {0: times.SPAN}


def test_a_date_is_its_midnight_and_a_period_its_start():
    day = dt.date(2013, 2, 1)
    columns = [[day], pl.Series([day]), arrow([day]), arrow([day], pa.date64())]
    columns += [["2013-02-01"], [b"2013-02"], ["2013-02-01T00:00"]]
    columns += [pd.Series([pd.Period("2013-02")]), [np.datetime64("2013-02")]]
    columns += [pd.Series([day], dtype="date32[pyarrow]")]
    for column in (*columns, np.array([day], "M8[D]")):
        assert stream(column)[0].tolist() == [1359676800]
    assert stream(*columns)[0].tolist() == [1359676800] * len(columns)


def test_a_time_of_day_is_a_span_from_midnight():
    clock = dt.time(5, 15, 1, 500_000)
    for column in ([clock], pl.Series([clock]), arrow([clock]), ["05:15:01.5"]):
        assert stream(column)[0].tolist() == [18901.5]


@pytest.mark.parametrize("seed", range(3))
def test_every_unit_and_text_round_alike(seed):
    counts = np.random.default_rng(seed).integers(-(2**52), 2**52, 50)
    for kind in "Mm":
        series = pd.Series(counts.astype(f"{kind}8[us]"))
        expected = stream(series)[0]
        np.testing.assert_allclose(expected, counts / 1e6, rtol=1e-15)
        for column in containers(series.dt.as_unit("ns")):
            assert_array_equal(stream(column)[0], expected)


@pytest.mark.parametrize(
    "column",
    [
        [Decimal("2.5"), None, Decimal(1)],
        pl.Series([Decimal("2.5"), None, Decimal(1)]),
        arrow([Decimal("2.5"), None, Decimal(1)]),
        pd.Series(pd.arrays.ArrowExtensionArray(arrow([Decimal("2.5"), None, 1]))),
        pd.Series([2.5, None, 1], dtype="Float32"),
        pd.Series([2.5, None, 1], dtype="Sparse[float]"),
        [2.5, pd.NA, True],
    ],
)
def test_numbers_of_any_dtype(column):
    values, schema = stream(column)
    assert_array_equal(values, [2.5, np.nan, 1])
    assert schema.categorical == []


def test_later_text_in_a_column_of_numbers_may_spell_numbers_and_gaps():
    text = pd.Series(["2.5", "NA", " ", "True", "?"])
    for later in (text, text.astype("category"), pl.from_pandas(text)):
        assert_array_equal(stream([1], later)[0], [1, 2.5, np.nan, np.nan, 1, np.nan])


@pytest.mark.parametrize(
    "values", [["a", "b"], [1.5, 2], DAYS[:2], ["3 days", "1:00:00"]]
)
@pytest.mark.parametrize("listed", ["from_dtype", []])
def test_the_dtype_of_an_empty_column_means_nothing(values, listed):
    expected, schema = stream(values, listed=listed)
    empties = [
        pd.Series([None], dtype=d) for d in (float, "string", "M8[s]", "category")
    ]
    for empty in (*empties, pl.Series([None]), arrow([None]), arrow([""])):
        found, later = stream(empty, values, empty, listed=listed)
        assert_array_equal(found, [np.nan, *expected, np.nan])
        assert (later.categorical, later.times) == (schema.categorical, schema.times)


@pytest.mark.parametrize(
    ("first", "later", "message"),
    [
        ([101], ["X9"], "is taken as numeric, but it holds 'X9'.*categorical_features"),
        ([101], DAYS, "holds times without a zone, but its first values were numbers"),
        ([101], pd.Series([pd.Timedelta(1)]), "holds spans of time, but"),
        (DAYS, pd.Series([20130101]), "holds numbers, but its first values were times"),
        (DAYS, ["2013-01-01 00:00Z"], "holds times with a zone, but .* without"),
        ([1], pd.Series([1j]), "cannot be read"),
    ],
)
def test_a_column_that_changes_its_kind_is_named(first, later, message):
    with pytest.raises(ValueError, match=f"Column 'c' of X {message}"):
        stream(first, later)


def test_stray_text_among_times_is_missing_and_reported():
    for chunks in ([[*DAYS, "TBD"]], [DAYS, ["TBD"]]):
        with pytest.warns(UserWarning, match="'c' of X holds times.*'TBD' is not one"):
            values, _ = stream(*chunks)
        assert np.isnan(values).tolist() == [False] * 30 + [True]


def test_an_id_with_an_underscore_is_no_number():
    assert stream(["1_23", "12_3"], listed=[])[0].tolist() == [0, 1]


def test_ids_and_declared_categories_are_not_times():
    ids = [day.replace("-", "") for day in DAYS]
    for column in (ids, pd.Series(DAYS, dtype="category"), ["30 days", "never"]):
        assert stream(column)[1].categorical == [0]
    assert (
        stream(pd.Series(DAYS, dtype="M8[ns]"), DAYS, listed=[0])[0].tolist()
        == [*range(30)] * 2
    )
