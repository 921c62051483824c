"""Layers that are projected together on a GPU end as they do one by one on a CPU."""

import copy
import math

import pytest
import torch
from torch import nn

from sklip.lipschitz import constrain
from sklip.lipschitz._layers import without_tf32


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
        module(x).sin().mean().backward()
        optimizer.step()
    constraint.remove()
    return [one.detach().cpu() for one in module.parameters()]


@pytest.mark.parametrize("norm", [1, 2, math.inf])
@pytest.mark.parametrize("limit", ["max_norm", "max_gain"])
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
