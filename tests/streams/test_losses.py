"""The shared losses, and outputs that make room for more classes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, huber, logsumexp, softmax

from sklip.streams import _losses

FORMULAS = {
    _losses.SOFTMAX: lambda raw, y: logsumexp(raw) - raw @ y,
    _losses.LOGISTIC: lambda raw, y: np.sum(np.logaddexp(0, raw) - raw * y),
    _losses.SQUARED: lambda raw, y: np.sum((raw - y) ** 2) / 2,
    _losses.POISSON: lambda raw, y: np.sum(np.exp(raw) - raw * y),
    _losses.HUBER: lambda raw, y: np.sum(huber(2, raw - y)),
    _losses.PINBALL: lambda raw, y: np.sum(np.maximum(2 * (y - raw), (raw - y) / 2)),
}


@pytest.mark.parametrize("kind", FORMULAS)
def test_gradients_are_those_of_the_losses(kind):
    raw, y, (g, h) = np.array([3.0, 0.4, -0.7]), np.eye(3)[1], np.empty((2, 3))
    _losses.derivatives(kind, 0.8, np.ones(3), raw, y, g, h)
    loss = FORMULAS[kind]
    slopes = [(loss(raw + e, y) - loss(raw - e, y)) / 2e-6 for e in 1e-6 * np.eye(3)]
    assert_allclose(g, slopes, atol=1e-6)
    assert (h > 0).all()


def test_one_logit_is_split_between_its_two_classes():
    logits, moved = np.array([[-2.0], [0.5]]), np.array([0, 2])
    grown = _losses.split_outputs(logits, moved, 3, -np.inf, axis=1)
    assert_allclose(softmax(grown, axis=1)[:, 2], expit(logits[:, 0]))
    assert _losses.split_shares(np.array([[0.25]]), moved, 3).tolist() == [
        [0.75, 0, 0.25]
    ]
