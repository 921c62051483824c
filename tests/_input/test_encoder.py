"""The encoder, against inputs that are worked out by hand."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.preprocessing import normalize

from sklip._base.arrays import to_dense
from sklip._base.plain import from_plain, to_plain
from sklip._input import encoder as module
from sklip._input.encoder import Encoder
from sklip._input.tables import read_table

pytestmark = pytest.mark.filterwarnings("error")
NORMAL = np.random.default_rng(0).normal(size=1001)


class Model(BaseEstimator):
    """Reads tables as an estimator does."""

    categorical_features, encoder = "from_dtype", None

    def learn(self, X, streaming=False, weights=None):
        known = self.encoder
        options = {"learn": True, "weights": weights, "compact": True}
        table, schema = read_table(self, X, known and known.schema, **options)
        if known:
            self.encoder = known.after(table, schema, weights)
        else:
            self.encoder = Encoder.fit(table, schema, weights, streaming)
        return self

    def stream(self, X, size):
        for first in range(0, X.shape[0], size):
            self.learn(X[first : first + size], streaming=True)
        return self

    def inputs(self, X):
        return self.encoder.encode(self.encoder.read(self, X))


def column_inputs(values):
    X = np.array(values, float)[:, None]
    return Model().learn(X).inputs(X)[:, 0]


def mixed(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "town": rng.choice(["a", "b", "c", None], n_rows),
            "price": np.where(rng.random(n_rows) < 0.2, np.nan, rng.random(n_rows)),
            "id": [f"k{seed}-{i}" for i in range(n_rows)],
            "at": pd.to_datetime(1.7e9 + rng.integers(60, size=n_rows), unit="s"),
        }
    )


def test_a_table_by_hand():
    towns = [*"aaabbbc", None, None]
    X = pd.DataFrame({"town": towns, "x": [1, 2, 3, 5, 7, 9] + [np.nan] * 3})
    model = Model().learn(X)
    z = (X["x"].fillna(3) - 3) / 4  # The distances from 3 are 1, 2, 2, 4 and 6.
    flags = X["town"] == "a", X["town"] == "b", X.index >= 6, X["x"].isna()
    expected = np.column_stack([z / np.sqrt(1 + z**2 / 9), *flags])
    inputs = model.inputs(X)
    assert inputs.dtype == np.float32
    assert_allclose(inputs, np.pad(expected, [(0, 0), (0, 4)]), rtol=1e-6)
    unscaled = model.encoder.unscaled(model.encoder.read(model, X))
    assert_array_equal(unscaled, np.column_stack([X["x"].fillna(3), *flags]))
    unseen = pd.DataFrame({"town": ["z"], "x": [np.nan]})
    assert_array_equal(model.inputs(unseen), inputs[-1:])


@pytest.mark.parametrize(
    ("unit", "offset"), [(1e-200, 0), (1e200, 0), (1e-3, 1.7e9), (1e9, 1.7e18)]
)
def test_units_do_not_matter(unit, offset):
    found = column_inputs(NORMAL * unit + offset)
    assert_allclose(found, column_inputs(NORMAL), atol=0.01)


@pytest.mark.parametrize("share", [0.002, 0.2, 0.5, 0.99])
def test_a_flag_keeps_its_size_however_rare(share):
    inputs = column_inputs(np.arange(1000) < 1000 * share)
    assert inputs[0] - inputs[-1] == pytest.approx(3 / np.sqrt(10))


def test_mostly_zero_amounts_and_heavy_tails_keep_their_order():
    for values in np.exp(2 * NORMAL), np.where(NORMAL > 1.5, 1e4 * np.exp(NORMAL), 0):
        distinct, first = np.unique(np.round(values, 2), return_index=True)
        inputs = column_inputs(values)[first]
        assert (np.diff(inputs) > 0).all()
        assert np.ptp(inputs[: len(distinct) * 3 // 4]) > 0.5


def test_a_constant_is_zero_also_with_rounding_and_for_new_values():
    X = np.c_[np.full(9, 5.0), [0.3, 0.1 + 0.2, 0.3] * 3, np.full(9, np.nan)]
    assert not Model().learn(X).inputs(np.vstack([X, [9, 9, 9]]))[:, :3].any()


def test_outliers_are_bounded_and_move_no_other_row():
    inputs = column_inputs([*NORMAL, 1.7e308, -1.7e308])
    assert_array_equal(inputs[-2:], [3, -3])
    assert_allclose(inputs[:-2], column_inputs(NORMAL), atol=0.01)


def test_ids_are_one_flag_in_training_and_afterwards():
    model = Model().learn(mixed(500)[["id"]])
    for seed in 0, 1:
        assert_array_equal(model.inputs(mixed(500, seed)[["id"]])[:, 0], 1)
    assert len(model.encoder.flags) == 1


@pytest.mark.parametrize("size", [1, 50])
@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_a_counter_stops_at_its_last_value_and_other_numbers_go_on(size, form):
    X = np.c_[3 * np.arange(50), np.arange(50) % 49, np.arange(50) / 2]
    model = Model().stream(form(X), size)
    last, beyond = to_dense(model.inputs(form([[147.0, 48, 24.5], [900, 99, 99]])))
    assert_array_equal(beyond[:3] > last[:3], [False, True, True])
    assert beyond[0] == last[0]


def test_the_most_frequent_categories_get_the_flags(monkeypatch):
    monkeypatch.setattr(module, "_MOST_FLAGS", 2)
    X = pd.DataFrame({"town": [*"aaabbbbbcccc"]})
    assert_array_equal(Model().learn(X).inputs(X).sum(axis=1), X["town"] != "a")


def test_rows_of_no_weight_teach_nothing():
    X, kept = mixed(300), np.arange(300) % 3 > 0
    X.loc[~kept, ["town", "price"]] = "z", 99.0
    found = Model().learn(X, weights=kept).inputs(X[kept])
    assert_array_equal(found, Model().learn(X[kept]).inputs(X[kept]))


def test_a_large_result_is_the_same_as_csr_and_in_blocks(monkeypatch):
    X = mixed(300).assign(town=[f"t{i % 40}" for i in range(300)])
    model = Model().learn(X)
    table = model.encoder.read(model, X)
    dense, unscaled = model.inputs(X), model.encoder.unscaled(table)
    monkeypatch.setattr(module, "_MOST_DENSE_VALUES", 0)
    monkeypatch.setattr(module, "BLOCK_VALUES", 50)
    inputs = Model().learn(X).inputs(X)
    assert sparse.issparse(inputs)
    assert inputs.has_canonical_format
    assert_array_equal(inputs.toarray(), dense)
    assert_array_equal(model.encoder.unscaled(table).toarray(), unscaled)


@pytest.mark.parametrize("width", [20, 600])
@pytest.mark.parametrize("size", [7, 300])
def test_sparse_rows_stay_sparse_and_equal_dense_ones(width, size):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, width)) * (rng.random((300, width)) < 0.05)
    X[:, 0], X[::7, :2] = 1.7e9 + NORMAL[:300], np.nan
    rows = sparse.csr_array(X)
    model, twin = Model().stream(rows, size), Model().stream(X, size)
    inputs = model.inputs(rows)
    assert inputs.nnz <= rows.nnz
    assert_array_equal(inputs.toarray(), twin.inputs(X))
    assert_array_equal(
        to_dense(model.encoder.unscaled(model.encoder.read(model, rows))),
        twin.encoder.unscaled(X),
    )


def test_words_keep_their_weights_and_a_price_beside_them_is_scaled():
    rng = np.random.default_rng(0)
    words = normalize(sparse.csr_array(rng.poisson(0.03, (400, 800)).astype(float)))
    X = sparse.hstack([words, 1e5 + 1e3 * NORMAL[:400, None]], format="csr")
    model = Model().learn(X)
    assert np.ptp(model.encoder.scale[:800]) == 0
    assert 0.5 < model.inputs(X)[:, [800]].toarray().std() < 1


@pytest.mark.parametrize("size", [1, 7, 400])
def test_a_stream_settles_near_a_fit_and_then_moves_nothing(size):
    X = mixed(400)
    X.loc[0, "town"] = "a"
    model = Model().stream(X, size)
    before, width = model.inputs(X), model.encoder.width
    assert_allclose(before[:, :2], Model().learn(X).inputs(X)[:, :2], atol=0.25)
    assert len(model.encoder.flags) == 6  # three towns, and the gaps of three columns
    model.encoder = from_plain(Encoder, to_plain(model.encoder))
    later = mixed(10, 1).assign(town=["d", "e"] * 5, price=1e3, at=pd.NaT)
    model.stream(later, size)
    assert model.encoder.width == width
    assert_array_equal(model.inputs(X), before)
    # Each new town, and the gaps among the times, take a spare input.
    assert (
        np.count_nonzero(model.inputs(later)[:, ~before.any(axis=0)].any(axis=0)) == 3
    )


@pytest.mark.parametrize("streaming", [False, True])
def test_a_column_that_wakes_late_is_learned(streaming):
    early = pd.DataFrame({"flat": [5.0] * 300, "number": np.nan, "word": None})
    late = pd.DataFrame({"flat": 5 + 1e4 * NORMAL, "number": 1e6 + NORMAL})
    late["word"] = np.where(NORMAL > 0, "up", "down")
    model = Model().learn(early, streaming)
    before = model.inputs(early)
    inputs = model.stream(late, 10).inputs(late)
    assert_array_equal(model.inputs(early), before)
    assert_allclose(inputs[:, :2].std(axis=0), 0.8, atol=0.15)
    assert len(np.unique(inputs[:, 2:], axis=0)) == 2


def test_a_stream_of_ids_keeps_its_spare_inputs_and_its_size():
    model = Model().stream(mixed(12_000), 1000)
    assert len(model.encoder.flags) == 6
    assert len(model.encoder.waiting) <= 4096


def test_many_rows_take_little_more_memory_than_their_table():
    rng, n_rows = np.random.default_rng(0), 150_000
    X = pd.DataFrame(rng.normal(size=(n_rows, 20))).add_prefix("x")
    for j in range(10):
        X[f"c{j}"] = pd.Categorical(rng.integers(100, size=n_rows))
    tracemalloc.start()
    inputs = Model().learn(X).inputs(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert inputs.shape[1] > 1000
    assert peak < 4 * X.memory_usage().sum()
