import datetime as dt
import io
import pickle
import uuid
from decimal import Decimal
from itertools import permutations

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from sklip._base.plain import from_plain, to_plain
from sklip._input import categories
from sklip._input.schema import Schema
from sklip._input.tables import read_table
from sklip._migrations.tables import schema_of_format_1, schema_of_format_2
from tests._input.reader import Reader, stream

pytestmark = pytest.mark.filterwarnings("error")
BIG = 2**62 + 1


@pytest.mark.parametrize(
    "forms",
    [
        ["101", 101, 101.0, b"101", np.float32(101), Decimal("101.00")],
        ["007", 7, 7.0],
        [" -3", -3],
        ["1e3", 1000],
        ["True", True, np.True_, b"True"],
        ["false", False, 0.0],
        ["0.10", 0.1, np.float32(0.1), Decimal("0.1")],
        [str(BIG), BIG, np.uint64(BIG)],
        ["é", "é".encode(), np.str_("é")],
        ["2013-01-02", dt.date(2013, 1, 2), pd.Timestamp("2013-01-02")],
    ],
    ids=lambda forms: str(forms[0]),
)
def test_a_category_is_the_same_in_any_type(forms):
    for first, second in permutations(forms, 2):
        chunks = ["X9", first, second], [second, "X8", first]
        assert stream(*chunks, listed=[0])[0].tolist() == [0, 1, 1, 1, 2, 1]
        assert stream([first], [second], listed=[0])[0].tolist() == [0, 0]


def test_different_texts_and_large_ids_stay_apart():
    texts = ["7", "07", "7.0", "1.1", "1.10", "true", "True", "NA", "inf", b"\xff"]
    assert stream(texts)[0].tolist() == list(range(len(texts)))
    for ids in (np.array, pd.Series, pl.Series, lambda v: pa.chunked_array([v])):
        assert stream(ids([BIG, BIG + 1, BIG]), listed=[0])[0].tolist() == [0, 1, 0]


@pytest.mark.parametrize("size", [1, 7, 250])
def test_a_csv_read_in_chunks_gives_the_codes_of_its_text(size):
    words = np.random.default_rng(0).choice(["007", "101", "2.50", "", str(2**40)], 500)
    text = "c,d\nX9,0\n" + "".join(f"{word},0\n" for word in words)
    chunks = [chunk["c"] for chunk in pd.read_csv(io.StringIO(text), chunksize=size)]
    order = [word for word in dict.fromkeys(["X9", *words]) if word]
    expected = [order.index(word) if word else np.nan for word in ["X9", *words]]
    assert_array_equal(stream(*chunks)[0], expected)
    assert_array_equal(stream(["X9", *words])[0], expected)


def test_any_other_value_that_can_be_hashed_is_a_category():
    assert stream([uuid.UUID(int=n) for n in (5, 6, 5)])[0].tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("chunks", "message"),
    [
        (
            (["007", "7"], [7]),
            r"'c' of X has held 7, which may be any of \['007', '7'\]",
        ),
        (
            ([7], ["007", "7"]),
            r"'c' of X has held 7, which may be any of \['007', '7'\]",
        ),
        (
            ([BIG], pd.Series([BIG, None])),
            "'c' of X holds categories as floats too large",
        ),
    ],
)
def test_a_doubtful_match_is_reported(chunks, message):
    with pytest.warns(UserWarning, match=message):
        stream(*chunks, listed=[0])


def test_a_format_1_vocabulary_keeps_its_codes_and_matches_other_types():
    fitted = {"n_features_in_": 1, "categorical_features": "from_dtype"}
    schema = from_plain(
        Schema,
        schema_of_format_2(
            schema_of_format_1(
                fitted, {0: {"101": 0, 101: 1, "102": 2, b"a": 3, "": 4}}, []
            )
        ),
    )
    X = np.array([["101"], [101.0], [102], ["a"], [""]], dtype=object)
    assert read_table(Reader(), X, schema, learn=False)[0].ravel().tolist() == [
        *range(5)
    ]
    with pytest.warns(UserWarning, match="unknown"):
        read_table(Reader(), [["b"]] * 20, schema, learn=False)


