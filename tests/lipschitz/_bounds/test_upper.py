"""Whole graphs: soundness, bounds by layer, and rules of the user's own."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from sklip.lipschitz import (
    layer_bounds,
    lipschitz_bound,
    lipschitz_lower_bound,
    register_rule,
)
from tests.lipschitz.reference import (
    NORMS,
    Lambda,
    Tripled,
    explicit_matrix,
    randomise,
    steepest_jacobian,
)


def random_graph(rng, depth):
    """Return a module from 3 features to 3."""
    if not depth:
        leaves = [nn.Linear(3, 3), nn.Linear(3, 3), nn.BatchNorm1d(3), nn.GELU()]
        leaves += [nn.ReLU(), nn.Sigmoid(), nn.LeakyReLU(-1.5), nn.Softmax(1)]
        return leaves[rng.integers(len(leaves))]
    joins = [
        lambda x, a, b, mix: b(a(x)),
        lambda x, a, b, mix: b(a(b(x))),
        lambda x, a, b, mix: a(x) - 2 * b(x),
        lambda x, a, b, mix: x + b(a(x)).sum(1, keepdim=True),
        lambda x, a, b, mix: mix(torch.cat([a(x), b(x)], 1).relu_()),
        lambda x, a, b, mix: torch.maximum(a(x), b(x)),
    ]
    parts = [random_graph(rng, depth - 1) for _ in range(2)]
    return Lambda(joins[rng.integers(len(joins))], *parts, nn.Linear(6, 3))


@pytest.mark.usefixtures("brief_tuning")
@pytest.mark.parametrize("seed", range(18))
def test_random_graphs_are_bounded(seed):
    module = randomise(random_graph(np.random.default_rng(seed), 1 + seed % 3), seed)
    norm = NORMS[seed // 3 % 3]
    bound = lipschitz_bound(module, (3,), norm)
    assert bound >= steepest_jacobian(module, (3,), norm)
    assert bound >= lipschitz_lower_bound(module, (3,), norm, max_iter=5)
    *_, product = layer_bounds(module, (3,), norm, cumulative=True).values()
    assert bound <= product * (1 + 1e-9)


def test_batch_norm_folds_into_a_convolution():
    net = randomise(nn.Sequential(nn.Conv1d(2, 4, 3, groups=2), nn.BatchNorm1d(4)))
    matrix = explicit_matrix(net, (2, 9))
    for norm in NORMS:
        truth = np.linalg.norm(matrix, norm)
        assert truth <= lipschitz_bound(net, (2, 9), norm) <= truth * 1.0001


@pytest.mark.parametrize(
    "wrong", [{"norm": 3}, {"input_shape": (0,)}, {"input_shape": "a"}, {"module": 1}]
)
def test_bad_arguments_are_named(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        lipschitz_bound(**{"module": nn.ReLU(), "input_shape": (2,)} | wrong)


def test_constant_module():
    assert lipschitz_bound(Lambda(torch.ones_like), 3) == 0
    assert lipschitz_lower_bound(Lambda(torch.ones_like), (3,)) == 0


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_module_and_generator_are_left_alone(mode):
    layers = [nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.ReLU()]
    net = randomise(nn.Sequential(*layers, nn.Linear(4, 2)))
    before, seed = copy.deepcopy(net.state_dict()), torch.get_rng_state()
    with mode():
        bounds = lipschitz_bound(net, 3), lipschitz_lower_bound(net, (3,), max_iter=3)
    assert all(layer.training for layer in net.modules())
    assert all(weight.requires_grad for weight in net.parameters())
    assert torch.equal(seed, torch.get_rng_state())
    torch.testing.assert_close(net.state_dict(), before, rtol=0, atol=0)
    net.eval()
    assert bounds == (
        lipschitz_bound(net, 3),
        lipschitz_lower_bound(net, (3,), max_iter=3),
    )


def test_layer_bounds_names_layers_calls_and_reuse():
    block = Lambda(lambda x, act: x + 2 * act(act(x)), nn.Sigmoid())
    net = nn.Sequential(block, Tripled())
    own = {"0.layers.0": 0.25, "0.layers.0#2": 0.25, "0.mul": 2, "1": 3}
    assert layer_bounds(net, 2) == pytest.approx(own)
    so_far = layer_bounds(net, 2, cumulative=True)
    assert list(so_far) == ["0.layers.0", "0.layers.0#2", "0.mul", "0.add", "1"]
    assert list(so_far.values()) == pytest.approx([0.25, 0.0625, 0.125, 1.125, 3.375])


def test_registered_rules():
    class Wave(nn.Module):
        rate = 5.0

        def forward(self, x):
            return torch.from_numpy(np.sin(self.rate * x.numpy()))

    class Child(Wave):
        pass

    net = nn.Sequential(Wave(), Lambda(torch.erf))
    net[0].register_forward_hook(lambda layer, args, out: 2 * out)
    try:
        register_rule(Wave, lambda layer, shape, norm: layer.rate * shape[0] * norm)
        register_rule(torch.erf, lambda call, shape, norm: 1.13)
        assert lipschitz_bound(net, 3) == pytest.approx(5 * 3 * 2 * 2 * 1.13)
        with pytest.raises(ValueError, match="Child"):
            lipschitz_bound(Child(), 3)
        register_rule(Wave, lambda layer, shape, norm: -1)
        with pytest.raises(ValueError, match="rule for Wave"):
            lipschitz_bound(net, 3)
    finally:
        register_rule(Wave, None)
        register_rule(torch.erf, None)
    with pytest.raises(ValueError, match="Wave"):
        lipschitz_bound(net, 3)
    with pytest.raises(ValueError, match="target"):
        register_rule(Wave(), lambda *_: 1)
