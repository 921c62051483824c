"""Operator norms of dense and batch-norm layers. Leading axes are a batch of layers."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from sklip._base.params import Real, check_param
from sklip.lipschitz._layers.devices import constant, upload

# Covers the rounding of float64 sums and eigenvalues, so that a norm is never too low.
ROUND_UP = 1 + 1e-11

# A power iteration adds this share of its vector, so a weight of zeros cannot erase it.
VECTOR_MEMORY = 1e-12
WARM_UP_ITERATIONS = 20


def check_norm(norm: object) -> float:
    """Return 1, 2 or infinity: the norms in which layers have bounds."""
    return check_param("norm", norm, 1, 2, math.inf)


def check_gain_norm(norm: object) -> float:
    """Return a number of at least 1: the norms in which gains are measured."""
    return check_param("norm", norm, Real(1, math.inf, "both"))


def as_double(tensor: Tensor) -> Tensor:
    """Return `tensor` as float64 on the CPU, where every bound is computed."""
    return tensor.detach().cpu().double()


def working_precision(tensor: Tensor) -> Tensor:
    """Return `tensor` in at least float32; half precision overflows in a norm."""
    return tensor if tensor.element_size() >= 4 else tensor.float()


def lengths(x: Tensor, norm: float, first_axis: int = -1) -> Tensor:
    """Return the norms over the axes from `first_axis` on, in at least float32."""
    x = working_precision(x)
    if norm in (1, 2, math.inf) and not x.is_cpu:  # One operation, in any memory order.
        axes = tuple(range(first_axis % x.ndim, x.ndim))
        return torch.linalg.vector_norm(x, norm, axes)
    # On the CPU, `vector_norm` is quick only along one axis, and in norm 2.
    x = x.flatten(first_axis)
    if norm == 2:
        return torch.linalg.vector_norm(x, dim=-1)
    x = x.abs()
    if norm in (1, math.inf):
        return x.sum(-1) if norm == 1 else x.amax(-1)
    # High powers leave the range of float32 unless the rows are scaled first.
    largest = x.amax(-1).clamp_(min=torch.finfo(x.dtype).tiny)
    return torch.linalg.vector_norm(x.div_(largest[..., None]), norm, -1).mul_(largest)


def largest_sum(matrix: Tensor, norm: float) -> Tensor:
    """Return the largest absolute column sum (norm 1) or row sum (infinity)."""
    return lengths(matrix.mT if norm == 1 else matrix, 1).amax(-1)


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


def batch_norm_scale(gamma: Tensor | None, variance: Tensor, eps: Any) -> Tensor:
    """Return the diagonal that batch norm applies in evaluation mode."""
    scale = (variance + eps).rsqrt_()
    return scale if gamma is None else scale.mul_(gamma)


def batch_norm_scales(layers: Sequence[Any], gammas: Sequence[Tensor]) -> Tensor:
    """Return those diagonals as (n_layers, ..., widest), padded by repetition."""
    if len(layers) == 1:
        return batch_norm_scale(gammas[0], layers[0].running_var, layers[0].eps)[None]
    both = [*gammas, *(layer.running_var for layer in layers)]
    positions = channel_positions(tuple(t.shape[-1] for t in both), both[0].device)
    padded = working_precision(torch.cat(both, -1))[..., positions]
    gamma, variance = padded.chunk(2, -2)
    eps = constant(tuple(layer.eps for layer in layers), variance)[:, None]
    return batch_norm_scale(gamma, variance, eps).movedim(-2, 0)


@functools.lru_cache(maxsize=64)
def channel_positions(
    widths: tuple[int, ...], device: torch.device, padding: int | None = None
) -> Tensor:
    """Return where each layer's channels are when concatenated, as (n_layers, widest).

    A short row is filled with the position `padding`, or else with its own first one.
    """
    counts = torch.tensor(widths, device="cpu")[:, None]
    first, channels = counts.cumsum(0) - counts, torch.arange(max(widths), device="cpu")
    fill: Any = first if padding is None else padding
    return upload((first + channels).where(channels < counts, fill), device)


def random_directions(*shape: int) -> Tensor:
    """Return unit rows that are the same in every run, leaving global seeds alone."""
    generator = torch.Generator("cpu").manual_seed(0)
    rows = torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu")
    return rows / torch.linalg.vector_norm(rows, dim=-1, keepdim=True)


def power_iterations(weights: Sequence[Tensor], vectors: Tensor) -> Tensor:
    """Estimate each largest singular value from below, and advance `vectors` in place.

    A weight is (..., out, in). The unit `vectors` are (n_layers, ..., 1, widest input),
    padded with zeros so that they are normalised together.
    """
    for weight, padded in zip(map(working_precision, weights), vectors, strict=True):
        vector = padded[..., : weight.shape[-1]]
        add_product = vector.addmm_ if vector.ndim == 2 else vector.baddbmm_
        # Under autocast the first product has a lower precision.
        add_product((vector @ weight.mT).to(vector.dtype), weight, beta=VECTOR_MEMORY)
    sizes = lengths(vectors, 2)
    vectors.div_(sizes[..., None])
    return sizes.sqrt_()[..., 0]


def power_iteration(weight: Tensor, vector: Tensor) -> Tensor:
    """Do `power_iterations` on one weight."""
    return power_iterations([weight], vector[None])[0]


def start_vector(weight: Tensor) -> Tensor:
    """Return a warmed-up vector for power iteration on a (..., out, in) weight."""
    weight = working_precision(weight.detach())
    direction = upload(random_directions(1, weight.shape[-1]), weight)
    vector = direction.repeat(*weight.shape[:-2], 1, 1)
    for _ in range(WARM_UP_ITERATIONS):
        power_iteration(weight, vector)
    return vector


def dual_norm(norm: float) -> float:
    """Return the norm in which the gradients of a function are measured."""
    return {1: math.inf, 2: 2, math.inf: 1}[norm]


def steepest_direction(gradients: Tensor, norm: float) -> Tensor:
    """Return the rows of length at most 1 that have most in common with `gradients`."""
    if norm == 2:
        sizes = torch.linalg.vector_norm(gradients, dim=-1, keepdim=True)
        return gradients / sizes.clamp(min=torch.finfo(gradients.dtype).tiny)
    if norm == 1:
        largest = gradients.abs().argmax(-1, keepdim=True)
        return torch.zeros_like(gradients).scatter_(-1, largest, 1.0) * gradients.sign()
    return gradients.sign()
