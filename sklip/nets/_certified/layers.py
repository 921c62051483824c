"""An MLP whose hidden layers keep distances, and the steps that keep them so."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# Keeps a Cholesky factor finite if a step has made two rows nearly parallel.
_JITTER = 1e-5


class CentredLinear(nn.Linear):
    """A dense layer on ``(x - centre) / scale``, so that training suits any units."""

    centre: Tensor
    scale: Tensor

    def __init__(self, n_inputs: int, n_outputs: int) -> None:
        super().__init__(n_inputs, n_outputs)
        self.register_buffer("centre", torch.zeros(n_inputs))
        self.register_buffer("scale", torch.ones(()))

    def forward(self, x: Tensor) -> Tensor:
        if self.training:  # In float32, a large offset must go before the product.
            return F.linear((x - self.centre) / self.scale, self.weight, self.bias)
        # Predictions are in float64 from the first product on, so that comes first.
        centred = F.linear(x, self.weight) - F.linear(self.centre, self.weight)
        return centred / self.scale + self.bias


class HalfAbsolute(nn.Module):
    """Takes the absolute value of half of the units, and passes the rest.

    Unlike ReLU it never shortens a gradient, so the net can use all of its slope.
    """

    slopes: Tensor

    def __init__(self, n_units: int) -> None:
        super().__init__()
        slopes = torch.where(2 * torch.arange(n_units) < n_units, -1.0, 1.0)
        self.register_buffer("slopes", slopes, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        if self.training:  # The same values, with a far quicker backward pass.
            return x * x.detach().sign().clamp_(min=self.slopes)
        return F.prelu(x, self.slopes)


def orthogonal_mlp(
    n_inputs: int, sizes: Sequence[int], n_outputs: int
) -> nn.Sequential:
    """Return dense layers that start orthogonal, with `HalfAbsolute` between them."""
    layers: list[nn.Module] = []
    for shape in itertools.pairwise([n_inputs, *sizes, n_outputs]):
        dense = (nn.Linear if layers else CentredLinear)(*shape)
        nn.init.orthogonal_(dense.weight)
        nn.init.zeros_(dense.bias)
        layers += [dense, HalfAbsolute(shape[1])]
    return nn.Sequential(*layers[:-1]).float()


def _wide(matrix: Tensor) -> Tensor:
    """Return a view with the shorter side first, whose rows can be orthonormal."""
    return matrix if matrix.shape[0] <= matrix.shape[1] else matrix.T


def project_gradient(weight: Tensor, gradient: Tensor) -> None:
    """Keep, in place, the part of `gradient` that leaves `weight` orthogonal."""
    A, G = _wide(weight), _wide(gradient)
    S = G @ A.T
    G.addmm_(S + S.T, A, alpha=-0.5)


def orthogonalise(weight: Tensor) -> None:
    """Make `weight` orthogonal in place, by Gram-Schmidt on its rows or columns.

    Björck's iteration is a little quicker, but diverges after a long step, and a guard
    against that would have to wait for a GPU.
    """
    A = _wide(weight)
    gram = A @ A.T
    gram.diagonal().mul_(1 + _JITTER)
    factor = torch.linalg.cholesky_ex(gram).L
    A.copy_(torch.linalg.solve_triangular(factor, A, upper=False))