@pytest.mark.parametrize("learn", [False, True])
def test_a_column_that_is_mostly_unknown_is_reported(learn):
    reader, towns = Reader(), np.resize([*"abcd"], 200)
    schema = read_table(reader, pd.DataFrame({"town": towns}), None, learn=True)[1]
    for n_changed in (19, 100):
        X = pd.DataFrame({"town": [*towns[: 2 * n_changed - 100], *"A" * n_changed]})
        read_table(reader, X if n_changed == 100 else X.tail(19), schema, learn=learn)
    with pytest.warns(UserWarning, match="column 'town' of X are unknown.*'A'.*'a'"):
        read_table(
            reader, pd.DataFrame({"town": [*"A" * 20, "a"]}), schema, learn=learn
        )


@pytest.mark.parametrize(
    "ids",
    [np.arange(3000), np.arange(3000) // 25, np.random.default_rng(0).zipf(1.1, 3000)],
    ids=["unique", "sessions", "long tail"],
)
def test_a_healthy_stream_of_ids_is_quiet(ids):
    values, _ = stream(*np.split(ids, 30), listed=[0])
    assert_array_equal(values, pd.factorize(ids)[0])


def codes_row_by_row(values, weights, limit, n_permanent):
    codes, repeats, free, found = {}, {}, list(range(limit)), []
    for value, weight in zip(values, weights, strict=True):
        if weight and value and value not in codes:
            if not free:
                repeats |= {v: np.inf for v in codes if codes[v] < n_permanent}
                rarer = sorted(codes, key=lambda v: -repeats[v])[limit // 2 :]
                free = [codes.pop(v) + limit for v in list(codes) if v in rarer]
                repeats = {v: np.ceil(repeats[v] / 2) for v in codes}
            codes[value], repeats[value] = free.pop(0), -1
        if weight and value:
            repeats[value] += 1
        found.append(codes.get(value, np.nan))
    return np.array(found), codes


@pytest.mark.filterwarnings("ignore:Most values in column")
@pytest.mark.parametrize("size", [1, 13, 600])
def test_a_full_column_drops_its_rarer_values_in_any_chunks(size, monkeypatch):
    monkeypatch.setattr(categories, "MAX_CATEGORIES", 16)
    monkeypatch.setattr(categories, "_PERMANENT", 2)
    rng = np.random.default_rng(size)
    ids, weights = rng.zipf(1.3, 600) + np.arange(600) // 100, rng.random(600) < 0.8
    X = np.array([[f"id{k}" if k != 7 else ""] for k in ids], dtype=object)
    reader, schema, found, weights[0] = Reader([0]), None, [], True
    for first in range(0, len(X), size):
        rows = slice(first, first + size)
        table, schema = read_table(
            reader, X[rows], schema, learn=True, weights=weights[rows]
        )
        schema = from_plain(Schema, pickle.loads(pickle.dumps(to_plain(schema))))
        found += table[:, 0].tolist()
    expected, codes = codes_row_by_row(X[:, 0], weights, 16, 2)
    assert schema.categories[0].codes == codes
    assert max(codes.values()) > 5 * 16
    known = weights | ~np.isnan(expected)  # A later row may give the others a code.
    assert_array_equal(np.array(found)[known], expected[known])


def test_a_full_format_1_column_learns_the_values_that_still_come():
    fitted = {"n_features_in_": 1, "categorical_features": [0]}
    last = categories.MAX_CATEGORIES - 1
    schema = from_plain(
        Schema,
        schema_of_format_2(
            schema_of_format_1(fitted, {0: {k: k for k in range(last + 1)}}, [])
        ),
    )
    X = np.arange(40_000)[:, None] + 10**6
    X[1::2] = last
    table, schema = read_table(Reader([0]), X, schema, learn=True)
    assert_array_equal(table[1::2], schema.categories[0].codes[last])
    assert X[-2, 0] in schema.categories[0].codes
