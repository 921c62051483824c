"""SGTLayer in plain torch loops."""

import copy
import io
import pickle
import weakref

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn
from torch.nn import functional as F

from sklip.nets import SGTLayer
from tests.saved.files import FOLDER, load


def table(n_rows, seed=0):
    """Return rows that end in a category, and a step function of two columns."""
    generator = torch.Generator().manual_seed(seed)
    X = torch.rand(n_rows, 4, generator=generator)
    X[:, 3] = torch.randint(6, (n_rows,), generator=generator)
    return X, (X[:, 0] > 0.8) + 1.0 * (X[:, 3] % 2)


def make(n_estimators=4, **params):
    defaults = {"learning_rate": 0.02, "grace_period": 50, "max_features": 1.0}
    defaults |= {"categorical_features": [3], "random_state": 0}
    return SGTLayer(4, n_estimators, **defaults | params)


def train(layer, sizes, loss=F.mse_loss, seed=0):
    for step, size in enumerate(sizes):
        X, y = table(size, seed + step)
        loss(layer(X).sum(dim=1), y.to(layer._like)).backward()
    return layer


def outputs(layer):
    with torch.no_grad():
        return layer(table(300, seed=999)[0]).numpy()


@pytest.mark.parametrize("loss", [F.mse_loss, F.l1_loss])
@pytest.mark.parametrize("learning_rate", [0, 0.02])
def test_trees_learn_a_step_function(loss, learning_rate):
    layer = train(make(1, learning_rate=learning_rate), [128] * 150, loss)
    error = outputs(layer)[:, 0] - table(300, seed=999)[1].numpy()
    assert np.abs(error).mean() < 0.15
    assert layer.feature_importances_[[0, 3]].sum() > 0.9


def test_a_leaf_step_follows_its_formula():
    layer, X = make(2, grace_period=10**6).double(), table(200)[0]
    g = torch.randn(200, 2, generator=torch.Generator().manual_seed(1)).double()
    before = layer(X)
    (before * g).sum(dim=1).mean().backward()
    expected = before.detach().clone()
    for tree in range(2):
        for value in before[:, tree].unique():
            rows = before[:, tree] == value
            pull = g[rows, tree].sum() / g.square().mean().sqrt()
            expected[rows, tree] -= 0.02 * pull / (200 * (rows.sum().item() + 1)) ** 0.5
    assert_allclose(layer.eval()(X), expected, rtol=1e-9)


def test_mean_and_sum_give_the_same_trees():
    def summed(a, b):
        return F.mse_loss(a, b, reduction="sum")

    even, ragged = [64] * 40, [64, 8, 128, 32] * 10
    expected = outputs(train(make(), even))
    assert_allclose(outputs(train(make(), even, summed)), expected, atol=1e-5)
    tiny = train(make(), even, lambda a, b: 2**-40 * F.mse_loss(a, b))
    assert_allclose(outputs(tiny), expected, atol=1e-5)
    told = train(make(reduction="sum"), ragged, summed)
    assert_allclose(outputs(told), outputs(train(make(), ragged)), atol=1e-5)


def test_only_a_backward_pass_in_training_mode_changes_it():
    layer, X = make(), table(200)[0]
    assert not layer.eval()(X).any()
    before = outputs(train(layer.train(), [64] * 5))
    layer(X)
    nn.Sequential(layer.eval(), nn.Linear(4, 1))(X).sum().backward()
    (layer.train()(X).sum() * torch.inf).backward()
    assert_array_equal(outputs(layer), before)
    assert not np.array_equal(outputs(train(layer, [64])), before)


def test_a_backward_pass_that_follows_a_split_reaches_the_new_leaves():
    X, y = table(400)
    pull = (0.5 - y)[:, None].expand(-1, 4)
    late, prompt = make(), make()
    for output in [late(X) for _ in range(4)]:
        output.backward(pull)
        prompt(X).backward(pull)
    assert late.n_leaves_.min() > 2
    assert_array_equal(outputs(late), outputs(prompt))


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_several_calls_before_one_backward_pass_act_as_one_batch(reduction):
    whole, parted = (train(make(reduction=reduction), [64]) for _ in range(2))
    for step in range(20):
        X, y = table(150, step)
        F.mse_loss(whole(X).sum(dim=1), y).backward()
        parted(X)  # No loss reaches this call.
        parts = torch.cat([parted(part) for part in X.split([100, 10, 40])])
        F.mse_loss(parts.sum(dim=1), y).backward()
    assert whole.n_leaves_.min() > 2
    assert_array_equal(outputs(parted), outputs(whole))


def test_gradients_that_cancel_between_calls_grow_nothing():
    layer = make()
    for step in range(20):
        X = table(200, step)[0]
        (layer(X) - layer(X)).mean().backward()
    assert layer.n_leaves_.tolist() == [2] * 4


