"""The gain of a layer on an input: |W x| / |x| without the bias, and 0 at x = 0."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.linalg import vector_norm

from sklip.lipschitz._layers import kernels
from sklip.lipschitz._layers.kernels import view
from sklip.lipschitz._layers.modules import frozen_copy, watch, weighted_layers
from sklip.lipschitz._layers.norms import (
    as_double,
    batch_norm_scale,
    check_gain_norm,
    working_precision,
)


def row_gains(layer: Any, kind: str, x: Tensor, output: Tensor, norm: float) -> Tensor:
    """Return the gain on each example of a forward pass. Call it without gradients."""
    if kind == "batch_norm":
        # The map is diagonal, so each channel's length is all that matters.
        x = _lengths(x.flatten(2), norm) if x.ndim > 2 else x
        output = x * batch_norm_scale(layer.weight, layer.running_var, layer.eps)
    else:
        n_spatial = len(layer.kernel_size) if kind == "conv" else 0
        if (bias := layer.bias) is not None:
            bias = bias.view(-1, *[1] * n_spatial) if n_spatial else bias
            output = output - bias.to(output.dtype)
        if x.ndim != 2 or n_spatial:
            n_rows = len(x) if x.ndim > n_spatial + 1 else 1
            x, output = x.reshape(n_rows, -1), output.reshape(n_rows, -1)
    return _lengths(output, norm).div_(_lengths(x, norm)).nan_to_num_(0.0, 0.0)


def largest_gain(
    layer: Any, kind: str, x: Tensor, output: Tensor, norm: float
) -> Tensor | float:
    """Return the largest gain of a forward pass; a plain number only on the CPU."""
    if norm in (1, 2, torch.inf) and kernels.suit(x, 2) and kernels.suit(output, 2):
        rows = view(x)
        if kind == "batch_norm":
            gamma, variance = view(layer.weight), view(layer.running_var)
            scale = kernels.batch_norm_scale(gamma, variance, float(layer.eps))
            if rows.shape[1:] == scale.shape:
                return kernels.largest_gain(rows, rows, scale, True, norm)
        if kind == "linear":
            images, bias = view(output), layer.bias
            shift = np.zeros(images.shape[1], "f4") if bias is None else view(bias)
            if images.shape == (len(rows), len(shift)):  # a subclass may differ
                return kernels.largest_gain(rows, images, shift, False, norm)
    with torch.no_grad():
        return row_gains(layer, kind, x, output, norm).max()


def _lengths(rows: Tensor, norm: float) -> Tensor:
    rows = working_precision(rows)
    if norm == 2:
        return vector_norm(rows, dim=-1)
    rows = rows.abs()
    if norm == 1:
        return rows.sum(-1)
    largest = rows.amax(-1)
    if norm == torch.inf:
        return largest
    # High powers leave the range of float32 unless the rows are scaled first.
    rows.div_(largest.clamp(min=torch.finfo(rows.dtype).tiny)[..., None])
    return vector_norm(rows, norm, dim=-1).mul_(largest)


def layer_gains(
    module: nn.Module, batches: Iterable[Tensor], norm: float
) -> dict[str, NDArray[np.float64]]:
    """Return every layer's gain on each row, in evaluation mode and in running order.

    A layer that runs more than once in a pass reports the largest of its gains.
    """
    norm = check_gain_norm(norm)
    module = frozen_copy(module)
    current: dict[str, Tensor] = {}

    def record(name: str, layer: Any, kind: str, x: Tensor, output: Tensor) -> None:
        gains = row_gains(layer, kind, x, output, norm)
        # A module may fold other axes, such as time, into the batch axis.
        gains = gains.view(len(batch), -1).amax(1)
        current[name] = torch.maximum(current.get(name, gains), gains)

    for name, layer, kind in weighted_layers(module):
        if kind != "batch_norm" or layer.running_var is not None:
            watch(layer, functools.partial(record, name, layer, kind))
    parts: dict[str, list[Tensor]] = {}
    with torch.no_grad():
        for batch in batches:
            module(batch)
            for name, gains in current.items():
                parts.setdefault(name, []).append(gains)
            current.clear()
    return {name: as_double(torch.cat(gains)).numpy() for name, gains in parts.items()}
