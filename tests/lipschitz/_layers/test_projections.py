"""The projections, on stacks of layers and on other devices."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from sklip.lipschitz import constrain, layer_bounds
from sklip.lipschitz._layers import convolution
from sklip.lipschitz._layers.projections import GainProjection, NormProjection
from tests.lipschitz.reference import (
    NORMS,
    inputs,
    random_convolution,
    randomise,
    sgd,
    small_net,
    train,
    true_norm,
)

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


@pytest.mark.parametrize("norm", NORMS)
def test_random_convolutions_end_within_the_limit(norm, monkeypatch):
    monkeypatch.setattr(convolution, "_MAX_EXPLICIT_SIDE", 0)
    rng = np.random.default_rng(3)
    for i in range(30):
        layer, shape = random_convolution(rng)
        projection = NormProjection(layer, 0.01, norm)
        if i % 5:  # without a forward pass, the limit must hold at every size
            layer(inputs(1, *shape))
            projection.step()
            (bound,) = layer_bounds(nn.Sequential(layer), shape, norm).values()
            assert bound == pytest.approx(0.01, rel=0.03), (layer, shape)
        projection.finish()
        (bound,) = layer_bounds(nn.Sequential(layer), shape, norm).values()
        assert true_norm(layer, shape, norm) <= bound <= 0.01, (layer, shape)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("exact", [False, True])
def test_each_bag_of_a_layer_is_limited_by_itself(norm, exact):
    weights = inputs(3, 4, 5) * torch.tensor([1, 3, 0.01])[:, None, None]
    norms = np.linalg.norm(weights, norm, axis=(1, 2))
    layer = nn.Linear(5, 4)
    layer.weight.data = weights
    projection = NormProjection(layer, 0.5, norm)
    (projection.finish if exact else projection.step)()
    found = np.linalg.norm(weights, norm, axis=(1, 2))
    np.testing.assert_allclose(found, np.minimum(norms, 0.5), rtol=1e-3)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("limit", ["max_norm", "max_gain"])
def test_kernels_agree_with_torch(limit, norm):
    layers = [nn.Linear(5, 19, bias=False), nn.BatchNorm1d(19), nn.ReLU(inplace=True)]
    small = randomise(nn.Sequential(*layers, nn.Linear(19, 3)))
    wide, x = copy.deepcopy(small).double(), inputs(8, 5)  # kernels take only float32
    x[0] = 0
    for net, rows in ((small, x), (wide, x.double())):
        optimizer = sgd(net, 0.01)
        constrain(net, optimizer, norm=norm, **{limit: 0.3})
        net(3 * rows.flip(1))  # passes accumulate until the step
        train(net, optimizer, rows, 3)
    torch.testing.assert_close(
        small.state_dict(), wide.float().state_dict(), rtol=1e-3, atol=1e-5
    )


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("kind", [NormProjection, GainProjection])
def test_a_step_reads_nothing_back_from_the_device(kind, norm):
    # A meta tensor has no values, so reading one would raise.
    net = small_net().to("meta")
    projection, version = kind(net, 1.0, norm), net[0].weight._version
    for _ in range(2):
        net(torch.empty(5, 2, 6, device="meta"))
        projection.step()
    assert net[0].weight._version == version + 2
