"""The gain of a layer on an input: |W x| / |x| without the bias, and 0 at x = 0.

Call `measure` and `row_gains` without gradients.
"""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from sklip.lipschitz._layers.devices import constant
from sklip.lipschitz._layers.modules import frozen_copy, watch, weighted_layers
from sklip.lipschitz._layers.norms import (
    as_double,
    batch_norm_scales,
    channel_positions,
    check_gain_norm,
    lengths,
    working_precision,
)


class Pass(NamedTuple):
    """What the gains need of a layer's forward pass: each row's lengths.

    Batch norm is diagonal, so it has the length of each input channel, and its `gamma`.
    A dense layer with an axis of `bags` has a length for each bag in each row.
    """

    layer: Any
    inputs: Tensor
    outputs: Any = None
    gamma: Any = None
    bags: tuple[int, ...] = ()


def measure(layer: Any, kind: str, x: Tensor, output: Tensor, norm: float) -> Pass:
    """Take the lengths at once, before an in-place activation overwrites `output`."""
    if kind == "batch_norm":
        channels = lengths(x, norm, 2) if x.ndim > 2 else working_precision(x.detach())
        gamma = layer.weight if layer.affine else torch.ones_like(layer.running_var)
        return Pass(layer, channels, gamma=gamma)
    if kind == "linear" and layer.weight.ndim == 3:
        pair = x, output - layer.bias[:, None]
        before, after = (lengths(one, norm).T.flatten() for one in pair)
        return Pass(layer, before, after, bags=(len(x),))
    n_spatial = len(layer.kernel_size) if kind == "conv" else 0
    if layer.bias is not None:
        output = output - layer.bias.view(-1, *[1] * n_spatial).to(output.dtype)
    if x.ndim == n_spatial + 1:  # One example, without a batch axis.
        x, output = x[None], output[None]
    return Pass(layer, lengths(x, norm, 1), lengths(output, norm, 1))


def row_gains(passes: list[Pass], norm: float) -> Tensor:
    """Return the gains, as (n_passes, n_rows), in operations that the passes share."""
    inputs, outputs = [one.inputs for one in passes], [one.outputs for one in passes]
    if places := [i for i, one in enumerate(passes) if one.outputs is None]:
        layers, channels, _, gammas, _ = zip(*(passes[i] for i in places), strict=True)
        x = channels[0][:, None]
        if len(places) > 1:  # Zeros pad the layers to one width.
            positions = channel_positions(tuple(map(len, gammas)), x.device, -1)
            zeros = constant((0.0,), x).expand(len(x), 1)
            x = torch.cat([*channels, zeros], 1)[:, positions]
        images = x * batch_norm_scales(layers, gammas)
        before, after = lengths(x, norm), lengths(images, norm)
        for column, i in enumerate(places):
            inputs[i], outputs[i] = before[:, column], after[:, column]
    if len(passes) == 1:
        return (outputs[0] / inputs[0]).nan_to_num_(0.0, 0.0)[None]
    return torch.div(*torch.stack(outputs + inputs).chunk(2)).nan_to_num_(0.0, 0.0)


def layer_gains(
    module: nn.Module, batches: Iterable[Tensor], norm: float
) -> dict[str, NDArray[np.float64]]:
    """Return every layer's gain on each row, in evaluation mode and in running order.

    A layer that has bags, or runs more than once in a pass, reports its largest gain.
    """
    norm = check_gain_norm(norm)
    module = frozen_copy(module)
    current: dict[str, Tensor] = {}

    def record(name: str, layer: Any, kind: str, x: Tensor, output: Tensor) -> None:
        gains = row_gains([measure(layer, kind, x, output, norm)], norm)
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
