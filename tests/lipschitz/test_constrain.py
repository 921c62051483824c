"""The projections, against the published updates written out in NumPy."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations

from sklip.lipschitz import constrain, lipschitz_bound
from tests.lipschitz.reference import (
    NORMS,
    SHAPES,
    Lambda,
    inputs,
    randomise,
    sgd,
    small_net,
    train,
    true_norm,
)

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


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


@pytest.mark.parametrize("limit", ["max_norm", "max_gain"])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda state: state.pop("sizes"), "truncated or damaged: it lacks 'sizes'"),
        (lambda state: state.pop("vectors"), "lacks 'vectors'"),
        (lambda state: state.update(_sklip_format=99), "newer sklip"),
    ],
)
def test_an_unreadable_checkpoint_is_refused(limit, damage, message):
    net = small_net()
    constraint = constrain(net, sgd(net), **{limit: 1})
    constraint.load_state_dict({"_sklip_format": 1, "vectors": {}})
    state = constraint.state_dict()
    damage(state)
    with pytest.raises(ValueError, match=message):
        constraint.load_state_dict(state)
