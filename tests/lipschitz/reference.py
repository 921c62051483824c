"""Independent truths: explicit Jacobians, and their norms from NumPy."""

import copy

import numpy as np
import torch
from torch import nn

NORMS = (1, 2, np.inf)

SHAPES = {0: (2, 6), 1: (3, 6), 4: (18,)}


class Lambda(nn.Module):
    """A module from a function, which is given the module's layers after `x`."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def randomise(module, seed=0):
    """Give every parameter and running statistic a random value."""
    generator = torch.Generator().manual_seed(seed)
    for name, tensor in module.state_dict().items():
        if tensor.is_floating_point():
            values = torch.randn(tensor.shape, generator=generator)
            tensor.copy_(values.abs() + 0.1 if "running_var" in name else values)
    return module


def explicit_matrix(module, shape):
    """Return the matrix of an affine module, from its response to each basis vector."""
    module = copy.deepcopy(module).double().eval()
    basis = torch.eye(int(np.prod(shape)), dtype=torch.float64).view(-1, *shape)
    with torch.no_grad():
        response = module(basis) - module(torch.zeros_like(basis[:1]))
    return response.flatten(1).T.numpy()


def steepest_jacobian(module, shape, norm, n_points=8):
    """Return the largest Jacobian norm at random points of several scales."""
    module = copy.deepcopy(module).double().eval()
    generator = torch.Generator().manual_seed(1)
    largest = 0.0
    for scale in np.geomspace(0.01, 3, n_points):
        x = scale * torch.randn(1, *shape, generator=generator, dtype=torch.float64)
        jacobian = torch.autograd.functional.jacobian(lambda x: module(x.clone()), x)
        largest = max(largest, np.linalg.norm(jacobian.reshape(-1, x.numel()), norm))
    return largest


def random_convolution(rng):
    """Return a convolution with random options, and the shape of an input for it."""
    n_axes, groups = int(rng.integers(1, 4)), int(rng.integers(1, 3))

    def draw(low, high):
        return tuple(rng.integers(low, high + 1, n_axes).tolist())

    n_in, n_out = (groups * rng.integers(1, 3, 2)).tolist()
    kernel, dilation = draw(1, 3), draw(1, 2 if n_axes < 3 else 1)
    span = np.multiply(dilation, np.subtract(kernel, 1)) + 1
    size = np.maximum(span + draw(0, 4 - n_axes), 3)
    options = {"stride": draw(1, 3), "dilation": dilation, "groups": groups}
    if rng.random() < 0.3:
        extra = tuple(int(rng.integers(s)) for s in options["stride"])
        options |= {"padding": draw(0, 1), "output_padding": extra}
        kind = f"ConvTranspose{n_axes}d"
    else:
        modes = ["zeros", "zeros", "reflect", "replicate", "circular"]
        options |= {"padding": draw(0, 2), "padding_mode": str(rng.choice(modes))}
        if rng.random() < 0.2:
            options |= {"padding": "same", "stride": 1}
        kind = f"Conv{n_axes}d"
    layer = getattr(nn, kind)(n_in, n_out, kernel, **options)
    return randomise(layer, int(rng.integers(1000))), (n_in, *size.tolist())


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


class Tripled(nn.ReLU):
    def forward(self, x):
        return 3 * super().forward(x)
