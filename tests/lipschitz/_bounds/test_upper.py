"""Whole graphs: soundness, tightness, refusals, and rules of the user's own."""

import copy
import itertools
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations, prune

from sklip.lipschitz import (
    layer_bounds,
    lipschitz_bound,
    lipschitz_lower_bound,
    register_rule,
)
from sklip.lipschitz._bounds import chains
from sklip.lipschitz._bounds.upper import logit_bounds
from tests.lipschitz.reference import (
    NORMS,
    Lambda,
    explicit_matrix,
    randomise,
    steepest_jacobian,
)


@pytest.fixture
def brief_tuning(monkeypatch):
    monkeypatch.setattr(chains, "_MAX_EVALUATIONS", 4)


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


def test_batch_norm_folds_into_a_convolution():
    net = randomise(nn.Sequential(nn.Conv1d(2, 4, 3, groups=2), nn.BatchNorm1d(4)))
    matrix = explicit_matrix(net, (2, 9))
    for norm in NORMS:
        truth = np.linalg.norm(matrix, norm)
        assert truth <= lipschitz_bound(net, (2, 9), norm) <= truth * 1.0001


class Tripled(nn.ReLU):
    def forward(self, x):
        return 3 * super().forward(x)


def hooked(register, hook):
    layer = nn.ReLU()
    getattr(layer, register)(hook)
    return layer


def overwritten_alias(x):
    alias = x.view(1, -1)
    x += 1
    x.mul_(3)
    return alias


def accumulated(x):
    total = torch.zeros_like(x)
    for _ in range(3):
        total += x
    return total


def reused_after_overwrite(x):
    y = x.mul_(1.5)
    return x + y


class Scaled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 3 * x


@pytest.mark.parametrize(
    "module",
    [
        Tripled(),
        hooked("register_forward_hook", lambda layer, args, out: 3 * out),
        hooked("register_forward_pre_hook", lambda layer, args: 3 * args[0]),
        Lambda(overwritten_alias),
        Lambda(accumulated),
        Lambda(reused_after_overwrite),
        Lambda(lambda x: 3 * x.detach().data),
        Lambda(lambda x: x.type(x.type()) * x.new_tensor(3) + torch.full_like(x, 2)),
        Lambda(lambda x: 3 * x.max(axis=1, keepdims=True).values),
        Lambda(lambda x: Scaled.apply(x)),
        Lambda(lambda x: torch.mul(input=x, other=3).view(x.size(0), x.shape[1])),
    ],
)
def test_what_runs_is_what_is_bounded(module):
    assert lipschitz_bound(module, (4,)) == pytest.approx(3)


@pytest.mark.parametrize(
    "change",
    [parametrizations.weight_norm, lambda m: prune.l1_unstructured(m, "weight", 0.5)],
)
def test_computed_weights(change):
    layer = change(randomise(nn.Linear(4, 3)))
    truth = np.linalg.norm(layer.weight.detach(), 2)
    assert layer_bounds(nn.Sequential(layer), 4) == {"0": pytest.approx(truth)}


def partly_overwritten(x):
    x[:, :2].mul_(100)
    return x


def written_into_a_constant(x):
    result = torch.zeros(1, 8)
    result[:, :4].add_(x)
    return result


def assigned(x):
    result = torch.zeros(1, 4)
    result[:] = x
    return result


def with_fallback(x):
    try:
        return x.exp()
    except ValueError:
        return x


def unseen(x):
    with ThreadPoolExecutor(1) as pool:  # out of sight, as a compiled extension is
        return x + pool.submit(lambda: (x - 100).relu() * 50).result()


