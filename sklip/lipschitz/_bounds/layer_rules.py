"""Rules for layers with weights, activations and max pooling.

A function that torch writes in Python hands over all its options, so its rule needs no
defaults.
"""

import functools
import math
from collections import Counter
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from sklip.lipschitz._bounds.graph import (
    Activation,
    Call,
    Conv,
    Dense,
    Identity,
    Ints,
    NoBound,
    Node,
    Op,
    Opaque,
    Operand,
    Scale,
    as_constant,
    rule_for,
    unary,
)
from sklip.lipschitz._layers import (
    ROUND_UP,
    Convolution,
    Size,
    as_double,
    batch_norm_scale,
    dense_norm,
    per_axis,
)

_STAYS_RANDOM = "it stays random in evaluation mode; pass training=self.training"

# ---- Layers with weights


def _each_vector(matrix: Tensor, x: Node) -> Op:
    if x.size == matrix.shape[1]:
        return Dense(matrix)
    return Opaque(lambda norm: float(dense_norm(matrix, norm)))


@unary("linear", F)
def _linear(call: Call, x: Node, weight: Tensor, bias: Tensor | None = None) -> Op:
    matrix = as_double(weight).reshape(-1, x.shape[-1])
    if math.prod(call.shape) * x.shape[-1] != x.size * len(matrix):
        raise NoBound("its bias is larger than its output")
    return _each_vector(matrix, x)


@rule_for("matmul mm __matmul__")
def _matmul(call: Call, x: Any, other: Any) -> Node:
    node, constant = (x, other) if isinstance(x, Node) else (other, x)
    matrix = as_constant(constant)
    if matrix.ndim > 2:
        raise NoBound("its constant factor has more than two axes")
    matrix = (
        matrix.reshape(len(matrix), -1).T if node is x else torch.atleast_2d(matrix)
    )
    return call.node(_each_vector(matrix, node), node)


@rule_for("addmm")
def _matmul_with_bias(call: Call, bias: Operand, x: Operand, other: Operand) -> Node:
    if isinstance(bias, Node):
        raise NoBound("its added term depends on the input")
    return _matmul(call, x, other)


def _conv(x: Node, weight: Tensor, *options: Any) -> Op:
    convolution = Convolution.from_options(weight.shape[2:], *options)
    return Conv(convolution, as_double(weight), x.shape[2 - weight.ndim :])