def test_accumulated_gradients_are_steps_of_their_own():
    def quartered(a, b):
        return F.mse_loss(a, b) / 4

    expected = outputs(train(make(), [64] * 12))
    assert_array_equal(outputs(train(make(), [64] * 12, quartered)), expected)


def test_a_trained_layer_is_freed_without_the_garbage_collector():
    layer = weakref.ref(train(make(), [64] * 2))
    assert layer() is None


def through_state_dict(layer):
    file = io.BytesIO()
    torch.save(layer.state_dict(), file)
    file.seek(0)
    fresh = make(random_state=5)
    fresh.load_state_dict(torch.load(file, weights_only=True))
    return fresh


def through_pickle(layer):
    data = pickle.dumps(layer)
    assert b"sklip.trees" not in data
    assert b"sklip.nets._" not in data
    return pickle.loads(data)


@pytest.mark.parametrize("restore", [through_state_dict, through_pickle, copy.deepcopy])
@pytest.mark.parametrize("n_steps", [0, 7])
def test_a_saved_layer_continues_exactly(restore, n_steps):
    layer = train(make(), [50] * n_steps)
    restored = restore(layer)
    for one in (layer, restored):
        train(one, [50] * 25, seed=100)
    assert_array_equal(outputs(restored), outputs(layer))


def test_a_state_dict_is_a_snapshot_of_one_shape():
    layer = train(make(), [64] * 5)
    state, before = layer.state_dict(), outputs(layer)
    for _ in range(2):
        train(layer, [64] * 10).load_state_dict(state)
        assert_array_equal(outputs(layer), before)
    with pytest.raises(ValueError, match="n_estimators"):
        make(5).load_state_dict(state)


def test_limits_on_leaves_and_memory_hold():
    assert train(make(max_leaf_nodes=3), [128] * 40).n_leaves_.tolist() == [3] * 4
    small = train(make(max_memory_mb=0.1, delta=0.3), [128] * 60)
    assert small.n_leaves_.max() > 4
    assert small._trees.forest.nbytes <= 0.1e6


@pytest.mark.parametrize("folder", ["format_1", "format_2"])
def test_an_old_layer_keeps_its_memory_in_bytes(folder):
    layer = load(FOLDER / folder / "parts", "SGTLayer")
    for one in layer, copy.deepcopy(layer):
        assert one.max_memory_mb * 1e6 == pytest.approx(64 * 2**20)


def test_too_little_memory_for_any_split_is_reported():
    with pytest.warns(UserWarning, match="max_memory_mb"):
        train(make(max_memory_mb=0.001), [128] * 3)


def test_it_starts_from_one_row_and_learns_where_missing_values_go():
    layer = make(1)
    for step in range(150):
        X, _ = table(1 if step < 4 else 128, step)
        X[X[:, 1] > 0.7, 1] = torch.nan
        F.mse_loss(layer(X)[:, 0], X[:, 1].isnan() + 1.0 * (X[:, 0] > 0.5)).backward()
    probe = torch.tensor([[0.2, 0.6, 0, 0], [0.2, torch.nan, 0, 0], [0.8, 0.1, 0, 0]])
    assert_allclose(layer.eval()(probe)[:, 0], [0, 1, 1], atol=0.15)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_shapes_dtypes_and_in_place_layers(dtype):
    model = nn.Sequential(make(), nn.ReLU(inplace=True), nn.Linear(4, 2)).to(dtype)
    X = table(60)[0].reshape(3, 20, 4).requires_grad_()
    result = model(X)
    assert (result.shape, result.dtype) == ((3, 20, 2), dtype)
    result.sum().backward()
    assert X.grad is None
    assert model(X[0, :0]).shape == (0, 2)


def test_torchs_seed_seeds_it():
    def seeded(seed):
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            return outputs(make(random_state=None))

    assert_array_equal(seeded(1), seeded(1))
    assert not np.array_equal(seeded(1), seeded(2))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ([0, 0, 0], "4 features"),
        ([torch.inf, 0, 0, 0], "infinity"),
        ([0, 0, 0, 1.5], "holds 1.5"),
        ([0, 0, 0, -1], "holds -1"),
    ],
)
def test_bad_rows_are_named(row, cause):
    with pytest.raises(ValueError, match=cause):
        make()(torch.tensor([row]))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("categorical_features", [4]),
        ("learning_rate", -1),
        ("max_leaf_nodes", 1),
        ("max_features", 1.5),
        ("max_bins", 256),
        ("delta", 1),
        ("reduction", "none"),
    ],
)
def test_bad_parameters_are_named(name, value):
    with pytest.raises(ValueError, match=name):
        make(**{name: value})


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_output_follows_the_layer_to_a_gpu():
    layer = train(make().cuda(), [64] * 5)
    assert layer(table(5)[0].cuda()).is_cuda
    assert_allclose(outputs(layer.cpu()), outputs(train(make(), [64] * 5)), atol=1e-4)
