"""Wild targets, and weights in any unit."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax

from sklip.streams._targets import (
    TargetRange,
    relative_weights,
    split_outputs,
    split_shares,
)


def test_one_wild_target_is_clipped_and_a_new_level_soon_passes():
    y = np.random.default_rng(0).uniform(size=(300, 1))
    y[100], y[200:] = 1e9, y[200:] + 1e4
    clipped = TargetRange.of(y[:16]).clip(y)
    assert clipped[100] < 6
    unchanged = np.r_[:100, 101:200, 210:300]
    assert_array_equal(clipped[unchanged], y[unchanged])


def test_a_few_sentinels_leave_the_range_as_it_is_wherever_they_come():
    y = np.random.default_rng(0).uniform(size=(300, 4))
    y[[1, 5, 6, 9], 0], y[[20, 90, 91, 250], 1] = 999_999, -9999
    y[:, 2] = 1000 * (np.arange(300) % 150 == 30)  # A rare event has no range to leave.
    is_sentinel = np.abs(y) > 1000
    for first in y[:16], y:
        clipped = TargetRange.of(first).clip(y)
        assert_array_equal(clipped[~is_sentinel], y[~is_sentinel])
        assert 0 <= clipped[is_sentinel].min() <= clipped[is_sentinel].max() <= 1


def test_a_repeated_sentinel_is_clipped_until_it_has_lasted_long():
    y = np.random.default_rng(0).uniform(size=(2000, 1))
    y[100:] = 999_999
    clipped = TargetRange.of(y[:16]).clip(y)
    assert clipped[:1600].max() <= 1
    assert_array_equal(clipped[1700:], y[1700:])


def test_weights_are_divided_by_their_mean_so_far():
    weight = np.random.default_rng(0).uniform(0, 1e6, size=(50, 2))
    means = np.cumsum(weight.mean(axis=1)) / np.arange(1, 51)
    expected = weight / means[:, None]
    relative_weights(weight[20:], 20, relative_weights(weight[:20], 0, 0.0))
    assert_allclose(weight, expected)


def test_one_logit_is_split_between_its_two_classes():
    logits, moved = np.array([[-2.0], [0.5]]), np.array([0, 2])
    grown = split_outputs(logits, moved, 3, -np.inf, axis=1)
    assert_allclose(softmax(grown, axis=1)[:, 2], expit(logits[:, 0]))
    assert split_shares(np.array([[0.25]]), moved, 3).tolist() == [[0.75, 0, 0.25]]
