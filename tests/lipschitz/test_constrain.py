"""The projections, against the published updates written out in NumPy."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations

from sklip.lipschitz import constrain, layer_bounds, lipschitz_bound
from sklip.lipschitz._layers import convolution
from sklip.lipschitz._layers.gains import layer_gains
from sklip.lipschitz._layers.projections import (
    GainProjection,
    NormProjection,
    project_batch_norm,
    project_dense,
    start_vector,
)
from tests.lipschitz.reference import (
    NORMS,
    Lambda,
    explicit_matrix,
    random_convolution,
    randomise,
)

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")

SHAPES = {0: (2, 6), 1: (3, 6), 4: (18,)}


def small_net():
    conv = [nn.Conv1d(2, 3, 3, padding=1), nn.BatchNorm1d(3), nn.ReLU(inplace=True)]
    return randomise(nn.Sequential(*conv, nn.Flatten(), nn.Linear(18, 2)))


def inputs(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(2))


def sgd(module, lr=0.0):
    return torch.optim.SGD(module.parameters(), lr=lr)


def train(module, optimizer, x, n_steps=1):
    for _ in range(n_steps):
        optimizer.zero_grad()
        (module(x) - 10).square().mean().backward()
        optimizer.step()


def true_norm(layer, shape, norm):
    return np.linalg.norm(explicit_matrix(layer, shape), norm)


@pytest.mark.parametrize("norm", NORMS)
def test_a_step_rescales_weights_and_leaves_biases(norm):
    net = small_net()
    optimizer, before = sgd(net), copy.deepcopy(net)
    constrain(net, optimizer, max_norm={"conv": 0.5, "linear": 0.7}, norm=norm)
    train(net, optimizer, inputs(5, 2, 6))
    for i, limit in ((0, 0.5), (4, 0.7)):
        expected = before[i].weight * limit / true_norm(before[i], SHAPES[i], norm)
        # In norm 2 a convolution's bound is a little above its norm on a small map.
        rtol = 0.1 if (i, norm) == (0, 2) else 1e-3
        torch.testing.assert_close(net[i].weight, expected, rtol=rtol, atol=0)
        assert torch.equal(net[i].bias, before[i].bias)
    assert torch.equal(net[1].weight, before[1].weight)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_every_explicit_matrix_ends_within_the_limit(norm, dtype):
    net = small_net().to(dtype)
    optimizer = sgd(net, 0.1)
    with constrain(net, optimizer, max_norm=0.6, norm=norm):
        train(net, optimizer, inputs(5, 2, 6).to(dtype), 5)
    for i, shape in SHAPES.items():
        assert 0.3 < true_norm(net[i], shape, norm) <= 0.6
    assert lipschitz_bound(net, (2, 6), norm) <= 0.6**3


@pytest.mark.parametrize("norm", NORMS)
def test_random_convolutions_end_within_the_limit(norm, monkeypatch):
    monkeypatch.setattr(convolution, "_MAX_EXPLICIT_SIDE", 0)
    rng = np.random.default_rng(3)
    for i in range(30):
        layer, shape = random_convolution(rng)
        projection = NormProjection(layer, 0.01, norm)
        projection.attach()
        if i % 5:  # without a forward pass, the limit must hold at every size
            layer(inputs(1, *shape))
            projection.step()
            (bound,) = layer_bounds(nn.Sequential(layer), shape, norm).values()
            assert bound == pytest.approx(0.01, rel=0.03), (layer, shape)
        projection.finish()
        (bound,) = layer_bounds(nn.Sequential(layer), shape, norm).values()
        assert true_norm(layer, shape, norm) <= bound <= 0.01, (layer, shape)


@pytest.mark.parametrize("limit", ["max_norm", "max_gain"])
def test_layers_within_the_limit_are_untouched(limit):
    net = small_net()
    optimizer, before = sgd(net), copy.deepcopy(net)
    with constrain(net, optimizer, **{limit: 1000}):
        train(net, optimizer, inputs(5, 2, 6))
    assert all(map(torch.equal, net.parameters(), before.parameters()))


@pytest.mark.parametrize("limit", ["max_norm", "max_gain"])
def test_a_shared_weight_is_shrunk_once(limit):
    net = nn.Sequential(nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False))
    net[1].weight = nn.init.constant_(net[0].weight, 8)
    optimizer = sgd(net)
    constrain(net, optimizer, **{limit: 2})
    train(net, optimizer, inputs(3, 1))
    assert net[0].weight.item() == pytest.approx(2)


@pytest.mark.parametrize("layer", [nn.Linear(4, 4), nn.Conv1d(2, 2, 3)], ids=str)
def test_power_iteration_recovers_from_zero_weights(layer):
    optimizer, x = sgd(layer), inputs(2, 2, 4)
    nn.init.zeros_(layer.weight)
    constrain(layer, optimizer, max_norm=1)
    train(layer, optimizer, x)
    randomise(layer)
    train(layer, optimizer, x, 20)
    assert 0.7 < true_norm(layer, (2, 4), 2) < 1.01


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("exact", [False, True])
def test_a_stack_of_layers_has_a_limit_each(norm, exact):
    weights, limits = inputs(3, 4, 5), torch.tensor([0.5, 1, 100])
    norms = np.linalg.norm(weights, norm, axis=(1, 2))
    project_dense(weights, limits, norm, start_vector(weights), exact=exact)
    found = np.linalg.norm(weights, norm, axis=(1, 2))
    np.testing.assert_allclose(found, np.minimum(norms, limits.numpy()), rtol=1e-3)
    gamma, variance = torch.tensor([[1.0, -6.0]]).repeat(3, 1), torch.full((3, 2), 3.0)
    project_batch_norm(gamma, variance, 1.0, limits, exact=exact)
    np.testing.assert_allclose(gamma[:, 1], [-1, -2, -6], rtol=1e-5)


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


def test_layer_gains_are_those_of_evaluation_mode():
    net, x = small_net(), inputs(6, 2, 6)
    found = layer_gains(net, x.split(4), 2)
    assert net.training
    assert list(found) == ["0", "1", "4"]
    for i, expected in reference_gains(net.eval(), x, 2).items():
        np.testing.assert_allclose(found[str(i)], expected, rtol=1e-4)


def test_training_resumes_exactly_from_a_checkpoint():
    net, x, checkpoint = small_net(), inputs(5, 2, 6), io.BytesIO()
    optimizer = sgd(net, 0.1)
    constraint = constrain(net, optimizer, max_norm=0.5)
    train(net, optimizer, x, 3)
    torch.save(constraint.state_dict(), checkpoint)
    resumed = copy.deepcopy(net)
    train(net, optimizer, x, 3)
    optimizer = sgd(resumed, 0.1)
    checkpoint.seek(0)
    constrain(resumed, optimizer, max_norm=0.5).load_state_dict(torch.load(checkpoint))
    train(resumed, optimizer, x, 3)
    assert all(map(torch.equal, net.parameters(), resumed.parameters()))


def test_copies_and_a_removed_constraint_do_nothing():
    net = small_net()
    optimizer, before = sgd(net), copy.deepcopy(net)
    constraint = constrain(net, optimizer, max_gain=0.01)
    saved = pickle.dumps(net)
    assert b"sklip.lipschitz" not in saved
    for duplicate in (pickle.loads(saved), copy.deepcopy(net)):
        duplicate(inputs(5, 2, 6))
    optimizer.step()
    constraint.remove()
    train(net, optimizer, inputs(5, 2, 6))
    assert all(map(torch.equal, net.parameters(), before.parameters()))


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("kind", [NormProjection, GainProjection])
def test_a_step_reads_nothing_back_from_the_device(kind, norm):
    # A meta tensor has no values, so reading one would raise.
    net = small_net().to("meta")
    projection, version = kind(net, 1.0, norm), net[0].weight._version
    projection.attach()
    for _ in range(2):
        net(torch.empty(5, 2, 6, device="meta"))
        projection.step()
    assert net[0].weight._version == version + 2


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("norm", NORMS)
def test_on_a_gpu(norm):
    net = small_net().cuda()
    optimizer = sgd(net, 0.1)
    with constrain(net, optimizer, max_norm=0.6, norm=norm):
        train(net, optimizer, inputs(5, 2, 6).cuda(), 3)
    assert lipschitz_bound(net, (2, 6), norm) <= 0.6**3


def test_lazy_and_unused_layers():
    net = Lambda(lambda x, a, b: a(x), nn.LazyLinear(3), randomise(nn.Conv1d(2, 2, 3)))
    optimizer = sgd(net)
    with constrain(net, optimizer, max_norm=0.1):
        train(net, optimizer, inputs(5, 4))
    assert true_norm(net.layers[0], (4,), 2) <= 0.1
    assert true_norm(net.layers[1], (2, 20), 2) <= 0.1


@pytest.mark.parametrize(
    ("layer", "options", "message"),
    [
        (nn.ReLU(), {}, "exactly one"),
        (nn.ReLU(), {"max_norm": 1, "max_gain": 1}, "exactly one"),
        (nn.ReLU(), {"max_norm": 0}, "max_norm"),
        (nn.ReLU(), {"max_gain": np.nan}, "max_gain"),
        (nn.ReLU(), {"max_norm": {"dense": 1}}, "keys among"),
        (nn.ReLU(), {"max_norm": 1, "norm": 3}, "'norm'"),
        (nn.ReLU(), {"max_gain": 1, "norm": 0.5}, "'norm'"),
        (nn.BatchNorm1d(2, affine=False), {"max_norm": 1}, r"'1' \(BatchNorm1d\)"),
        (nn.BatchNorm1d(2, track_running_stats=False), {"max_gain": 1}, "running"),
        (parametrizations.weight_norm(nn.Linear(2, 2)), {"max_norm": 1}, "computed"),
    ],
)
def test_bad_arguments_are_named(layer, options, message):
    net = nn.Sequential(nn.Linear(2, 2), layer)
    with pytest.raises(ValueError, match=message):
        constrain(net, sgd(net), **options)


def test_finishing_with_nan_weights_raises():
    layer = nn.Linear(2, 2)
    layer.weight.data[0, 0] = torch.nan
    with pytest.raises(ValueError, match="NaN"):
        constrain(layer, sgd(layer), max_norm=1).finish()
