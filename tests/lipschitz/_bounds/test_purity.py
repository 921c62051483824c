"""One trace stands for all only if a module is a fixed function of each row alone."""

import itertools
import random
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from sklip.lipschitz import layer_bounds, lipschitz_bound, register_rule
from tests.lipschitz.reference import Lambda


@pytest.mark.parametrize(
    "module",
    [
        nn.LogSoftmax(dim=0),
        nn.Softmax(dim=-2),
        Lambda(lambda x: x - x.mean(0)),
        Lambda(lambda x: x + 1e-9 * x.sum()),
        Lambda(lambda x: x + (x.amax(0) - 1e9).relu()),
        Lambda(lambda x: x.cumsum(0)),
        Lambda(lambda x: x.flip(0)),
        Lambda(lambda x: x.roll(1, 0)),
        Lambda(lambda x: x - x[-1]),
        Lambda(lambda x: x.T.reshape(-1, 4)),
        Lambda(lambda x: F.layer_norm(x, x.shape)),
        Lambda(lambda x: F.max_pool2d(x[None], (3, 1), 1, (1, 0))[0]),
        Lambda(lambda x: torch.ones(len(x), len(x)) @ x),
        Lambda(lambda x: x * len(x)),
        Lambda(lambda x: x + torch.arange(x.size(0))[:, None]),
        Lambda(lambda x: 10 * x if x.shape[0] > 100 else x),
        Lambda(lambda x: 10 * x if x.shape[0] == 2 else x),
    ],
)
def test_a_module_that_mixes_rows_is_refused(module):
    for function in (lipschitz_bound, layer_bounds):
        with pytest.raises(ValueError, match="mixes rows"):
            function(module, 4)


class Centred(nn.Module):
    def __init__(self, axis):
        super().__init__()
        self.axis = axis

    def forward(self, x):
        assert not x.isnan().any()
        return x - x.mean(self.axis, keepdim=True)


def test_a_registered_rule_does_not_excuse_mixing():
    register_rule(Centred, lambda layer, shape, norm: 1.0)
    try:
        assert lipschitz_bound(nn.Sequential(Centred(1)), 4) == 1
        with pytest.raises(ValueError, match="mixes rows"):
            lipschitz_bound(nn.Sequential(Centred(0)), 4)
    finally:
        register_rule(Centred, None)


def compiled(function, *example):
    with warnings.catch_warnings(action="ignore"):
        return torch.jit.trace(function, example, check_trace=False)


compiled_draw = compiled(lambda x: torch.rand_like(x), torch.ones(1))


class Rarely(nn.Module):
    """Steep only where `draw` gives less than 1e-9, so no repetition would show it."""

    def __init__(self, draw, source=None):
        super().__init__()
        self.draw, self.source = draw, source

    def forward(self, x):
        return 10 * x if self.draw(self.source) < 1e-9 else x


@pytest.mark.parametrize(
    "module",
    [
        Rarely(lambda _: torch.rand(1)),
        Rarely(lambda _: torch.empty(1).uniform_()),
        Rarely(lambda _: torch.distributions.Beta(1.0, 1.0).sample()),
        Rarely(lambda _: F.dropout(torch.ones(1), 1e-9)),
        Rarely(lambda generator: torch.rand(1, generator=generator), torch.Generator()),
        Rarely(lambda _: random.random()),
        Rarely(lambda _: np.random.rand()),  # noqa: NPY002
        Rarely(lambda generator: generator.random(), np.random.default_rng(0)),
        Rarely(lambda generator: generator.random(), random.Random(0)),
        Rarely(lambda _: compiled_draw(torch.ones(1))),
    ],
)
def test_a_random_branch_is_refused(module):
    with pytest.raises(ValueError, match="random"):
        lipschitz_bound(module, 4)


class Counting(nn.Module):
    n_calls = 0

    def __init__(self, count):
        super().__init__()
        self.count, self.log = count, []
        self.register_buffer("total", torch.zeros(()))

    def forward(self, x):
        return 10 * x if self.count(self) > 1000 else x


def on_the_instance(layer):
    layer.n_calls += 1
    return layer.n_calls


def on_the_class(layer):
    type(layer).n_calls += 1
    return layer.n_calls


def in_a_closure():
    counter = itertools.count()
    return lambda layer: next(counter)


@pytest.mark.parametrize(
    ("count", "name"),
    [
        (on_the_instance, "n_calls"),
        (on_the_class, "n_calls"),
        (lambda layer: layer.total.add_(1), "total"),
        (lambda layer: layer.log.append(1) or len(layer.log), "log"),
        (in_a_closure(), "count"),
    ],
)
def test_state_that_tells_only_later_is_refused(count, name):
    with pytest.raises(ValueError, match=f"'0' .Counting. changes '{name}'"):
        lipschitz_bound(nn.Sequential(Counting(count)), 4)


def step(x):
    return 100 * (x > 50).float()


def in_a_thread(x):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(step, x).result()


@pytest.mark.parametrize("hidden", [compiled(step, torch.ones(1)), in_a_thread])
def test_a_step_out_of_sight_is_refused(hidden):
    # It gives zeros on any usual input, and on NaN.
    with pytest.raises(ValueError, match="outside torch's Python functions"):
        lipschitz_bound(Lambda(lambda x: x + hidden(x.relu())), 4)


class Caching(nn.Module):
    scale = None

    def forward(self, x):
        if self.scale is None:
            self.scale = torch.full((4,), 3.0)
        self.features = x * self.scale
        return self.features.view(x.size(0), -1)


def test_caches_and_recording_hooks_are_no_state():
    module, seen = Caching(), []
    module.register_forward_hook(lambda layer, args, output: seen.append(output))
    assert lipschitz_bound(module, 4) == pytest.approx(3)
    assert (seen[0] / 3).numpy().shape == (1, 4)
