"""The published networks, built from torch's own layers so that they can be traced."""

import itertools
import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import torch
from torch import nn

from sklip._base.memory import check_memory
from sklip._base.params import BOOL, Int, Real, check_param, invalid_parameter
from sklip._base.saving import public

_CONVOLUTION = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
_BATCH_NORM = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
_MAX_POOL = (nn.MaxPool1d, nn.MaxPool2d, nn.MaxPool3d)
_GLOBAL_POOL = (nn.AdaptiveAvgPool1d, nn.AdaptiveAvgPool2d, nn.AdaptiveAvgPool3d)
_VGG19 = ((64,) * 2, (128,) * 2, (256,) * 4, (512,) * 4, (512,) * 4)
MAX_LAYERS = 1000
# A float32 weight, its gradient and Adam's two moments.
_BYTES_PER_WEIGHT = 16


def check_sizes(name: str, sizes: Any) -> tuple[int, ...]:
    """Return an int, or a sequence of ints, as a tuple of positive ints."""
    listed = [sizes] if isinstance(sizes, Integral) else sizes
    try:
        first = itertools.islice(listed, MAX_LAYERS + 1)
        checked = tuple(check_param(name, size, Int(1)) for size in first)
    except TypeError:
        expected = "a positive int or a sequence of positive ints"
        raise invalid_parameter(name, expected, sizes) from None
    if len(checked) > MAX_LAYERS:
        raise ValueError(f"{name} lists more than the limit of {MAX_LAYERS:,} layers.")
    return checked


def check_size(
    n_weights: int,
    advice: str = "Use smaller hidden_layer_sizes or fewer features.",
    *,
    n_copies: int = 1,
) -> None:
    """Raise, before allocating, if a net cannot be trained in this machine's memory."""
    what = f"Training a net of {n_weights:,} weights"
    check_memory(_BYTES_PER_WEIGHT * n_copies * n_weights, what, advice)


def count_connections(*widths: int) -> int:
    """Return the number of weights in dense layers of these widths."""
    return sum(map(math.prod, itertools.pairwise(widths)))


def _check_map_shape(input_shape: Sequence[int]) -> tuple[int, ...]:
    shape = check_sizes("input_shape", input_shape)
    if not 2 <= len(shape) <= 4:
        expected = "(channels, *size), with one, two or three axes in size"
        raise invalid_parameter("input_shape", expected, input_shape)
    return shape


def _glorot(module: nn.Module) -> None:
    if isinstance(module, (nn.Linear, *_CONVOLUTION)):
        nn.init.xavier_uniform_(module.weight)
        if module.bias is not None:
            nn.init.zeros_(module.bias)


def _dropout(rate: float) -> list[nn.Module]:
    rate = check_param("dropout", rate, Real(0, 1, "left"))
    return [nn.Dropout(rate)] if rate else []


def _dense_layers(
    n_inputs: int,
    sizes: Sequence[int],
    n_outputs: int,
    batch_norm: bool,
    dropout: float,
) -> list[nn.Module]:
    sizes = check_sizes("hidden_layer_sizes", sizes)
    n_outputs = check_param("n_outputs", n_outputs, Int(1))
    check_size(count_connections(n_inputs, *sizes, n_outputs))
    layers: list[nn.Module] = []
    for size in sizes:
        # Batch norm would subtract a bias again.
        layers.append(nn.Linear(n_inputs, size, bias=not batch_norm))
        layers += [nn.BatchNorm1d(size)] if batch_norm else []
        layers += [nn.ReLU(), *_dropout(dropout)]
        n_inputs = size
    return [*layers, nn.Linear(n_inputs, n_outputs)]


