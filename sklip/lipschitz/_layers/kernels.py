"""The fast path for small float32 layers on the CPU.

A compiled loop measures such a layer in less time than torch takes to start one
operation. Without it a training step of a small MLP takes 20% to 40% longer.
"""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from sklip._base.jit import REORDER_SUMS, jit

Floats = NDArray[np.float32]

_MAX_ENTRIES = 2**18


def supports(tensor: torch.Tensor, ndim: int) -> bool:
    """Tell whether the kernels should measure `tensor`, rather than torch."""
    plain = tensor.is_cpu and tensor.dtype == torch.float32 and tensor.is_contiguous()
    return plain and tensor.ndim == ndim and tensor.numel() <= _MAX_ENTRIES


def view(tensor: torch.Tensor) -> Floats:
    """Return the array that shares a CPU tensor's memory."""
    return tensor.numpy(force=True)


def largest_gain(
    layer: Any, kind: str, x: torch.Tensor, output: torch.Tensor, norm: float
) -> float | None:
    """Return the largest gain of a forward pass, or None if torch must measure it."""
    if norm not in (1, 2, math.inf) or not (supports(x, 2) and supports(output, 2)):
        return None
    rows = view(x)
    if kind == "batch_norm":
        gamma, variance = view(layer.weight), view(layer.running_var)
        scale = batch_norm_scale(gamma, variance, float(layer.eps))
        if rows.shape[1:] == scale.shape:
            return _largest_ratio(rows, rows, scale, True, norm)
    if kind == "linear":
        images, bias = view(output), layer.bias
        shift = np.zeros(images.shape[1], "f4") if bias is None else view(bias)
        if images.shape == (len(rows), len(shift)):  # A subclass may differ.
            return _largest_ratio(rows, images, shift, False, norm)
    return None


@jit(fastmath=REORDER_SUMS)
def largest_sum(weight: Floats, by_column: bool) -> float:
    n_out, n_in = weight.shape
    sums = np.zeros(n_in if by_column else n_out, np.float32)
    for i in range(n_out):
        if by_column:
            for j in range(n_in):
                sums[j] += abs(weight[i, j])
        else:
            sums[i] = _length(weight[i], 1.0)
    return sums.max()


@jit(fastmath=REORDER_SUMS)
def power_iteration(weight: Floats, vector: Floats, memory: float) -> float:
    n_out, n_in = weight.shape
    image = np.empty(n_in, np.float32)
    for j in range(n_in):
        image[j] = vector[0, j] * memory
    for i in range(n_out):
        along = np.float32(0)
        for j in range(n_in):
            along += weight[i, j] * vector[0, j]
        for j in range(n_in):
            image[j] += along * weight[i, j]
    length = _length(image, 2.0)
    for j in range(n_in):
        vector[0, j] = image[j] / length
    return math.sqrt(length)


@jit
def batch_norm_scale(gamma: Floats, variance: Floats, eps: float) -> Floats:
    scale = np.empty(len(gamma), np.float32)
    for j in range(len(gamma)):
        scale[j] = gamma[j] / math.sqrt(variance[j] + eps)
    return scale


@jit
def largest_scale(gamma: Floats, variance: Floats, eps: float) -> float:
    return _length(batch_norm_scale(gamma, variance, eps), math.inf)


@jit
def _largest_ratio(
    x: Floats, source: Floats, term: Floats, scales: bool, norm: float
) -> float:
    """Return the largest |image| / |x| over the rows, in norm 1, 2 or infinity.

    The images are `source * term` if `scales`, and otherwise `source - term`.
    """
    image = np.empty(len(term), np.float32)
    largest = 0.0
    for i in range(len(x)):
        for j in range(len(term)):
            image[j] = source[i, j] * term[j] if scales else source[i, j] - term[j]
        length = _length(x[i], norm)
        if length > 0:
            largest = max(largest, _length(image, norm) / length)
    return largest


@jit(fastmath=REORDER_SUMS)
def _length(row: Floats, norm: float) -> float:
    total = np.float32(0)
    if norm == 1:
        for j in range(len(row)):
            total += abs(row[j])
    elif norm == 2:
        for j in range(len(row)):
            total += row[j] * row[j]
        total = np.sqrt(total)
    else:
        for j in range(len(row)):
            total = max(total, abs(row[j]))
    return float(total)
