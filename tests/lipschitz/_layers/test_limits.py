"""Steps that share operations between layers, on a GPU and on a CPU."""

import copy
import math
import weakref
from itertools import product

import pytest
import torch
from torch import nn

from sklip.lipschitz import constrain, layer_bounds
from sklip.lipschitz._layers import GainProjection, gains, projections, without_tf32


class Reused(nn.Module):
    """Runs one layer twice, and shares its weight with another."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(8, 8), nn.Linear(8, 8)
        self.second.weight = self.first.weight

    def forward(self, x):
        return self.second(self.first(self.first(x).tanh()).tanh())


def varied():
    return nn.Sequential(
        nn.Conv2d(2, 4, 3, padding=1, padding_mode="reflect"),
        nn.BatchNorm2d(4),
        nn.ReLU(inplace=True),
        nn.Conv2d(4, 6, (3, 2), stride=2, groups=2, bias=False),
        nn.Tanh(),
        nn.ConvTranspose2d(6, 3, 2, stride=(2, 1), dilation=(1, 2)),
        nn.Flatten(2),
        nn.Conv1d(3, 2, 1, stride=3),
        nn.Flatten(),
        nn.Linear(20, 7),
        nn.BatchNorm1d(7, eps=0.1),
        nn.Linear(7, 2),
    )


def train(module, batches, limit, norm):
    optimizer = torch.optim.SGD(module.parameters(), lr=0.02)
    constraint = constrain(module, optimizer, **{limit: 0.6}, norm=norm)
    for step, x in enumerate(batches):
        if step == 6:
            next(module.parameters()).requires_grad_(False)
        optimizer.zero_grad()
        if step == 3:  # Every pass since the last step counts, whatever its rows.
            module(3 * x[:4])
        module(x).sin().mean().backward()
        optimizer.step()
    constraint.remove()
    return [one.detach().cpu() for one in module.parameters()]


LIMITS = [*product(["max_norm", "max_gain"], [1, 2, math.inf]), ("max_gain", 3)]


@pytest.mark.parametrize(("limit", "norm"), LIMITS)
@pytest.mark.parametrize(("make", "shape"), [(varied, (2, 7, 6)), (Reused, (8,))])
def test_a_gpu_takes_the_steps_of_a_cpu(make, shape, limit, norm, cuda):
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        module, batches = make(), torch.randn(9, 10, *shape)
    on_cpu = train(copy.deepcopy(module), batches, limit, norm)
    with without_tf32(torch.device("cuda")):
        found = train(module.cuda(), batches.cuda(), limit, norm)
    for one, expected in zip(found, on_cpu, strict=True):
        torch.testing.assert_close(one, expected, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("autocast", [False, True])
def test_steps_alone_bring_every_layer_to_its_limit(dtype, autocast):
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        layers = nn.Conv1d(2, 3, 3, padding=1), nn.BatchNorm1d(3), nn.Flatten()
        dense = nn.Linear(120, 2200), nn.BatchNorm1d(2200), nn.Linear(2200, 120)
        module, x = nn.Sequential(*layers, *dense).to(dtype), torch.randn(4, 2, 40)
    optimizer = torch.optim.SGD(module.parameters(), lr=0)
    constrain(module, optimizer, max_norm=0.2)
    module(x.to(dtype))
    with torch.autocast("cpu", enabled=autocast):
        for _ in range(10):
            optimizer.step()
    bounds = layer_bounds(module, (2, 40))
    assert [bounds[name] for name in "01345"] == pytest.approx([0.2] * 5, rel=0.03)


def test_passes_without_a_step_do_not_pile_up(monkeypatch):
    kept = []

    def measure(*args):
        kept.append(weakref.ref((one := gains.measure(*args)).inputs))
        return one

    monkeypatch.setattr(projections, "measure", measure)
    module = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4)).to("meta")
    GainProjection(module, 1.0, 2)
    for _ in range(10):
        module(torch.empty(5, 3, device="meta"))
    assert sum(one() is not None for one in kept) == 2