def _pooled_blocks(
    input_shape: Sequence[int],
    blocks: Sequence[Sequence[int]],
    kernel_size: int,
    batch_norm: bool,
) -> tuple[list[nn.Module], int]:
    """Return blocks of convolutions, each then pooled, and their flattened width."""
    channels, *size = _check_map_shape(input_shape)
    axis = len(size) - 1
    blocks = [
        check_sizes("channels", b) for b in itertools.islice(blocks, MAX_LAYERS + 1)
    ]
    widths = check_sizes("channels", itertools.chain(*blocks))
    n_weights = kernel_size ** len(size) * count_connections(channels, *widths)
    check_size(n_weights, "Use fewer channels.")
    layers: list[nn.Module] = []
    for block in blocks:
        for width in block:
            options: Any = {"padding": kernel_size // 2, "bias": not batch_norm}
            layers.append(_CONVOLUTION[axis](channels, width, kernel_size, **options))
            layers += [_BATCH_NORM[axis](width)] if batch_norm else []
            layers.append(nn.ReLU())
            channels = width
        window: Any = tuple(min(2, length) for length in size)
        # Pooling commutes with ReLU, which then runs on fewer values.
        layers.insert(-1, _MAX_POOL[axis](window))
        size = [max(1, length // 2) for length in size]
    return [*layers, nn.Flatten()], channels * math.prod(size)


class _Chain(nn.Sequential):
    def __init__(self, layers: Sequence[nn.Module], input_shape: Sequence[int]) -> None:
        super().__init__(*layers)
        self.input_shape = tuple(input_shape)
        self.apply(_glorot)

    def __getitem__(self, index: Any) -> Any:
        # torch would slice by calling the subclass's constructor with the layers.
        if isinstance(index, slice):
            return nn.Sequential(*list(self)[index])
        return super().__getitem__(index)


@public("sklip.nets")
class MLP(_Chain):
    """Dense layers, each followed by batch norm, ReLU and dropout, then a dense output.

    Weights start Glorot-uniform. The module is a :class:`torch.nn.Sequential`.

    Parameters
    ----------
    input_shape : int or tuple of int
        The number of features, or the shape of one input, which is then flattened.
    n_outputs : int
        The number of logits or targets.
    hidden_layer_sizes : sequence of int, default=(100, 100)
        The width of each hidden layer.
    batch_norm : bool, default=True
        Whether batch norm follows each hidden layer.
    dropout : float, default=0.0
        The share of hidden units dropped in training.

    Examples
    --------
    >>> import torch
    >>> from sklip.nets import MLP
    >>> MLP(20, 3)(torch.ones(5, 20)).shape
    torch.Size([5, 3])
    """

    def __init__(
        self,
        input_shape: int | Sequence[int],
        n_outputs: int,
        hidden_layer_sizes: Sequence[int] = (100, 100),
        *,
        batch_norm: bool = True,
        dropout: float = 0.0,
    ) -> None:
        shape = check_sizes("input_shape", input_shape)
        check_param("batch_norm", batch_norm, BOOL)
        layers = _dense_layers(
            math.prod(shape), hidden_layer_sizes, n_outputs, batch_norm, dropout
        )
        super().__init__([nn.Flatten(), *layers] if len(shape) > 1 else layers, shape)


@public("sklip.nets")
class ConvNet(_Chain):
    """Two convolutions of width 5, each with max pooling, then a dense layer.

    The defaults give the published network for MNIST and Fashion-MNIST.
    Convolutions are padded to keep the size of their input.

    Parameters
    ----------
    input_shape : tuple of int
        ``(channels, *size)`` of one signal, image or volume.
    n_outputs : int
        The number of logits.
    channels : sequence of int, default=(64, 128)
        The output channels of each convolution.
    hidden_layer_sizes : sequence of int, default=(128,)
        The width of each dense hidden layer.
    batch_norm : bool, default=True
        Whether batch norm follows each hidden layer.
    dropout : float, default=0.0
        The share of dense hidden units dropped in training.

    Examples
    --------
    >>> import torch
    >>> from sklip.nets import ConvNet
    >>> ConvNet((1, 8, 8), 10)(torch.ones(2, 1, 8, 8)).shape
    torch.Size([2, 10])
    """

    def __init__(
        self,
        input_shape: Sequence[int],
        n_outputs: int,
        *,
        channels: Sequence[int] = (64, 128),
        hidden_layer_sizes: Sequence[int] = (128,),
        batch_norm: bool = True,
        dropout: float = 0.0,
    ) -> None:
        check_param("batch_norm", batch_norm, BOOL)
        blocks = [(width,) for width in check_sizes("channels", channels)]
        layers, width = _pooled_blocks(input_shape, blocks, 5, batch_norm)
        head = _dense_layers(width, hidden_layer_sizes, n_outputs, batch_norm, dropout)
        super().__init__(layers + head, input_shape)


@public("sklip.nets")
class VGG(_Chain):
    """Blocks of convolutions of width 3, each with max pooling, then dense layers.

    The defaults give VGG-19 for images of 32 x 32. The published four-block network
    has ``channels=((64, 64), (128, 128), (192, 192), (256, 256))``.

    Parameters
    ----------
    input_shape : tuple of int
        ``(channels, *size)`` of one signal, image or volume.
    n_outputs : int
        The number of logits.
    channels : sequence of sequences of int, default=VGG-19's five blocks
        For each block, the output channels of its convolutions.
    hidden_layer_sizes : sequence of int, default=(512, 512)
        The width of each dense hidden layer.
    batch_norm : bool, default=True
        Whether batch norm follows each hidden layer.
    dropout : float, default=0.0
        The share of dense hidden units dropped in training.

    Examples
    --------
    >>> import torch
    >>> from sklip.nets import VGG
    >>> module = VGG((3, 16, 16), 10, channels=((8, 8), (16, 16)))
    >>> module(torch.ones(2, 3, 16, 16)).shape
    torch.Size([2, 10])
    """

    def __init__(
        self,
        input_shape: Sequence[int],
        n_outputs: int,
        *,
        channels: Sequence[Sequence[int]] = _VGG19,
        hidden_layer_sizes: Sequence[int] = (512, 512),
        batch_norm: bool = True,
        dropout: float = 0.0,
    ) -> None:
        check_param("batch_norm", batch_norm, BOOL)
        layers, width = _pooled_blocks(input_shape, channels, 3, batch_norm)
        head = _dense_layers(width, hidden_layer_sizes, n_outputs, batch_norm, dropout)
        super().__init__(layers + head, input_shape)


@public("sklip.nets")
class WideResNet(nn.Module):
    """A wide residual network, with batch norm and ReLU ahead of each convolution.

    A stem of 16 channels feeds three groups of residual blocks, with 16, 32 and 64
    times `width` channels at strides 1, 2 and 2, and then global average pooling.

    Parameters
    ----------
    input_shape : tuple of int
        ``(channels, *size)`` of one signal, image or volume.
    n_outputs : int
        The number of logits.
    depth : int, default=16
        One of 10, 16, 22, ...: each group has ``(depth - 4) / 6`` blocks.
    width : int, default=10
        The factor on the number of channels.
    batch_norm : bool, default=True
        Whether batch norm precedes each activation.
    dropout : float, default=0.0
        The share of units dropped between the two convolutions of a block.

    Examples
    --------
    >>> import torch
    >>> from sklip.nets import WideResNet
    >>> module = WideResNet((3, 16, 16), 10, depth=10, width=1)
    >>> module(torch.ones(2, 3, 16, 16)).shape
    torch.Size([2, 10])
    """

    def __init__(
        self,
        input_shape: Sequence[int],
        n_outputs: int,
        *,
        depth: int = 16,
        width: int = 10,
        batch_norm: bool = True,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.input_shape = _check_map_shape(input_shape)
        n_inputs, *size = self.input_shape
        if check_param("depth", depth, Int(10, MAX_LAYERS)) % 6 != 4:
            raise invalid_parameter("depth", "one of 10, 16, 22, ...", depth)
        width = check_param("width", width, Int(1))
        n_outputs = check_param("n_outputs", n_outputs, Int(1))
        widths = [n * width for n in (16, 32, 64) for _ in range((depth - 4) // 3)]
        n_weights = 3 ** len(size) * count_connections(n_inputs, 16, *widths)
        check_size(n_weights + widths[-1] * n_outputs, "Use a smaller width or depth.")
        check_param("batch_norm", batch_norm, BOOL)
        axis = len(size) - 1

        def convolution(
            n_in: int, n_out: int, kernel: int, stride: int = 1
        ) -> nn.Module:
            layer = _CONVOLUTION[axis]
            return layer(n_in, n_out, kernel, stride, kernel // 2, bias=not batch_norm)

        def activation(n: int) -> list[nn.Module]:
            return [_BATCH_NORM[axis](n), nn.ReLU()] if batch_norm else [nn.ReLU()]

        self.stem = convolution(n_inputs, 16, 3)
        self.branches, self.shortcuts = nn.ModuleList(), nn.ModuleList()
        n_in = 16
        for n_out, first_stride in ((16 * width, 1), (32 * width, 2), (64 * width, 2)):
            for stride in [first_stride] + [1] * ((depth - 4) // 6 - 1):
                first = [*activation(n_in), convolution(n_in, n_out, 3, stride)]
                second = [*_dropout(dropout), convolution(n_out, n_out, 3)]
                self.branches.append(nn.Sequential(*first, *activation(n_out), *second))
                keeps_shape = n_in == n_out and stride == 1
                self.shortcuts.append(
                    nn.Identity()
                    if keeps_shape
                    else convolution(n_in, n_out, 1, stride)
                )
                n_in = n_out
        output = nn.Linear(n_in, n_outputs)
        pool = _GLOBAL_POOL[axis](1)
        self.head = nn.Sequential(*activation(n_in), pool, nn.Flatten(), output)
        self.apply(_glorot)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Return the logits.

        Parameters
        ----------
        x : Tensor of shape (n_samples, channels, ...)
            A batch of inputs.

        Returns
        -------
        logits : Tensor of shape (n_samples, n_outputs)
            One row for each input.
        """
        x = self.stem(x)
        for branch, shortcut in zip(self.branches, self.shortcuts, strict=True):
            x = shortcut(x) + branch(x)
        return self.head(x)


CONVOLUTIONAL = (ConvNet, VGG, WideResNet)
