"""Each layer's bound against its explicit matrix or Jacobian."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from sklip.lipschitz import lipschitz_bound
from sklip.lipschitz._bounds.trace import trace
from tests.lipschitz.reference import (
    NORMS,
    Lambda,
    explicit_matrix,
    randomise,
    steepest_jacobian,
)

MAP = (2, 5, 6)


EXACT = [
    (nn.Linear(4, 3), (4,)),
    (nn.Linear(4, 3), (2, 4)),
    (nn.Conv2d(2, 2, 3, padding=1), MAP),
    (nn.BatchNorm1d(4), (4,)),
    (nn.BatchNorm2d(2, affine=False), MAP),
    (nn.Dropout(0.9), (4,)),
    (nn.AlphaDropout(0.5), (4,)),
    (nn.Flatten(), MAP),
    (nn.ZeroPad2d(2), MAP),
    (nn.ConstantPad1d((2, -1), 7.0), (2, 4)),
    (nn.ReflectionPad2d(3), MAP),
    (nn.ReplicationPad2d((3, 1, 0, 2)), MAP),
    (nn.CircularPad1d(3), (2, 4)),
    (nn.AvgPool2d(2), (2, 4, 6)),
    (nn.AvgPool2d(2, divisor_override=1), (2, 4, 6)),
    (nn.AvgPool2d(2, divisor_override=-1), (2, 4, 6)),
    (nn.AdaptiveAvgPool2d(1), MAP),
    (nn.InstanceNorm2d(2, affine=True, track_running_stats=True), MAP),
    (Lambda(lambda x, m: torch.addmm(m.bias, x, m.weight.T), nn.Linear(4, 3)), (4,)),
    (Lambda(lambda x: x.masked_fill(torch.arange(3) == 1, -9)), (3,)),
    (Lambda(lambda x: x.tensor_split(2, dim=1)[1]), (3,)),
    (nn.PixelShuffle(2), (4, 2, 2)),
    (nn.Upsample(scale_factor=2), MAP),
    (nn.Upsample(size=(7, 4), mode="nearest-exact"), MAP),
    (nn.Upsample(scale_factor=1.7, mode="bilinear"), MAP),
    (nn.Upsample(size=(9, 4), mode="bicubic", align_corners=True), MAP),
    (nn.Upsample(size=(3, 4), mode="area"), MAP),
    (nn.Upsample(size=(4, 2, 5), mode="trilinear"), (1, 2, 3, 3)),
    (Lambda(lambda x: F.interpolate(x, 3, mode="bicubic", antialias=True)), MAP),
    (Lambda(lambda x: x[:, [0, 0, 0, 1]]), (3,)),
    (Lambda(lambda x: x.sum((2, 3))), MAP),
    (Lambda(lambda x: x.permute(0, 2, 3, 1).flip(1)), MAP),
    (Lambda(lambda x: x[..., None].expand(-1, -1, 5)), (3,)),
    (Lambda(lambda x: x[..., None] + torch.ones(5)), (3,)),
    (Lambda(lambda x: x[..., None] * torch.full((5,), -2.0)), (3,)),
    (Lambda(lambda x: 1 - x / 4), (3,)),
    (Lambda(lambda x: torch.sub(torch.ones(3), x, alpha=3)), (3,)),
    (Lambda(lambda x, m: x @ m.weight, nn.Linear(4, 3)), (3,)),
    (Lambda(lambda x, m: m.weight @ x, nn.Linear(4, 3)), (4, 2)),
    (Lambda(lambda x: torch.cat([x, 2 * x], dim=1)), (3,)),
    (Lambda(lambda x: torch.add(x, x, alpha=2)), (3,)),
]


@pytest.mark.parametrize(("layer", "shape"), EXACT)
def test_affine_layers_have_their_exact_norm(layer, shape):
    matrix = explicit_matrix(randomise(layer), shape)
    for norm in NORMS:
        truth, bound = np.linalg.norm(matrix, norm), lipschitz_bound(layer, shape, norm)
        assert truth * (1 - 1e-14) <= bound <= truth * (1 + 1e-5)


SMALL_MAP = (1, 4, 5)


BOUNDED = [
    (nn.AvgPool2d(3, 1, 1, count_include_pad=False), SMALL_MAP),
    (nn.AvgPool2d(3, 2, 1, ceil_mode=True), SMALL_MAP),
    (nn.AdaptiveAvgPool2d((3, 7)), SMALL_MAP),
    (nn.Unfold(2), SMALL_MAP),
    (nn.LayerNorm(4), (2, 4)),
    (nn.GroupNorm(2, 4), (4, 2)),
    (nn.InstanceNorm1d(2, eps=0.5, affine=True), (2, 3)),
    (nn.RMSNorm(4, eps=0.5), (2, 4)),
    (nn.RMSNorm(4), (4,)),
    (nn.RReLU(2, 3), (4,)),
    (nn.Softmax(1), (2,)),
    (nn.Softmin(1), (3, 2)),
    (nn.LogSoftmax(1), (6, 2)),
    (Lambda(lambda x: x.max(1).values + x.amin(1) + x.logsumexp(1)), (3, 2)),
    (Lambda(lambda x: torch.max(*x.chunk(2, 1)) - torch.minimum(*x.split(2, 1))), (4,)),
    (Lambda(lambda x: x[..., None].clamp(min=torch.full((4,), -9.0))), (2,)),
    (Lambda(lambda x: torch.max(x[..., None], torch.full((4,), -9.0))), (2,)),
    (Lambda(lambda x: x + x.mean(1, keepdim=True)), (5,)),
    (Lambda(lambda x: torch.stack(x.unbind(1)).T.cumsum(1)), (5,)),
]


@pytest.mark.parametrize(("layer", "shape"), BOUNDED)
def test_bound_is_above_the_jacobian(layer, shape):
    randomise(layer)
    for norm in NORMS:
        truth = steepest_jacobian(layer, shape, norm, n_points=4)
        assert lipschitz_bound(layer, shape, norm) >= truth * (1 - 1e-14)


@pytest.mark.parametrize(
    "layer",
    [
        *(nn.ReLU(), nn.ReLU6(), nn.Tanh(), nn.Sigmoid(), nn.Softplus(3), nn.SELU()),
        *(nn.GELU(), nn.GELU("tanh"), nn.SiLU(), nn.Mish(), nn.Hardswish(), nn.CELU(2)),
        *(nn.Hardsigmoid(), nn.Hardtanh(), nn.Softsign(), nn.LogSigmoid()),
        *(nn.Softshrink(), nn.Tanhshrink(), nn.ELU(3), nn.ELU(-2), nn.PReLU(init=-3)),
        *(nn.LeakyReLU(0.1), nn.LeakyReLU(4, inplace=True), nn.LeakyReLU(-2)),
        *(Lambda(torch.abs), Lambda(torch.sin), Lambda(torch.cos), Lambda(torch.atan)),
    ],
    ids=lambda layer: type(layer).__name__,
)
def test_activations_have_their_steepest_slope(layer):
    x = torch.linspace(-8, 8, 40_000, dtype=torch.float64, requires_grad=True)
    (slopes,) = torch.autograd.grad(layer.double()(x.clone()).sum(), x)
    step = trace(layer, (3,))[-1].op
    assert step.low <= slopes.min()
    assert slopes.max() <= step.high
    assert lipschitz_bound(layer, (3,)) == pytest.approx(
        float(slopes.abs().max()), rel=2e-3
    )


def test_max_pooling_counts_the_windows_that_share_a_pixel():
    rng = np.random.default_rng(0)
    for _ in range(40):
        kernel, stride, dilation = rng.integers(1, 4, 3).tolist()
        padding, size = int(rng.integers(kernel // 2 + 1)), (1, 7, 8)
        pool = nn.MaxPool2d(kernel, stride, padding, dilation, ceil_mode=kernel == 2)
        if rng.random() < 0.3:
            pool = nn.AdaptiveMaxPool2d(rng.integers(1, 12, 2).tolist())
        shared = pool(torch.eye(56).view(-1, *size)).clamp(min=0).sum((1, 2, 3)).max()
        for norm in NORMS:
            expected = float(shared) ** (1 / norm)
            assert lipschitz_bound(pool, size, norm) == pytest.approx(expected)
