"""Rules for reshaping, indexing, resampling and arithmetic."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.nn import functional as F

from sklip.lipschitz._bounds import resampling
from sklip.lipschitz._bounds.graph import (
    Activation,
    Identity,
    Join,
    Known,
    Node,
    Step,
    Sum,
)
from sklip.lipschitz._bounds.rules import (
    Call,
    NoBound,
    Operand,
    as_constant,
    only_first,
    rule_for,
    unary,
)

# ---- Shapes, and fixed linear maps


@rule_for(
    "view reshape flatten unflatten squeeze unsqueeze ravel view_as reshape_as clone "
    "contiguous detach data positive to type type_as float double cpu cuda"
)
def _keep(call: Call, x: Node, *args: object, **kwargs: object) -> Node:
    if x.size != math.prod(call.shape):
        raise NoBound("it reinterprets memory")
    return call.node(Identity(), x)


@unary(
    "permute transpose swapaxes movedim t T mT __getitem__ narrow select index_select "
    "gather chunk split unbind expand broadcast_to repeat tile repeat_interleave flip "
    "roll sum mean cumsum pad unfold fold pixel_shuffle pixel_unshuffle "
    "channel_shuffle avg_pool1d avg_pool2d avg_pool3d adaptive_avg_pool1d "
    "adaptive_avg_pool2d adaptive_avg_pool3d tensor_split masked_fill"
)
def _nonnegative_map(call: Call, x: Node, *args: object, **kwargs: object) -> Step:
    return Known(functools.partial(resampling.nonnegative_norm, call.replay, x.shape))


@rule_for("expand_as")
def _expand_as(call: Call, x: Node, other: Operand) -> Node:
    return call.node(Identity(), call.broadcast(x))


@unary("interpolate", F)
def _interpolate(call: Call, x: Node, *args: object, **kwargs: object) -> Step:
    bound = resampling.interpolation_norm
    return Known(functools.partial(bound, call.replay, x.shape[2:], call.dtype))


# ---- Arithmetic


@rule_for("add __add__ __radd__ __iadd__")
def _add(call: Call, x: Operand, other: Operand, *, alpha: float = 1) -> Node:
    if not isinstance(other, Node):
        return call.node(Identity(), call.broadcast(only_first(x, alpha)))
    if not isinstance(x, Node):
        return call.scaled(other, alpha)
    second = call.broadcast(other) if alpha == 1 else call.scaled(other, alpha)
    return call.node(Sum(), call.broadcast(x), second)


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
    return call.node(Join(), *(x for x in tensors if isinstance(x, Node)))


@rule_for("maximum minimum")
def _larger(call: Call, x: Operand, other: Operand) -> Node:
    nodes = [call.broadcast(each) for each in (x, other) if isinstance(each, Node)]
    return call.node(Join() if len(nodes) == 2 else Activation(0, 1), *nodes)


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
    return call.node(Step(), x)
