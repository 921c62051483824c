"""Operator norms of dense and batch-norm layers. Leading axes are a batch of layers."""

import math

import torch
from torch import Tensor

from sklip._base.params import check_option, check_real

# Covers the rounding of float64 sums and eigenvalues, so that a norm is never too low.
ROUND_UP = 1 + 1e-11

# Keeps a power iteration's vector alive while a weight is all zeros.
VECTOR_MEMORY = 1e-12


def check_norm(norm: object) -> float:
    """Return 1, 2 or infinity: the norms in which layers have bounds."""
    return check_option("norm", norm, (1, 2, math.inf))


def check_gain_norm(norm: object) -> float:
    """Return a number of at least 1: the norms in which gains are measured."""
    return check_real("norm", norm, 1, math.inf, closed="both")


def as_double(tensor: Tensor) -> Tensor:
    """Return `tensor` as float64 on the CPU, where every bound is computed."""
    return tensor.detach().cpu().double()


def working_precision(tensor: Tensor) -> Tensor:
    """Return `tensor` in at least float32; half precision overflows in a norm."""
    return tensor if tensor.element_size() >= 4 else tensor.float()


def largest_sum(matrix: Tensor, norm: float) -> Tensor:
    """Return the largest absolute column sum (norm 1) or row sum (infinity)."""
    return matrix.abs().sum(-2 if norm == 1 else -1).amax(-1)


def smaller_gram(matrix: Tensor) -> Tensor:
    """Return the smaller of A A' and A' A."""
    wide = matrix.shape[-2] <= matrix.shape[-1]
    return matrix @ matrix.mH if wide else matrix.mH @ matrix


def dense_norm(weight: Tensor, norm: float) -> Tensor:
    """Return an upper bound, tight to rounding, on the norm of (..., out, in)."""
    weight = as_double(weight)
    if norm != 2 or not weight.isfinite().all():
        return largest_sum(weight, norm) * ROUND_UP
    # Dividing by the largest entry keeps the squares within float64's range.
    size = weight.abs().amax((-2, -1)).clamp(min=torch.finfo(torch.float64).tiny)
    gram = smaller_gram(weight / size[..., None, None])
    return torch.linalg.eigvalsh(gram)[..., -1].sqrt() * size * ROUND_UP


def batch_norm_scale(gamma: Tensor | None, variance: Tensor, eps: float) -> Tensor:
    """Return the diagonal that batch norm applies in evaluation mode."""
    scale = (variance + eps).rsqrt_()
    return scale if gamma is None else scale.mul_(gamma)


def random_directions(*shape: int) -> Tensor:
    """Return unit rows that are the same in every run, leaving global seeds alone."""
    generator = torch.Generator("cpu").manual_seed(0)
    rows = torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu")
    return rows / torch.linalg.vector_norm(rows, dim=-1, keepdim=True)


def power_iteration(weight: Tensor, vector: Tensor, n_iter: int = 1) -> Tensor:
    """Estimate the largest singular value from below, and advance `vector` in place.

    `weight` is (..., out, in) and `vector`, of unit length, is (..., 1, in).
    """
    weight = working_precision(weight)
    for _ in range(n_iter):
        image = (vector @ weight.mT @ weight).add_(vector, alpha=VECTOR_MEMORY)
        length = torch.linalg.vector_norm(image, dim=-1, keepdim=True)
        torch.div(image, length, out=vector)
    return length.sqrt_().view(weight.shape[:-2])


def dual_norm(norm: float) -> float:
    """Return the norm in which the gradients of a function are measured."""
    return {1: math.inf, 2: 2, math.inf: 1}[norm]


def steepest_direction(gradients: Tensor, norm: float) -> Tensor:
    """Return the rows of length at most 1 that have most in common with `gradients`."""
    if norm == 2:
        lengths = torch.linalg.vector_norm(gradients, dim=-1, keepdim=True)
        return gradients / lengths.clamp(min=torch.finfo(gradients.dtype).tiny)
    if norm == 1:
        largest = gradients.abs().argmax(-1, keepdim=True)
        return torch.zeros_like(gradients).scatter_(-1, largest, 1.0) * gradients.sign()
    return gradients.sign()
