"""Norms of operations without weights: pooling, padding, indexing, interpolation."""

import math
from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor

from sklip.lipschitz._layers import ROUND_UP, Size, dense_norm

Map = Callable[[Tensor], Tensor]


def nonnegative_norm(apply: Map, shape: Size, norm: float) -> float:
    """Return a bound for an affine map whose coefficients all have one sign.

    Its row sums are its response to ones, and its column sums are the gradient of the
    sum of its outputs. Their geometric mean bounds norm 2.
    """
    with torch.inference_mode(False), torch.enable_grad():
        ones = torch.ones(shape, dtype=torch.float64, requires_grad=True)
        response = apply(ones.clone())
        (columns,) = torch.autograd.grad(response.sum(), ones)
    # Padding with an infinite constant leaves inf - inf where the input has no effect.
    rows = (response.detach() - apply(torch.zeros_like(ones))).nan_to_num(0.0)
    row_sum, column_sum = float(rows.abs().max()), float(columns.abs().max())
    bound = column_sum ** (1 / norm) * row_sum ** (1 - 1 / norm)
    return bound if row_sum == column_sum == 1 else bound * ROUND_UP


def interpolation_norm(
    apply: Map, size: Size, dtype: torch.dtype, norm: float
) -> float:
    """Return the norm of an interpolation, whose coefficients may be negative.

    It is a Kronecker product of one matrix for each axis, so their norms multiply.
    """

    def along(axis: int, dtype: torch.dtype) -> float:
        length = size[axis]
        shape = [length if other == axis else 1 for other in range(len(size))]
        basis = torch.eye(length, dtype=dtype).view(length, 1, *shape)
        images = apply(basis.expand(length, 1, *size).contiguous())
        matrix = (
            images[:, 0]
            .movedim(axis + 1, 1)
            .reshape(length, images.shape[axis + 2], -1)
        )
        return float(dense_norm(matrix[..., 0].T, norm))

    # The source pixels are found in the input's precision, and can differ with it.
    return max(
        math.prod(along(axis, precision) for axis in range(len(size)))
        for precision in {dtype, torch.float64}
    )


def sliding_overlap(
    length: int, n_windows: int, kernel: int, stride: int, padding: int, dilation: int
) -> int:
    """Return the most pooling windows that share one position of an axis."""
    reads = Counter(
        window * stride - padding + tap * dilation
        for window in range(n_windows)
        for tap in range(kernel)
    )
    return max(reads[position] for position in range(length))


def adaptive_overlap(length: int, n_windows: int) -> int:
    """Return the most adaptive windows that share one position of an axis."""
    reads = Counter(
        position
        for i in range(n_windows)
        for position in range(
            i * length // n_windows, -(-(i + 1) * length // n_windows)
        )
    )
    return max(reads.values())
