"""The published networks."""

import pickle

import numpy as np
import pytest
import torch
from torch import nn

from sklip.nets import MLP, VGG, ConvNet, WideResNet
from tests.limits import refused
from tests.nets.architectures import TINY


@pytest.mark.parametrize("shape", [(2, 9), (3, 5, 1), (1, 4, 5, 3)])
@pytest.mark.parametrize("name", [*TINY, "MLP"])
def test_architectures_trace_in_any_dimension(name, shape):
    module = TINY.get(name, MLP)(shape, 4, dropout=0.1).eval()
    inputs = torch.linspace(-1, 1, 2 * np.prod(shape)).view(2, *shape)
    assert module(inputs).shape == (2, 4)
    assert torch.equal(torch.fx.symbolic_trace(module)(inputs), module(inputs))
    assert b"sklip.nets._" not in pickle.dumps(module)


def test_default_architectures_have_the_published_sizes():
    with torch.device("meta"):
        vgg, wide = VGG((3, 32, 32), 10), WideResNet((3, 32, 32), 10)
    assert sum(isinstance(m, nn.Conv2d | nn.Linear) for m in vgg) == 19
    assert round(sum(p.numel() for p in wide.parameters()) / 1e6, 1) == 17.1


def test_a_slice_of_an_mlp_gives_its_hidden_units():
    assert MLP(4, 2, (7,))[:-1](torch.ones(3, 4)).shape == (3, 7)


@pytest.mark.parametrize(
    ("kind", "key", "value"),
    [
        (MLP, "hidden_layer_sizes", (10**6, 10**6)),
        (ConvNet, "channels", (10**5, 10**5)),
        (ConvNet, "hidden_layer_sizes", (10**9,)),
        (VGG, "channels", [(10**5, 10**5)]),
        (VGG, "channels", [(1,)] * 10**5),
        (WideResNet, "width", 10**4),
        (WideResNet, "depth", 6 * 10**8 + 4),
    ],
)
def test_an_absurd_architecture_is_refused_at_once(kind, key, value):
    with refused(key):
        kind((3, 8, 8), 10, **{key: value})
