"""Wild targets, and weights in any unit."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from sklip.streams._targets import TargetRange, relative_weights


def test_one_wild_target_is_clipped_and_a_new_level_soon_passes():
    y = np.random.default_rng(0).uniform(size=(300, 1))
    y[100], y[200:] = 1e9, y[200:] + 1e4
    clipped = TargetRange.of(y[:16]).clip(y)
    assert clipped[100] < 6
    unchanged = np.r_[:100, 101:200, 206:300]
    assert_array_equal(clipped[unchanged], y[unchanged])


def test_weights_are_divided_by_their_mean_so_far():
    weight = np.random.default_rng(0).uniform(0, 1e6, size=(50, 2))
    means = np.cumsum(weight.mean(axis=1)) / np.arange(1, 51)
    expected = weight / means[:, None]
    relative_weights(weight[20:], 20, relative_weights(weight[:20], 0, 0.0))
    assert_allclose(weight, expected)
