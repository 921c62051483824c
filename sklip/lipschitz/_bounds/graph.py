"""The graph of a forward pass: nodes, and the steps that lead to them."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from sklip.lipschitz._layers import ROUND_UP, Convolution, Size, dense_norm


class Step:
    """An operation, reduced to what a bound needs. Its tensors are float64."""

    def factor(self, norm: float) -> float:
        """Return the Lipschitz bound of this step alone."""
        return 1.0

    def combine(self, bounds: list[float], norm: float) -> float:
        """Return the bound of the output, given those of the inputs."""
        return sum(bounds) * self.factor(norm)


class Identity(Step):
    """Keeps the entries and their order, up to an added constant."""


class Sum(Step):
    """Adds inputs of one shape."""


class Join(Step):
    """Moves no further than its inputs laid end to end, as a concatenation does."""

    def combine(self, bounds: list[float], norm: float) -> float:
        return math.hypot(*bounds) if norm == 2 else (sum if norm == 1 else max)(bounds)


@dataclass(eq=False)
class Known(Step):
    """Has a bound, as a function of the norm, but no structure to exploit."""

    bound: Callable[[float], float]

    def factor(self, norm: float) -> float:
        return self.bound(norm)


@dataclass(eq=False)
class Activation(Step):
    """Acts on each entry alone, with slopes between `low` and `high`."""

    low: float
    high: float

    def factor(self, norm: float) -> float:
        return max(-self.low, self.high)


@dataclass(eq=False)
class Scale(Step):
    """Multiplies by `diagonal`, which has the shape of the output."""

    diagonal: Tensor

    def factor(self, norm: float) -> float:
        return float(self.diagonal.abs().max()) * ROUND_UP


@dataclass(eq=False)
class Dense(Step):
    """Multiplies all the entries, as one vector, by `matrix`."""

    matrix: Tensor

    def factor(self, norm: float) -> float:
        return float(dense_norm(self.matrix, norm))


@dataclass(eq=False)
class Conv(Step):
    """Convolves an input of `size` with `weight`."""

    convolution: Convolution
    weight: Tensor
    size: Size

    def factor(self, norm: float) -> float:
        return self.convolution.norm(self.weight, self.size, norm)


@dataclass(eq=False, repr=False)
class Node:
    """A tensor that depends on the input, and the layer or call that made it."""

    step: Step
    inputs: tuple["Node", ...]
    shape: Size
    name: str = ""

    @property
    def size(self) -> int:
        return math.prod(self.shape)
