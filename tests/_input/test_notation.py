"""Numbers and dates as people type them."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from tests._input.reader import stream

pytestmark = pytest.mark.filterwarnings("error")
AMOUNTS = (
    np.random.default_rng(0).integers(-(10**7), 10**9, 50)
    // 7 ** np.arange(50).clip(0, 7)
    / 100
)
STAMPS = pd.Series(pd.date_range("2024-07-01 09:30", periods=60, freq="29h"))


def swap(text, old, new):
    return text.translate(str.maketrans(old, new))


def through_csv(texts):
    """Yield the column as pandas and polars read it from a file."""
    text = pd.DataFrame({"c": texts, "other": 0}).to_csv(index=False)
    yield pd.read_csv(io.StringIO(text))["c"]
    yield pl.read_csv(io.StringIO(text))["c"]


@pytest.mark.parametrize(
    "write",
    [
        "{:,.2f}".format,
        "${:.2f}".format,
        "{:.2f}%".format,
        "{:.2f} kg".format,
        "USD {:,.2f}".format,
        " {:.2f} ".format,
        lambda x: f"${x:,.2f}" if x >= 0 else f"(${-x:,.2f})",
        lambda x: f"£{x:,.2f}" if x >= 0 else f"\u2212£{-x:,.2f}",
        lambda x: f"{abs(x):.2f}" + ("-" if x < 0 else ""),
        lambda x: swap(f"{x:.2f} m²", "-.1", "\uff0d\uff0e\uff11"),
        lambda x: swap(f"{x:.2f}", ".", ","),
        lambda x: swap(f"{x:,.2f} €", ",.", ".,"),
        lambda x: swap(f"{x:,.2f}", ",.", "\u202f,"),
        lambda x: swap(f"{x:,.2f}", ",", "'"),
    ],
)
def test_typed_numbers_are_read(write):
    texts = [*map(write, AMOUNTS), "-", "N/A"]
    for column in through_csv(texts):
        assert_array_equal(stream(column)[0], [*AMOUNTS, np.nan, np.nan])


def test_later_rows_are_read_in_the_notation_of_the_first():
    assert stream(["1.234,5"], ["1.234"], ["2,500"])[0].tolist() == [1234.5, 1234, 2.5]
    assert stream([298.5], ["1,234.50"])[0].tolist() == [298.5, 1234.5]
    assert stream(["298 kg"], [3], ["12,34,567 kg"])[0].tolist() == [298, 3, 1234567]
    assert stream(["1 year", "2 years"])[0].tolist() == [1, 2]
    assert stream(["NA"], ["$5"])[0][1] == 5
    seconds = stream(["13/1/2024"], ["1/2/2024"], ["2024-02-01"])[0]
    assert seconds[1] == seconds[2]


@pytest.mark.parametrize(
    "form",
    [
        "%d %b %Y",
        "%b %d, %Y",
        "%A, %d %B %Y",
        "%d-%b-%y",
        "%Y/%m/%d",
        "%d/%m/%Y",
        "%m/%d/%y",
        "%d.%m.%Y %H:%M",
        "%d.%m.%y",
        "%m/%d/%Y %I:%M:%S %p",
    ],
)
def test_typed_dates_are_read(form):
    expected = stream(STAMPS if "%M" in form else STAMPS.dt.normalize())[0]
    for column in through_csv([*STAMPS.dt.strftime(form), ""]):
        assert_array_equal(stream(column)[0], [*expected, np.nan])


def test_typed_clocks_and_zones_are_read():
    assert stream(["5:15 PM", "05:15"])[0].tolist() == [62100, 18900]
    zoned = ["17 Jul 2024 10:00 +0200", "17 Jul 2024 08:00 UTC"]
    assert stream(zoned)[0].tolist() == [1721203200] * 2


@pytest.mark.parametrize(
    ("chunks", "message"),
    [
        ([["1,234", "980", "12,500"]], "'1,234', which may be 1234 or 1.234"),
        ([["€1.234", "€2.500"]], "which may be 1.234 or 1234"),
        ([["1/2/2024", "3/4/2024"]], "do not show one order"),
        ([["13/2/2024", "3/14/2024"]], "do not show one order"),
        ([[f"24/07/{day:02}" for day in range(1, 30)]], "do not show one order"),
        ([["13/2/2024"], ["3/14/2024"]], "in the other order"),
        ([[*(f"{k}.5 kg" for k in range(30)), "3.5 lb"]], "'29.5 kg' and '3.5 lb'"),
        ([[*(f"{k}.5" for k in range(30)), "TBD"]], "'29.5' and 'TBD'"),
        ([[*(f"{k}.5" for k in range(30)), "3,5"]], "'29.5' and '3,5'"),
        ([[f"{'<' * (k % 3 == 0)}{k}.5" for k in range(30)]], "'29.5' and '<0.5'"),
        ([["2.5 kg"], ["3 lb"]], "is taken as numeric, but it holds '3 lb'"),
    ],
)
def test_what_can_be_read_in_two_ways_is_refused_by_name(chunks, message):
    with pytest.raises(ValueError, match=f"Column 'c' of X .*{message}"):
        stream(*chunks)
    assert stream(*chunks, listed=[0])[1].categorical == [0]


@pytest.mark.parametrize(
    "texts",
    [
        ["101", "102"],
        ["007", "012", "NA"],
        ["12A"],
        [f"{row}{seat}" for row in range(1, 20) for seat in "AB"],
        [*map(str, range(100, 150)), "A/5 21171"],
        ["1.1", "1.10"],
        ["1.2.10", "1.2.11"],
        ["10.0.0.1", "10.0.0.2"],
        ["555 123 456", "555 123 457"],
        ["1st", "2nd"],
        ["Q1", "SKU 12", "May", "Mark 12", "18-25"],
        [f"{k} Market Street" for k in range(1900, 1950)],
    ],
)
def test_codes_stay_categories(texts):
    assert stream(texts)[1].categorical == [0]
