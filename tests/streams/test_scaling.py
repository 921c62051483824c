"""Scaling, and the choice of columns."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklip.streams._scaling import MAX_TRACKED, Scaling, carry_over, choose_columns


def fitted(rows, categorical=()):
    return Scaling.fit(np.arange(rows.shape[1]), rows, list(categorical))


def test_numbers_are_standardised_in_any_unit():
    x = np.random.default_rng(0).uniform(size=(500, 1))
    rows = x * [1, 1e-200, 1e200, -3] + [0, 0, 0, 1e6]
    expected = (x - x.mean()) / x.std() * [1, 1, 1, -1]
    assert_allclose(fitted(rows).scale(rows)[0], expected, atol=1e-6)


def test_a_wild_value_is_clipped_and_hardly_moves_the_others():
    rows = np.random.default_rng(0).normal(size=(1000, 1))
    clean = fitted(rows).scale(rows)[0]
    rows[5] = 1e308
    scaled = fitted(rows).scale(rows)[0]
    assert scaled[5] == pytest.approx(clean.max() + np.ptp(clean), rel=0.01)
    assert_allclose(scaled[6:], clean[6:], atol=0.1)


def test_a_far_value_that_keeps_coming_is_kept():
    rows = np.random.default_rng(0).normal(size=(1000, 1))
    rows[::200] = 1e4
    assert_allclose(fitted(rows).scale(rows)[0], (rows - rows.mean()) / rows.std())


def test_codes_and_gaps_pass_and_a_constant_is_zero():
    rows = np.c_[
        np.arange(40) % 3, np.full(40, 7.0), np.arange(40.0), np.arange(40) % 5
    ]
    rows[3, 2] = np.nan
    features = fitted(rows, [0])
    scaled, points = features.scale(rows)
    assert_array_equal(points, np.nan_to_num(scaled).astype(np.float32))
    assert_array_equal(scaled[:, :2], rows[:, :2] * [1, 0])
    assert_array_equal(np.isnan(scaled), np.isnan(rows))
    assert features.is_clock.tolist() == [False, False, True, False]


def test_a_wide_table_keeps_its_most_relevant_columns_and_favours_those_it_has():
    relevance = np.arange(100.0, 200)
    best = np.arange(100 - MAX_TRACKED, 100)
    assert_array_equal(choose_columns(relevance, np.arange(0)), best)
    assert_array_equal(choose_columns(relevance, np.array([3])), [3, *best[1:]])
    assert choose_columns(1.0 * (relevance == 107), best).tolist() == [7]


def test_values_follow_their_keys():
    old, new = np.array([2, 5, 9]), np.array([1, 2, 9])
    assert carry_over(np.array([20.0, 50, 90]), old, new, -1.0).tolist() == [-1, 20, 90]
