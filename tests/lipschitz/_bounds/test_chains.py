"""Chains of dense layers, bounded as a whole."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits
from torch import nn

from sklip.lipschitz import (
    layer_bounds,
    lipschitz_bound,
)
from sklip.lipschitz._bounds.upper import logit_bounds
from tests.lipschitz.reference import (
    NORMS,
    explicit_matrix,
    randomise,
)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize(
    ("activation", "slopes"),
    [(nn.ReLU(), (0, 1)), (nn.LeakyReLU(-0.6), (-0.6, 1)), (nn.Sigmoid(), (0, 0.25))],
    ids=str,
)
def test_chain_covers_every_pattern_of_slopes(activation, slopes, norm):
    first, second, last = nn.Linear(3, 4), nn.Linear(4, 4), nn.Linear(4, 3)
    scaled = nn.Sequential(first, nn.BatchNorm1d(4))
    net = randomise(nn.Sequential(scaled, activation, second, activation, last))
    A, B, C = map(explicit_matrix, (scaled, second, last), [(3,), (4,), (4,)])
    patterns = list(itertools.product(slopes, repeat=4))
    J = np.array([C * t @ B * s @ A for s in patterns for t in patterns])
    worst = np.linalg.norm(J, norm, axis=(1, 2)).max()
    assert worst <= lipschitz_bound(net, 3, norm) <= 1.6 * worst

    dual = {1: np.inf, 2: 2, np.inf: 1}[norm]
    pairs = np.linalg.norm(J[:, :, None] - J[:, None], dual, axis=3).max(0)
    assert (logit_bounds(net, (3,), norm, differences=True).numpy() >= pairs).all()
    rows = np.linalg.norm(J, dual, axis=2).max(0)
    assert (logit_bounds(net, (3,), norm, differences=False).numpy() >= rows).all()


def test_whole_network_bound_beats_the_product():
    layers = [nn.Linear(5, 30), nn.ReLU(), nn.Linear(30, 30), nn.ReLU()]
    net = randomise(nn.Sequential(*layers, nn.Linear(30, 2)))
    assert lipschitz_bound(net, 5) < np.prod([*layer_bounds(net, 5).values()]) / 2


@pytest.mark.parametrize("scale", [0, 1e-20, 1e20])
def test_extreme_weights(scale):
    net = randomise(nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 2)))
    expected = scale * lipschitz_bound(net, 3)
    net[0].weight.data *= scale
    assert lipschitz_bound(net, 3) == pytest.approx(expected, rel=0.02, abs=0)


@pytest.mark.usefixtures("brief_tuning")
def test_overlapping_calls_leave_the_thread_settings_alone():
    net = randomise(nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 2)))
    with threadpool_limits(2, user_api="blas"), ThreadPoolExecutor(3) as pool:
        before = threadpool_info()
        assert len(set(pool.map(lipschitz_bound, [net] * 6, [3] * 6))) == 1
        assert threadpool_info() == before
