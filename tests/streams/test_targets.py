"""Outlying targets, jumps, and weights in any unit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax

from sklip.streams._targets import (
    TargetMonitor,
    relative_weights,
    split_outputs,
    split_shares,
)


def jumps(y, chunk_size):
    """Return the rows that confirm a jump, and the targets as they are learned."""
    monitor, rows, parts = TargetMonitor.of(y[:0]), [], []
    while (first := sum(map(len, parts))) < len(y):
        monitor, clipped, jumped = monitor.after(y[first : first + chunk_size])
        parts.append(clipped)
        rows += [first + len(clipped)] * len(jumped)
    return rows, np.concatenate(parts)


@pytest.mark.parametrize("chunk_size", [1, 7, 1000])
def test_a_lone_outlier_is_clipped_and_both_ends_of_a_run_are_jumps(chunk_size):
    y = np.random.default_rng(0).uniform(size=(900, 2))
    y[100, 0], y[300:600, 1], y[700:720, 0] = 1e9, -9999, 1e9
    rows, clipped = jumps(y, chunk_size)
    assert {354, 650, 770} <= set(rows) <= {*range(354, 371), *range(650, 667), 770}
    changed = np.flatnonzero((clipped != y).any(axis=1))
    assert changed.tolist() == [100, 300, 301, 302, 303, 700, 701, 702]
    assert 0 <= clipped[changed].min() <= clipped[changed].max() <= 1


def test_trends_cycles_and_rare_events_are_no_jumps():
    rng, time = np.random.default_rng(0), np.arange(5000.0)
    sunshine, walk = np.sin(time / 40).clip(0), rng.normal(size=5000).cumsum()
    y = np.c_[
        time, sunshine, walk, (rng.random(5000) < 0.01) * rng.lognormal(size=5000)
    ]
    assert jumps(y, 1000)[0] == []


def test_weights_are_divided_by_their_mean_so_far():
    weight = np.random.default_rng(0).uniform(0, 1e6, size=(50, 2))
    means = np.cumsum(weight.mean(axis=1)) / np.arange(1, 51)
    expected = weight / means[:, None]
    relative_weights(weight[20:], 20, relative_weights(weight[:20], 0, 0.0))
    assert_allclose(weight, expected)


def test_one_logit_is_split_between_its_two_classes():
    logits, moved = np.array([[-2.0], [0.5]]), np.array([0, 2])
    grown = split_outputs(logits, moved, 3)
    assert_allclose(softmax(grown[:, moved], axis=1)[:, 1], expit(logits[:, 0]))
    assert split_shares(np.array([[0.25]]), moved, 3).tolist() == [[0.75, 0, 0.25]]
