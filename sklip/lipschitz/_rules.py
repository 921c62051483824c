"""What each torch function does to a Lipschitz bound.

A rule has its function's signature after a leading `call`, and is given a `Node` for
each argument that depends on the input. It returns the node of the result. A call that
does not fit the signature is refused, so an option that a rule has not considered is
never ignored.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from sklip.lipschitz import _resampling
from sklip.lipschitz._convolution import Convolution, Size, padding_pairs, per_axis
from sklip.lipschitz._graph import (
    Activation,
    Conv,
    Dense,
    Identity,
    Join,
    Known,
    Node,
    Scale,
    Step,
    Sum,
)
from sklip.lipschitz._norms import ROUND_UP, batch_norm_scale, dense_norm, exact

Operand = Node | Tensor | float
Ints = int | Sequence[int]
Rule = Callable[..., Node]

RULES: dict[object, Rule] = {}


class NoBound(Exception):
    """A call has no Lipschitz bound. The message says why."""


@dataclass
class Call:
    """One result of a call, and `replay`, which repeats it on another first input."""

    shape: Size
    dtype: torch.dtype
    replay: Callable[[Tensor], Tensor]

    def node(self, step: Step, *inputs: Node) -> Node:
        return Node(step, inputs, self.shape)

    def broadcast(self, x: Node) -> Node:
        copies = math.prod(self.shape) // x.size
        return x if copies == 1 else self.node(Known(lambda p: copies ** (1 / p)), x)

    def scaled(self, x: Node, factor: Operand) -> Node:
        diagonal = _constant(factor).expand(self.shape)
        return self.node(Scale(diagonal), self.broadcast(x))


def functions(names: str, homes: Sequence[object] = (torch, Tensor, F)) -> list[object]:
    """Return every spelling of the operations: function, method and in place."""
    spellings = [name + suffix for name in names.split() for suffix in ("", "_")]
    found = [getattr(home, name, None) for home in homes for name in spellings]
    # A tensor's attribute is intercepted as the `__get__` of its descriptor.
    getters = [getattr(each, "__get__", None) for each in found if not callable(each)]
    return [each for each in found + getters if callable(each)]


def _rule(names: str, *homes: object) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        targets = functions(names, homes) if homes else functions(names)
        RULES.update(dict.fromkeys(targets, rule))
        return rule

    return register


def _constant(value: object) -> Tensor:
    if isinstance(value, Node):
        raise NoBound("it multiplies or divides by a value that depends on the input")
    return exact(torch.as_tensor(value, dtype=torch.float64))


def _only_first(x: object, *others: object) -> Node:
    """Return `x`, provided that it is the one argument that depends on the input."""
    flat = [each for other in others for each in _as_list(other)]
    if not isinstance(x, Node) or any(isinstance(each, Node) for each in flat):
        raise NoBound("an argument other than its first depends on the input")
    return x


def _as_list(value: object) -> list[object]:
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in _as_list(item)]
    return [value]


def _unary(names: str, *homes: object) -> Callable[[Callable[..., Step]], Rule]:
    """Register `step(call, x, ...)` for functions of one changing argument."""

    def register(step: Callable[..., Step]) -> Rule:
        def rule(call: Call, x: object, /, *args: object, **kwargs: object) -> Node:
            x = _only_first(x, args, list(kwargs.values()))
            result = step(call, x, *args, **kwargs)
            spreads = isinstance(result, Activation)
            return call.node(result, call.broadcast(x) if spreads else x)

        return _rule(names, *homes)(rule)

    return register


# ---- Shapes, and fixed linear maps


@_rule(
    "view reshape flatten unflatten squeeze unsqueeze ravel view_as reshape_as clone "
    "contiguous detach data positive to type_as float double cpu cuda"
)
def _keep(call: Call, x: Node, *args: object, **kwargs: object) -> Node:
    if x.size != math.prod(call.shape):
        raise NoBound("it reinterprets memory")
    return call.node(Identity(), x)


@_unary(
    "permute transpose swapaxes movedim t T mT __getitem__ narrow select index_select "
    "gather chunk split unbind expand broadcast_to repeat tile repeat_interleave flip "
    "roll sum mean cumsum pad unfold fold pixel_shuffle pixel_unshuffle "
    "channel_shuffle avg_pool1d avg_pool2d avg_pool3d adaptive_avg_pool1d "
    "adaptive_avg_pool2d adaptive_avg_pool3d"
)
def _nonnegative_map(call: Call, x: Node, *args: object, **kwargs: object) -> Step:
    return Known(functools.partial(_resampling.nonnegative_norm, call.replay, x.shape))


@_rule("expand_as")
def _expand_as(call: Call, x: Node, other: Operand) -> Node:
    return call.node(Identity(), call.broadcast(x))


@_unary("interpolate", F)
def _interpolate(call: Call, x: Node, *args: object, **kwargs: object) -> Step:
    bound = _resampling.interpolation_norm
    return Known(functools.partial(bound, call.replay, x.shape[2:], call.dtype))


# ---- Arithmetic


@_rule("add __add__ __radd__ __iadd__")
def _add(call: Call, x: Operand, other: Operand, *, alpha: float = 1) -> Node:
    if not isinstance(other, Node):
        return call.node(Identity(), call.broadcast(_only_first(x, alpha)))
    if not isinstance(x, Node):
        return call.scaled(other, alpha)
    second = call.broadcast(other) if alpha == 1 else call.scaled(other, alpha)
    return call.node(Sum(), call.broadcast(x), second)


@_rule("sub subtract __sub__ __isub__")
def _subtract(call: Call, x: Operand, other: Operand, *, alpha: float = 1) -> Node:
    return _add(call, x, other, alpha=-float(_constant(alpha)))


@_rule("rsub __rsub__")
def _subtract_from(call: Call, x: Operand, other: Operand) -> Node:
    return _subtract(call, other, x)


@_rule("neg negative __neg__")
def _negate(call: Call, x: Node) -> Node:
    return call.scaled(x, -1)


@_rule("mul multiply __mul__ __rmul__ __imul__")
def _multiply(call: Call, x: Any, other: Any) -> Node:
    return call.scaled(x, other) if isinstance(x, Node) else call.scaled(other, x)


@_rule("div divide true_divide __truediv__ __itruediv__")
def _divide(call: Call, x: Node, other: Operand) -> Node:
    return call.scaled(x, 1 / _constant(other))


@_rule("cat concat concatenate stack hstack vstack")
def _concatenate(
    call: Call, tensors: Sequence[Operand], dim: int = 0, axis: int = 0
) -> Node:
    return call.node(Join(), *(x for x in tensors if isinstance(x, Node)))


@_rule("maximum minimum")
def _larger(call: Call, x: Operand, other: Operand) -> Node:
    nodes = [call.broadcast(each) for each in (x, other) if isinstance(each, Node)]
    return call.node(Join() if len(nodes) == 2 else Activation(0, 1), *nodes)


@_rule("max min amax amin logsumexp")
def _largest(call: Call, x: Node, dim: Any = None, keepdim: bool = False) -> Node:
    if isinstance(dim, Node | Tensor):  # max(x, other) is maximum(x, other)
        return _larger(call, x, dim)
    return call.node(Step(), x)


# ---- Layers with weights


def _each_vector(matrix: Tensor, x: Node) -> Step:
    if x.size == matrix.shape[1]:
        return Dense(matrix)
    return Known(lambda norm: float(dense_norm(matrix, norm)))


@_unary("linear", F)
def _linear(call: Call, x: Node, weight: Tensor, bias: Tensor | None = None) -> Step:
    matrix = exact(weight).reshape(-1, x.shape[-1])
    if math.prod(call.shape) * x.shape[-1] != x.size * len(matrix):
        raise NoBound("its bias is larger than its output")
    return _each_vector(matrix, x)


@_rule("matmul mm __matmul__")
def _matmul(call: Call, x: Any, other: Any) -> Node:
    node, constant = (x, other) if isinstance(x, Node) else (other, x)
    matrix = _constant(constant)
    if matrix.ndim > 2:
        raise NoBound("its constant factor has more than two axes")
    matrix = (
        matrix.reshape(len(matrix), -1).T if node is x else torch.atleast_2d(matrix)
    )
    return call.node(_each_vector(matrix, node), node)


def _conv_step(
    x: Node,
    weight: Tensor,
    stride: Ints,
    dilation: Ints,
    padding: Ints | str,
    groups: int,
    transposed: bool,
) -> Step:
    kernel = tuple(weight.shape[2:])
    stride, dilation = per_axis(stride, len(kernel)), per_axis(dilation, len(kernel))
    pairs = padding_pairs(padding, kernel, dilation)
    convolution = Convolution(kernel, stride, dilation, pairs, groups, transposed)
    return Conv(convolution, exact(weight), x.shape[-len(kernel) :])


@_unary("conv1d conv2d conv3d", F)
def _convolve(
    call: Call,
    x: Node,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Step:
    return _conv_step(x, weight, stride, dilation, padding, groups, False)


@_unary("conv_transpose1d conv_transpose2d conv_transpose3d", F)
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
) -> Step:
    return _conv_step(x, weight, stride, dilation, padding, groups, True)


@_unary("batch_norm", F)
def _batch_norm(
    call: Call,
    x: Node,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Step:
    if training:
        raise NoBound("it uses the statistics of the batch, even in evaluation mode")
    gamma = None if weight is None else exact(weight)
    scale = batch_norm_scale(gamma, exact(running_var), eps)
    return Scale(scale.view(-1, *[1] * (len(x.shape) - 2)).expand(x.shape))


def _standardise(width: int, weight: Tensor | None, eps: float) -> Step:
    if eps <= 0:
        raise NoBound("its eps is not positive")
    gamma = 1.0 if weight is None else float(weight.abs().max())
    bound = gamma / math.sqrt(eps) * ROUND_UP
    return Known(lambda norm: bound if norm == 2 else bound * math.sqrt(width))


@_unary("layer_norm", F)
def _layer_norm(
    call: Call,
    x: Node,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Step:
    return _standardise(math.prod(normalized_shape), weight, eps)


@_unary("group_norm", F)
def _group_norm(
    call: Call,
    x: Node,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Step:
    return _standardise(math.prod(x.shape[1:]) // num_groups, weight, eps)


# ---- Activations


def _fixed_slopes(names: str, low: float, high: float) -> None:
    _unary(names)(lambda call, x, *args, **kwargs: Activation(low, high))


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


def _slopes_with_one(slopes: Operand) -> Step:
    values = torch.cat([_constant(slopes).flatten(), _constant([0, 1])])
    return Activation(float(values.min()), float(values.max()))


@_unary("leaky_relu", F)
def _leaky_relu(
    call: Call, x: Node, negative_slope: float = 0.01, inplace: bool = False
) -> Step:
    return _slopes_with_one(negative_slope)


@_unary("prelu")
def _prelu(call: Call, x: Node, weight: Tensor) -> Step:
    return _slopes_with_one(weight)


@_unary("elu", F)
def _elu(call: Call, x: Node, alpha: float = 1.0, *, inplace: bool = False) -> Step:
    return _slopes_with_one(alpha)


@_unary("celu", F)
def _celu(call: Call, x: Node, alpha: float = 1.0, inplace: bool = False) -> Step:
    if alpha < 0:
        raise NoBound("its slope is unbounded when alpha is negative")
    return Activation(0, 1)


@_unary("softplus", F)
def _softplus(call: Call, x: Node, beta: float = 1.0, threshold: float = 20.0) -> Step:
    # The switch to a straight line jumps by exp(-threshold): below rounding from 20.
    if threshold < 20:
        raise NoBound("it jumps at a threshold below 20")
    return Activation(0, 1)


@_unary("softmax softmin")
def _softmax(call: Call, x: Node, *args: object, **kwargs: object) -> Step:
    return Known(lambda norm: 0.5)


@_unary("log_softmax")
def _log_softmax(
    call: Call, x: Node, dim: int | None = None, *args: object, **kwargs: object
) -> Step:
    n_classes = max(x.shape) if dim is None else x.shape[dim]
    return Known(
        {1: n_classes - 1.0, 2: math.sqrt(n_classes), math.inf: 2.0}.__getitem__
    )


@_unary("dropout dropout1d dropout2d dropout3d alpha_dropout feature_alpha_dropout", F)
def _dropout(
    call: Call, x: Node, p: float, training: bool, inplace: bool = False
) -> Step:
    if training and p > 0:
        raise NoBound("it stays random in evaluation mode; pass training=self.training")
    return Identity()


# ---- Max pooling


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
) -> Step:
    options = (kernel_size, stride or kernel_size, padding, dilation)
    per_axis_options = [per_axis(option, n_axes) for option in options]
    axes = zip(x.shape[-n_axes:], call.shape[-n_axes:], *per_axis_options, strict=True)
    shared = math.prod(_resampling.sliding_overlap(*axis) for axis in axes)
    return Known(lambda norm: shared ** (1 / norm))


def _adaptive_max_pool(
    n_axes: int, call: Call, x: Node, output_size: object, return_indices: bool = False
) -> Step:
    overlaps = map(
        _resampling.adaptive_overlap, x.shape[-n_axes:], call.shape[-n_axes:]
    )
    shared = math.prod(overlaps)
    return Known(lambda norm: shared ** (1 / norm))


for _n in (1, 2, 3):
    _unary(f"max_pool{_n}d max_pool{_n}d_with_indices")(
        functools.partial(_max_pool, _n)
    )
    _unary(f"adaptive_max_pool{_n}d adaptive_max_pool{_n}d_with_indices")(
        functools.partial(_adaptive_max_pool, _n)
    )
