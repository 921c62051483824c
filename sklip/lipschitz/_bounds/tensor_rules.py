"""Rules for reshaping, indexing, resampling and arithmetic."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from sklip.lipschitz._bounds.graph import (
    Activation,
    Call,
    Concatenation,
    Identity,
    NoBound,
    Node,
    Op,
    Opaque,
    Operand,
    as_constant,
    only_first,
    rule_for,
    unary,
)
from sklip.lipschitz._layers import ROUND_UP, Size, dense_norm

Map = Callable[[Tensor], Tensor]

# ---- Shapes, and fixed linear maps


@rule_for(
    "view reshape flatten unflatten squeeze unsqueeze ravel view_as reshape_as clone "
    "contiguous detach data positive to type type_as float double cpu cuda"
)
def _keep(call: Call, x: Node, *args: object, **kwargs: object) -> Node:
    if x.size != math.prod(call.shape):
        raise NoBound("it reinterprets memory")
    return call.node(Identity(), x)


def _nonnegative_norm(apply: Map, shape: Size, norm: float) -> float:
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


def _interpolation_norm(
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
        lines = images[:, 0].movedim(axis + 1, 1)
        matrix = lines.reshape(length, lines.shape[1], -1)
        return float(dense_norm(matrix[..., 0].T, norm))

    # The source pixels are found in the input's precision, and can differ with it.
    return max(
        math.prod(along(axis, precision) for axis in range(len(size)))
        for precision in {dtype, torch.float64}
    )


@unary(
    "permute transpose swapaxes movedim t T mT __getitem__ narrow select index_select "
    "gather chunk split unbind expand broadcast_to repeat tile repeat_interleave flip "
    "roll sum mean cumsum pad unfold fold pixel_shuffle pixel_unshuffle "
    "channel_shuffle avg_pool1d avg_pool2d avg_pool3d adaptive_avg_pool1d "
    "adaptive_avg_pool2d adaptive_avg_pool3d tensor_split masked_fill"
)
def _nonnegative_map(call: Call, x: Node, *args: object, **kwargs: object) -> Op:
    return Opaque(functools.partial(_nonnegative_norm, call.replay, x.shape))


@rule_for("expand_as")
def _expand_as(call: Call, x: Node, other: Operand) -> Node:
    return call.node(Identity(), call.broadcast(x))


@unary("interpolate", F)
def _interpolate(call: Call, x: Node, *args: object, **kwargs: object) -> Op:
    size = x.shape[2:]
    return Opaque(functools.partial(_interpolation_norm, call.replay, size, call.dtype))


# ---- Arithmetic


@rule_for("add __add__ __radd__ __iadd__")
def _add(call: Call, x: Operand, other: Operand, *, alpha: float = 1) -> Node:
    if not isinstance(other, Node):
        return call.node(Identity(), call.broadcast(only_first(x, alpha)))
    if not isinstance(x, Node):
        return call.scaled(other, alpha)
    second = call.broadcast(other) if alpha == 1 else call.scaled(other, alpha)
    return call.node(Op(), call.broadcast(x), second)


@rule_for("sub subtract __sub__ __isub__")
def _subtract(call: Call, x: Operand, other: Operand, *, alpha: float = 1) -> Node:
    return _add(call, x, other, alpha=-float(as_constant(alpha)))


@rule_for("rsub __rsub__")
def _subtract_from(call: Call, x: Operand, other: Operand) -> Node:
    return _subtract(call, other, x)


@rule_for("neg negative __neg__")
def _negate(call: Call, x: Node) -> Node:
    return call.scaled(x, -1)


@rule_for("mul multiply __mul__ __rmul__ __imul__")
def _multiply(call: Call, x: Any, other: Any) -> Node:
    return call.scaled(x, other) if isinstance(x, Node) else call.scaled(other, x)


@rule_for("div divide true_divide __truediv__ __itruediv__")
def _divide(call: Call, x: Node, other: Operand) -> Node:
    return call.scaled(x, 1 / as_constant(other))


@rule_for("cat concat concatenate stack hstack vstack")
def _concatenate(
    call: Call, tensors: Sequence[Operand], dim: int = 0, axis: int = 0
) -> Node:
    return call.node(Concatenation(), *(x for x in tensors if isinstance(x, Node)))


@rule_for("maximum minimum")
def _larger(call: Call, x: Operand, other: Operand) -> Node:
    nodes = [call.broadcast(each) for each in (x, other) if isinstance(each, Node)]
    return call.node(Concatenation() if len(nodes) == 2 else Activation(0, 1), *nodes)


@rule_for("max min amax amin logsumexp")
def _largest(
    call: Call,
    x: Node,
    dim: Any = None,
    keepdim: bool = False,
    *,
    axis: object = None,
    keepdims: bool = False,
) -> Node:
    if isinstance(dim, Node | Tensor):  # max(x, other) is maximum(x, other)
        return _larger(call, x, dim)
    return call.node(Op(), x)