@unary("conv1d conv2d conv3d", F)
def _convolve(
    call: Call,
    x: Node,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Op:
    return _conv(x, weight, stride, padding, dilation, groups, False)


@unary("conv_transpose1d conv_transpose2d conv_transpose3d", F)
def _convolve_transposed(
    call: Call,
    x: Node,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
) -> Op:
    return _conv(x, weight, stride, padding, dilation, groups, True)


@unary("batch_norm", F)
def _batch_norm(
    call: Call,
    x: Node,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Op:
    if training:
        raise NoBound("it uses the statistics of the batch, even in evaluation mode")
    return _running_scale(x, weight, running_var, eps)


def _running_scale(x: Node, weight: Tensor | None, variance: Tensor, eps: float) -> Op:
    gamma = None if weight is None else as_double(weight)
    scale = batch_norm_scale(gamma, as_double(variance), eps)
    return Scale(scale.view(-1, *[1] * (len(x.shape) - 2)).expand(x.shape))


def _standardise(width: int, weight: Tensor | None, eps: float) -> Op:
    if eps <= 0:
        raise NoBound("its eps is not positive")
    gamma = 1.0 if weight is None else float(weight.abs().max())
    bound = gamma / math.sqrt(eps) * ROUND_UP
    return Opaque(lambda norm: bound if norm == 2 else bound * math.sqrt(width))


@unary("layer_norm", F)
def _layer_norm(
    call: Call, x: Node, shape: Size, weight: Any, bias: Any, eps: float
) -> Op:
    return _standardise(math.prod(shape), weight, eps)


@unary("group_norm", F)
def _group_norm(
    call: Call, x: Node, num_groups: int, weight: Any, bias: Any, eps: float
) -> Op:
    return _standardise(math.prod(x.shape[1:]) // num_groups, weight, eps)


@unary("instance_norm", F)
def _instance_norm(
    call: Call,
    x: Node,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
) -> Op:
    if use_input_stats:
        return _standardise(math.prod(x.shape[2:]), weight, eps)
    return _running_scale(x, weight, running_var, eps)


@unary("rms_norm", F)
def _rms_norm(call: Call, x: Node, shape: Size, weight: Tensor | None, eps: Any) -> Op:
    if eps is None:  # torch takes the precision it computes in: float32 or finer
        eps = torch.finfo(torch.promote_types(call.dtype, torch.float32)).eps
    return _standardise(math.prod(shape), weight, eps)


# ---- Activations


def _fixed_slopes(names: str, low: float, high: float) -> None:
    unary(names)(lambda call, x, *args, **kwargs: Activation(low, high))


_fixed_slopes("relu relu6 hardtanh clamp clip clamp_min clamp_max", 0, 1)
_fixed_slopes("tanh softsign softshrink tanhshrink logsigmoid atan", 0, 1)
_fixed_slopes("abs __abs__ sin cos", -1, 1)
_fixed_slopes("sigmoid", 0, 0.25)
_fixed_slopes("hardsigmoid", 0, 0.1666667)
_fixed_slopes("gelu", -0.129, 1.129)
_fixed_slopes("silu", -0.1, 1.1)
_fixed_slopes("mish", -0.113, 1.089)
_fixed_slopes("hardswish", -0.5, 1.5)
_fixed_slopes("selu", 0, 1.759)


def _slopes_with_one(slopes: Operand) -> Op:
    values = torch.cat([as_constant(slopes).flatten(), as_constant([0, 1])])
    return Activation(float(values.min()), float(values.max()))


@unary("leaky_relu", F)
def _leaky_relu(
    call: Call, x: Node, negative_slope: float = 0.01, inplace: bool = False
) -> Op:
    return _slopes_with_one(negative_slope)


@unary("rrelu", F)
def _rrelu(
    call: Call,
    x: Node,
    lower: float,
    upper: float,
    training: bool,
    inplace: bool = False,
) -> Op:
    if training:
        raise NoBound(_STAYS_RANDOM)
    return _slopes_with_one((lower + upper) / 2)


@unary("prelu")
def _prelu(call: Call, x: Node, weight: Tensor) -> Op:
    return _slopes_with_one(weight)


@unary("elu", F)
def _elu(call: Call, x: Node, alpha: float = 1.0, *, inplace: bool = False) -> Op:
    return _slopes_with_one(alpha)


@unary("celu", F)
def _celu(call: Call, x: Node, alpha: float = 1.0, inplace: bool = False) -> Op:
    if alpha < 0:
        raise NoBound("its slope is unbounded when alpha is negative")
    return Activation(0, 1)


@unary("softplus", F)
def _softplus(call: Call, x: Node, beta: float = 1.0, threshold: float = 20.0) -> Op:
    # The switch to a straight line jumps by exp(-threshold): below rounding from 20.
    if threshold < 20:
        raise NoBound("it jumps at a threshold below 20")
    return Activation(0, 1)


@unary("softmax softmin")
def _softmax(call: Call, x: Node, *args: object, **kwargs: object) -> Op:
    return Opaque(lambda norm: 0.5)


@unary("log_softmax")
def _log_softmax(
    call: Call, x: Node, dim: int | None = None, *args: object, **kwargs: object
) -> Op:
    n_classes = max(x.shape) if dim is None else x.shape[dim]
    bounds = {1: n_classes - 1.0, 2: math.sqrt(n_classes), math.inf: 2.0}
    return Opaque(lambda norm: bounds[norm])


@unary("dropout dropout1d dropout2d dropout3d alpha_dropout feature_alpha_dropout", F)
def _dropout(
    call: Call, x: Node, p: float, training: bool, inplace: bool = False
) -> Op:
    if training and p > 0:
        raise NoBound(_STAYS_RANDOM)
    return Identity()


# ---- Max pooling


def _sliding_overlap(
    length: int, n_windows: int, kernel: int, stride: int, padding: int, dilation: int
) -> int:
    """Return the most pooling windows that share one position of an axis."""
    reads = Counter(
        window * stride - padding + tap * dilation
        for window in range(n_windows)
        for tap in range(kernel)
    )
    return max(reads[position] for position in range(length))


def _adaptive_overlap(length: int, n_windows: int) -> int:
    """Return the most adaptive windows that share one position of an axis."""
    reads: Counter[int] = Counter()
    for i in range(n_windows):
        start, stop = i * length / n_windows, (i + 1) * length / n_windows
        reads.update(range(math.floor(start), math.ceil(stop)))
    return max(reads.values())


def _max_pool(
    n_axes: int,
    call: Call,
    x: Node,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Op:
    options = (kernel_size, stride or kernel_size, padding, dilation)
    per_axis_options = [per_axis(option, n_axes) for option in options]
    axes = zip(x.shape[-n_axes:], call.shape[-n_axes:], *per_axis_options, strict=True)
    shared = math.prod(_sliding_overlap(*axis) for axis in axes)
    return Opaque(lambda norm: shared ** (1 / norm))


def _adaptive_max_pool(
    n_axes: int, call: Call, x: Node, output_size: object, return_indices: bool = False
) -> Op:
    overlaps = map(_adaptive_overlap, x.shape[-n_axes:], call.shape[-n_axes:])
    shared = math.prod(overlaps)
    return Opaque(lambda norm: shared ** (1 / norm))


for _n in (1, 2, 3):
    unary(f"max_pool{_n}d max_pool{_n}d_with_indices")(functools.partial(_max_pool, _n))
    unary(f"adaptive_max_pool{_n}d adaptive_max_pool{_n}d_with_indices")(
        functools.partial(_adaptive_max_pool, _n)
    )
