"""The graph of a forward pass: nodes, and the operations that lead to them."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from sklip.lipschitz._layers import ROUND_UP, Convolution, Size, dense_norm


class Op:
    """An operation, reduced to what a bound needs. Its tensors are float64.

    Used as it is, it moves no further than its inputs together, as a sum does.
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
    """Moves no further than its inputs laid end to end, as a concatenation does."""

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
