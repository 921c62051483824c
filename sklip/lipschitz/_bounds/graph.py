"""The graph of a forward pass, and the table of what each torch function adds to it.

A rule has its function's signature after a leading `call`, and is given a `Node` for
each argument that depends on the input. It returns the node of the result. A call that
does not fit the signature is refused, so an option that a rule has not considered is
never ignored.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from sklip.lipschitz._layers import ROUND_UP, Convolution, Size, dense_norm


class Op:
    """An operation, reduced to what a bound needs. Its tensors are float64.

    The base class has the bound of a sum: that of its inputs added up.
    """

    def factor(self, norm: float) -> float:
        """Return the Lipschitz bound of this operation alone."""
        return 1.0

    def combine(self, bounds: list[float], norm: float) -> float:
        """Return the bound of the output, given those of the inputs."""
        return sum(bounds) * self.factor(norm)


class Identity(Op):
    """Keeps the entries and their order, up to an added constant."""


class Concatenation(Op):
    """Has the bound of a concatenation: the norm of the bounds of its inputs."""

    def combine(self, bounds: list[float], norm: float) -> float:
        return math.hypot(*bounds) if norm == 2 else (sum if norm == 1 else max)(bounds)


@dataclass(eq=False)
class Opaque(Op):
    """Has a bound, as a function of the norm, but no structure to exploit."""

    bound: Callable[[float], float]

    def factor(self, norm: float) -> float:
        return self.bound(norm)


@dataclass(eq=False)
class Activation(Op):
    """Acts on each entry alone, with slopes between `low` and `high`."""

    low: float
    high: float

    def factor(self, norm: float) -> float:
        return max(-self.low, self.high)


@dataclass(eq=False)
class Scale(Op):
    """Multiplies by `diagonal`, which has the shape of the output."""

    diagonal: Tensor

    def factor(self, norm: float) -> float:
        return float(self.diagonal.abs().max()) * ROUND_UP


@dataclass(eq=False)
class Dense(Op):
    """Multiplies all the entries, as one vector, by `matrix`."""

    matrix: Tensor

    def factor(self, norm: float) -> float:
        return float(dense_norm(self.matrix, norm))


@dataclass(eq=False)
class Conv(Op):
    """Convolves an input of `size` with `weight`."""

    convolution: Convolution
    weight: Tensor
    size: Size

    def factor(self, norm: float) -> float:
        return self.convolution.norm(self.weight, self.size, norm)


@dataclass(eq=False, repr=False)
class Node:
    """A tensor that depends on the input, and the layer or call that made it."""

    op: Op
    inputs: tuple["Node", ...]
    shape: Size
    name: str = ""

    @property
    def size(self) -> int:
        return math.prod(self.shape)


Operand = Node | Tensor | float
Ints = int | Sequence[int]
BoundRule = Callable[..., Node]

RULES: dict[object, BoundRule] = {}


class NoBound(Exception):
    """A call has no Lipschitz bound. The message says why."""


@dataclass
class Call:
    """One result of a call, and `replay`, which repeats it on another first input."""

    shape: Size
    dtype: torch.dtype
    replay: Callable[[Tensor], Tensor]

    def node(self, op: Op, *inputs: Node) -> Node:
        return Node(op, inputs, self.shape)

    def broadcast(self, x: Node) -> Node:
        copies = math.prod(self.shape) // x.size
        if not copies:
            raise NoBound("sklip has no rule for these arguments")
        return x if copies == 1 else self.node(Opaque(lambda p: copies ** (1 / p)), x)

    def scaled(self, x: Node, factor: Operand) -> Node:
        diagonal = as_constant(factor).expand(self.shape)
        return self.node(Scale(diagonal), self.broadcast(x))


def functions(names: str, *homes: object) -> list[object]:
    """Return every spelling of the operations: function, method and in place."""
    homes = homes or (torch, Tensor, F)
    spellings = [name + suffix for name in names.split() for suffix in ("", "_")]
    found = [getattr(home, name, None) for home in homes for name in spellings]
    # A tensor's attribute is intercepted as the `__get__` of its descriptor.
    getters = [getattr(each, "__get__", None) for each in found if not callable(each)]
    return [each for each in found + getters if callable(each)]


def rule_for(names: str, *homes: object) -> Callable[[BoundRule], BoundRule]:
    def register(rule: BoundRule) -> BoundRule:
        RULES.update(dict.fromkeys(functions(names, *homes), rule))
        return rule

    return register


def as_constant(value: object) -> Tensor:
    if isinstance(value, Node):
        raise NoBound("it multiplies or divides by a value that depends on the input")
    return torch.as_tensor(value, dtype=torch.float64, device="cpu").detach()


def only_first(x: object, *others: object) -> Node:
    """Return `x`, provided that it is the one argument that depends on the input."""
    if not isinstance(x, Node) or any(isinstance(v, Node) for v in leaves(others)):
        raise NoBound("an argument other than its first depends on the input")
    return x


def map_leaves(change: Callable[[Any], Any], value: Any) -> Any:
    """Apply `change` to each leaf of nested arguments."""
    if isinstance(value, dict):
        return {key: map_leaves(change, item) for key, item in value.items()}
    if isinstance(value, slice):
        return slice(*map_leaves(change, (value.start, value.stop, value.step)))
    if isinstance(value, list | tuple):
        items = [map_leaves(change, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return change(value)


def leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, value)
    return found


def unary(names: str, *homes: object) -> Callable[[Callable[..., Op]], BoundRule]:
    """Register `op(call, x, ...)` for functions of one changing argument."""

    def register(op: Callable[..., Op]) -> BoundRule:
        def rule(call: Call, x: object, /, *args: object, **kwargs: object) -> Node:
            x = only_first(x, args, kwargs)
            result = op(call, x, *args, **kwargs)
            spreads = isinstance(result, Activation)
            return call.node(result, call.broadcast(x) if spreads else x)

        return rule_for(names, *homes)(rule)

    return register