@pytest.mark.parametrize(
    ("module", "shape", "message"),
    [
        (nn.Sequential(nn.ReLU(), nn.LSTM(4, 4)), (2, 4), r"'1' \(LSTM\)"),
        (Lambda(lambda x, a: a(x, x, x), nn.MultiheadAttention(4, 2)), (2, 4), "Multi"),
        (nn.Embedding(3, 2), (4,), "embedding"),
        (nn.BatchNorm1d(4, track_running_stats=False), (4, 3), "statistics"),
        (nn.Softplus(threshold=1), (4,), "jumps"),
        (nn.CELU(-1), (4,), "unbounded"),
        (nn.Hardshrink(), (4,), "hardshrink"),
        (Lambda(lambda x: x * x), (4,), "'mul': it multiplies"),
        (Lambda(lambda x: 1 / x), (4,), "div"),
        (Lambda(lambda x: torch.ones(4) / x), (4,), "div"),
        (Lambda(lambda x: x @ x.T), (4,), "matmul"),
        (Lambda(lambda x: F.linear(x, x)), (4,), "other than its first"),
        (Lambda(lambda x: x.exp()), (4,), "'exp'"),
        (Lambda(lambda x: x.div(2, rounding_mode="floor")), (4,), "these arguments"),
        (Lambda(lambda x: x.long().float()), (4,), "long"),
        (Lambda(lambda x: x.to(torch.int32).float()), (4,), "not continuous"),
        (Lambda(lambda x: x.view(torch.float64)), (4,), "reinterprets"),
        (Lambda(lambda x: x if x.sum() else -x), (4,), "'bool'"),
        (Lambda(lambda x: x * x.max().item()), (4,), "'item'"),
        (Lambda(lambda x: torch.from_numpy(x.numpy())), (4,), "'numpy'"),
        (Lambda(lambda x: x[:, x.max(1).indices]), (4,), "indices"),
        (Lambda(lambda x: F.dropout(x)), (4,), "random"),
        (Lambda(lambda x: x * torch.rand(4)), (4,), "random"),
        (Lambda(lambda x: (x, x)), (4,), "one tensor"),
        (Lambda(lambda x: x / 0), (4,), "NaN or infinite"),
        (Lambda(partly_overwritten), (4,), "in place"),
        (Lambda(written_into_a_constant), (4,), "in place"),
        (Lambda(assigned), (4,), "setitem"),
        (Lambda(with_fallback), (4,), "'exp'"),
        (Lambda(lambda x: x.logsumexp(torch.tensor(1))), (4,), "these arguments"),
        (Lambda(unseen), (4,), "outside torch"),
        (nn.Linear(3, 2), (4,), r"shape \(4,\)"),
        (nn.Flatten(2), (4,), r"shape \(4,\)"),
        (nn.LazyLinear(2), (4,), "no weights yet"),
        (Lambda(lambda x: F.rrelu(x, training=True)), (4,), "random"),
        (Lambda(lambda x: x.addmm(torch.ones(1, 2), torch.ones(2, 4))), (4,), "added"),
        (Lambda(lambda x: x + x.new_full((4,), x.sum())), (4,), "new_full"),
        (Lambda(lambda x: x.masked_fill(torch.eye(4)[0] > 0, x.sum())), (4,), "first"),
        (Lambda(lambda x: x.type(torch.int64).float()), (4,), "not continuous"),
    ],
)
def test_what_has_no_bound_is_named(module, shape, message):
    with pytest.raises(ValueError, match=message):
        lipschitz_bound(module, shape)


def test_torchscript_and_nan_weights_are_refused():
    layer = nn.Linear(2, 2)
    with warnings.catch_warnings(action="ignore"):
        scripted = torch.jit.trace(layer, torch.ones(1, 2))
    with pytest.raises(ValueError, match="TorchScript"):
        lipschitz_bound(nn.Sequential(scripted), 2)
    layer.weight.data[0, 0] = torch.nan
    for function in (lipschitz_bound, layer_bounds):
        with pytest.raises(ValueError, match="NaN"):
            function(layer, 2)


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


@pytest.mark.parametrize("norm", NORMS)
def test_lower_bound_is_exact_for_a_linear_map(norm):
    layer = randomise(nn.Linear(6, 4))
    truth = np.linalg.norm(explicit_matrix(layer, (6,)), norm)
    found = lipschitz_lower_bound(layer, np.ones((1, 6)), norm, max_iter=0)
    assert truth * (1 - 1e-9) <= found <= truth


def test_lower_bound_climbs_from_the_data():
    X = [[-2.0], [3.0]]
    assert lipschitz_lower_bound(nn.Sigmoid(), X, max_iter=0) < 0.11
    assert 0.249 < lipschitz_lower_bound(nn.Sigmoid(), X) <= 0.25


def test_lower_bound_with_many_outputs_and_a_float32_forward():
    layer = randomise(nn.Conv1d(2, 8, 3))
    net = Lambda(lambda x, layer: layer(x.float()), layer)
    truth = np.linalg.norm(explicit_matrix(layer, (2, 20)), 2)
    assert 0.97 * truth < lipschitz_lower_bound(net, (2, 20), max_iter=20) <= truth


def test_lower_bound_ignores_false_slopes_on_kinks():
    zero = Lambda(lambda x: x.relu() - (-x).relu() - x)
    assert lipschitz_lower_bound(zero, np.zeros((4, 2))) == 0


@pytest.mark.parametrize("X", [np.ones(3), np.ones((0, 3)), [[np.nan]]])
def test_lower_bound_refuses_bad_rows(X):
    with pytest.raises(ValueError, match="finite numbers"):
        lipschitz_lower_bound(nn.ReLU(), X)


def test_lower_bound_names_a_wrong_shape():
    with pytest.raises(ValueError, match=r"shape \(5,\)"):
        lipschitz_lower_bound(nn.Linear(4, 3), np.ones((2, 5)))


@pytest.mark.usefixtures("brief_tuning")
def test_overlapping_calls_leave_the_thread_settings_alone():
    net = randomise(nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 2)))
    with threadpool_limits(2, user_api="blas"), ThreadPoolExecutor(3) as pool:
        before = threadpool_info()
        assert len(set(pool.map(lipschitz_bound, [net] * 6, [3] * 6))) == 1
        assert threadpool_info() == before
