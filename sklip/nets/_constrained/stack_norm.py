"""Batch norm and ReLU of stacked nets, as one compiled pass on the CPU.

Apart, torch's two layers take a third of a stacked step.
"""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from sklip._common.jit import jit
from sklip.lipschitz._layers import view

Floats = NDArray[np.float32]

# Reordered sums can be vectorised; NaN and infinity keep their meaning.
_REORDER = {"reassoc", "contract"}


@jit(fastmath=_REORDER)
def _forward(
    x: Floats, gamma: Floats, beta: Floats, eps: float, out: Floats, moments: Floats
) -> None:
    """Fill `out`, and `moments` with the mean and variance of each row of `x`."""
    n_channels, n_rows = x.shape
    zero, size = np.float32(0), np.float32(n_rows)
    for c in range(n_channels):
        total = squares = zero
        for i in range(n_rows):
            total += x[c, i]
        mean = total / size
        for i in range(n_rows):
            squares += (x[c, i] - mean) * (x[c, i] - mean)
        moments[0, c], moments[1, c] = mean, squares / size
        scale, shift = np.float32(gamma[c] / math.sqrt(squares / size + eps)), beta[c]
        for i in range(n_rows):
            value = (x[c, i] - mean) * scale + shift
            out[c, i] = zero if value < zero else value


@jit(fastmath=_REORDER)
def _backward(
    x: Floats,
    gamma: Floats,
    out: Floats,
    moments: Floats,
    d_out: Floats,
    eps: float,
    d_x: Floats,
    d_affine: Floats,
) -> None:
    """Fill `d_x`, and `d_affine` with the gradients of gamma and beta."""
    n_channels, n_rows = x.shape
    zero, size = np.float32(0), np.float32(n_rows)
    for c in range(n_channels):
        mean, inverse = moments[0, c], np.float32(1 / math.sqrt(moments[1, c] + eps))
        total = along = zero
        for i in range(n_rows):
            passed = d_out[c, i] * np.float32(out[c, i] > zero)
            d_x[c, i] = passed
            total += passed
            along += passed * (x[c, i] - mean)
        d_affine[0, c], d_affine[1, c] = along * inverse, total
        scale, level = gamma[c] * inverse, total / size
        slope = along * inverse * inverse / size
        for i in range(n_rows):
            d_x[c, i] = (d_x[c, i] - level - (x[c, i] - mean) * slope) * scale


class _NormaliseAndRectify(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: torch.Tensor, gamma: torch.Tensor, beta: torch.Tensor, layer: Any
    ) -> torch.Tensor:
        out, moments = torch.empty_like(x), x.new_empty(2, len(x))
        _forward(view(x), view(gamma), view(beta), layer.eps, view(out), view(moments))
        n_rows = x.shape[1]
        layer.running_mean.lerp_(moments[0], layer.momentum)
        layer.running_var.lerp_(moments[1] * (n_rows / (n_rows - 1)), layer.momentum)
        ctx.save_for_backward(x, gamma, out, moments)
        ctx.eps = layer.eps
        return out

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        x, gamma, out, moments = map(view, ctx.saved_tensors)
        d_out = view(gradients[0].contiguous())
        d_x, d_affine = np.empty_like(x), np.empty_like(moments)
        _backward(x, gamma, out, moments, d_out, ctx.eps, d_x, d_affine)
        return torch.from_numpy(d_x), *torch.from_numpy(d_affine), None


class BatchNormReLU(nn.BatchNorm1d):
    """Batch norm, then ReLU, of float32 activations of shape (1, channels, rows)."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if not (self.training and x.is_cpu):
            return super().forward(x).relu_()
        out = _NormaliseAndRectify.apply(x.squeeze(0), self.weight, self.bias, self)
        return out.unsqueeze(0)
