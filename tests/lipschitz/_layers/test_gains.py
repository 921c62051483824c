"""Gains, against those of explicit matrices."""

import copy

import numpy as np
import pytest
import torch

from sklip.lipschitz import constrain
from sklip.lipschitz._layers.gains import layer_gains
from tests.lipschitz.reference import (
    SHAPES,
    explicit_matrix,
    inputs,
    sgd,
    small_net,
    train,
)


def reference_gains(net, x, norm):
    """Return each layer's gains from its matrix, on the inputs that `net` gives it."""
    gains = {}
    for i, layer in enumerate(net):
        rows = x.detach().flatten(1).double().numpy().copy()
        x = layer(x)
        if i in SHAPES:
            images = rows @ explicit_matrix(layer, SHAPES[i]).T
            lengths = np.linalg.norm(rows, norm, axis=1)
            gains[i] = np.linalg.norm(images, norm, axis=1) / np.maximum(lengths, 1e-99)
    return gains


@pytest.mark.parametrize("norm", [1, 1.5, 2, 60, np.inf])
def test_max_gain_follows_the_published_update(norm):
    net, x = small_net(), inputs(6, 2, 6) * 20
    x[0] = 0
    plain = copy.deepcopy(net)
    gains = reference_gains(copy.deepcopy(net), x, norm)
    train(plain, sgd(plain, 0.01), x)
    optimizer = sgd(net, 0.01)
    constrain(net, optimizer, max_gain=0.01, norm=norm)
    with torch.no_grad():  # a validation pass does not count
        net.eval()(inputs(50, 2, 6))
    train(net.train(), optimizer, x)
    for i in SHAPES:
        expected = plain[i].weight / max(1, gains[i].max() / 0.01)
        torch.testing.assert_close(net[i].weight, expected, rtol=1e-4, atol=0)


def test_layer_gains_are_those_of_evaluation_mode():
    net, x = small_net(), inputs(6, 2, 6)
    found = layer_gains(net, x.split(4), 2)
    assert net.training
    assert list(found) == ["0", "1", "4"]
    for i, expected in reference_gains(net.eval(), x, 2).items():
        np.testing.assert_allclose(found[str(i)], expected, rtol=1e-4)
