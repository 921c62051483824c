"""What the tracer sees, and what it refuses."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations, prune

from sklip.lipschitz import (
    layer_bounds,
    lipschitz_bound,
)
from tests.lipschitz.reference import (
    Lambda,
    Tripled,
    randomise,
)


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
