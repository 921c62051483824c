import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklip import SGTClassifier
from sklip._input import categories
from sklip._sgt.forest import category_bins
from sklip._sgt.forest.binning import Bins
from sklip._sgt.forest.records import WEIGHT, G
from sklip.trees import export_text

pytestmark = pytest.mark.filterwarnings("ignore:Most values in column")


def turnover(n_live, n_rows, n_periods):
    """Return a stream whose class hangs on a category, with new ones in each period."""
    rng, n = np.random.default_rng(0), n_rows * n_periods
    codes = rng.integers(n_live, size=n) + n_live * (np.arange(n) // n_rows)
    y = rng.integers(2, size=codes.max() + 1)[codes]
    return np.column_stack([codes, rng.random(n)]), y


@pytest.mark.parametrize(
    "params",
    [{}, {"n_estimators": 10}, {"categorical_split": "multiway"}, {"drift": True}],
    ids=str,
)
def test_categories_that_replace_others_are_learned_for_ever(params):
    X, y = turnover(50, 10_000, 10)
    model = SGTClassifier(n_estimators=1, categorical_features=[0], random_state=0)
    model.set_params(**params)
    is_right = model.test_then_train(X, y, [0, 1]) == y
    assert is_right.reshape(10, -1)[:, -2000:].mean(axis=1).min() > 0.97


def test_bins_change_hands_alike_in_any_chunks():
    X, y = turnover(100, 4000, 5)
    whole = SGTClassifier(n_estimators=1, categorical_features=[0]).partial_fit(
        X, y, [0, 1]
    )
    parts = SGTClassifier(n_estimators=1, categorical_features=[0])
    for rows in np.array_split(np.arange(len(y)), 17):
        parts = pickle.loads(pickle.dumps(parts.partial_fit(X[rows], y[rows], [0, 1])))
    assert whole._stream.booster.forest.bins.categories[0].max() >= 400
    assert_array_equal(parts.predict_proba(X), whole.predict_proba(X))


@pytest.mark.parametrize("split", ["subset", "multiway"])
def test_a_category_inherits_nothing_with_its_bin(split):
    X, y = turnover(255, 20_000, 1)
    model = SGTClassifier(
        n_estimators=1, categorical_features=[0], categorical_split=split
    )
    forest = model.partial_fit(X, y, [0, 1])._stream.champion.forest
    new = np.column_stack([np.resize(np.arange(300.0, 400), 2000), np.full(2000, 0.5)])
    old, leaves = forest.bins, np.flatnonzero(forest.stats["count"] > 0)
    forest.rebin(old.refreshed(new))
    given = old.given_away(forest.bins)[0]
    assert len(given) == 100
    outputs = forest.outputs(forest.route(forest.bins.rank_categories(new)), 1)
    assert np.ptp(outputs) == 0
    slots = forest.stats["slot"][leaves]
    assert_allclose(forest.pool.array[slots[slots >= 0]][:, given, [[WEIGHT], [G]]], 0)


@pytest.mark.parametrize("exponent", [0, 0.5, 1])
def test_a_steady_crowd_of_categories_keeps_its_bins(exponent):
    rng, chances = np.random.default_rng(0), np.arange(1.0, 601) ** -exponent
    blocks = rng.choice(600, (60, 2048, 1), p=chances / chances.sum()).astype(float)
    bins = Bins.fit(blocks[0], [0], 32)
    for block in blocks:
        old, bins = bins, bins.refreshed(block)
        assert not old.given_away(bins)


def test_codes_are_ranked_as_a_dict_would():
    rng = np.random.default_rng(0)
    listed = {j: 99 * rng.permutation(300)[:n] for j, n in [(0, 0), (1, 1), (3, 255)]}
    X = 99.0 * rng.integers(310, size=(2000, 4))
    X[::7], expected = np.nan, X.copy()
    for j, codes in listed.items():
        bins = {code: b for b, code in enumerate(codes)}
        expected[:, j] = [bins.get(x, np.nan) for x in X[:, j]]
    expected[::7] = np.nan
    assert_array_equal(
        category_bins.rank_rows(X, category_bins.index(listed)), expected
    )


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_useful_values_are_learned_after_more_ids_than_are_kept(method):
    n_ids = categories.MAX_CATEGORIES + 600
    useful = np.random.default_rng(0).integers(10, size=8000)
    names = [*(f"id{k}" for k in range(n_ids)), *(f"shop{k}" for k in useful)]
    X, y = pd.DataFrame({"c": names}), np.append(np.arange(n_ids), useful) % 2
    model = SGTClassifier(n_estimators=1, max_epochs=2, random_state=0)
    model.fit(X, y) if method == "fit" else model.partial_fit(X, y, [0, 1])
    assert model.score(X[n_ids:], y[n_ids:]) == 1
    text = export_text(model)
    assert "{shop0, shop2, shop4, shop6, shop8}" in text or "{shop1, shop3," in text
