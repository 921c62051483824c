"""The limit on one layer's norm: a quick estimate for each step, and a true bound."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from sklip.lipschitz._layers import kernels
from sklip.lipschitz._layers.convolution import Convolution, FrequencyIteration, Size
from sklip.lipschitz._layers.devices import upload
from sklip.lipschitz._layers.joint import (
    FrequencyIterations,
    batch_norm_norms,
    power_iterations,
    shrink_all,
)
from sklip.lipschitz._layers.kernels import view
from sklip.lipschitz._layers.norms import (
    ROUND_UP,
    VECTOR_MEMORY,
    as_double,
    batch_norm_scale,
    dense_norm,
    largest_sum,
    power_iteration,
    random_directions,
    working_precision,
)

_WARM_UP_ITERATIONS = 20


def start_vector(weight: Tensor) -> Tensor:
    """Return a warmed-up vector for power iteration on a (..., out, in) weight."""
    weight = working_precision(weight.detach())
    direction = upload(random_directions(1, weight.shape[-1]), weight)
    vector = direction.repeat(*weight.shape[:-2], 1, 1)
    power_iteration(weight, vector, _WARM_UP_ITERATIONS)
    return vector


class _LayerLimit:
    """The limit on one layer, and what its projection remembers between steps.

    A subclass has a quick `estimate` of the weight's norm, and a true `bound` on it.
    """

    vector: Tensor | None = None
    iteration: FrequencyIteration | None = None

    def __init__(self, layer: Any, limit: float | Tensor, norm: float) -> None:
        self.layer, self.limit, self.norm = layer, limit, norm
        self.sizes: set[Size] = set()

    def tensors(self) -> list[Tensor]:
        """Return the arguments of `bound`."""
        return [self.layer.weight]


class DenseLimit(_LayerLimit):
    def estimate(self, weight: Tensor) -> Tensor | float:
        small = kernels.suit(weight, 2)
        if self.norm != 2 and small:
            return kernels.largest_sum(view(weight), self.norm == 1)
        if self.norm != 2:
            return largest_sum(weight, self.norm)
        kept = start_vector(weight) if self.vector is None else self.vector
        vector = self.vector = upload(kept, working_precision(weight))
        if small and vector.shape == (1, weight.shape[1]):
            return kernels.power_iteration(view(weight), view(vector), VECTOR_MEMORY)
        return power_iteration(weight, vector)

    def bound(self, weight: Tensor) -> Tensor:
        return dense_norm(weight, self.norm)


class BatchNormLimit(_LayerLimit):
    """The map is diagonal, so its norm is the same in every vector norm."""

    def estimate(self, gamma: Tensor) -> Tensor | float:
        variance, eps = self.layer.running_var, float(self.layer.eps)
        if kernels.suit(gamma, 1) and kernels.suit(variance, 1):
            return kernels.largest_scale(view(gamma), view(variance), eps)
        return batch_norm_scale(gamma, variance, eps).abs_().amax(-1)

    def tensors(self) -> list[Tensor]:
        return [self.layer.weight, self.layer.running_var]

    def bound(self, gamma: Tensor, variance: Tensor) -> Tensor:
        scale = batch_norm_scale(as_double(gamma), as_double(variance), self.layer.eps)
        return scale.abs_().amax(-1) * ROUND_UP


class ConvLimit(_LayerLimit):
    """A convolution's norm depends on the input sizes, which a hook collects."""

    def __init__(self, layer: Any, limit: float, norm: float) -> None:
        super().__init__(layer, limit, norm)
        options = (layer.stride, layer.padding, layer.dilation, layer.groups)
        padded = Convolution.from_options(layer.kernel_size, *options, layer.transposed)
        none = ((0, 0),) * len(padded.kernel)
        # Padding that copies pixels is a step of its own, ahead of the convolution.
        zeros = layer.padding_mode == "zeros"
        self.copying = none if zeros else padded.padding
        self.convolution = padded if zeros else replace(padded, padding=none)

    def observe(self, x: Tensor, output: Tensor) -> None:
        self.sizes.add(tuple(x.shape[-len(self.copying) :]))

    def estimate(self, weight: Tensor) -> Tensor | float:
        if self.norm == 2 and not self.sizes:
            return 0.0  # It has not run yet, and is left to the exact projection.
        estimate, padding = self._unpadded_estimate(weight), self.largest_padding_norm()
        return estimate if padding == 1 else estimate * padding

    def largest_padding_norm(self) -> float:
        return max(map(self._padding_norm, self.sizes or [None]))

    def _unpadded_estimate(self, weight: Tensor) -> Tensor:
        if self.norm != 2:
            return self.convolution.largest_sum(weight, self.norm)
        size = self._padded(tuple(map(max, zip(*self.sizes, strict=True))))
        kept = self.iteration
        if kept and kept.size == size and kept.vector.device == weight.device:
            return kept(weight)
        self.iteration = FrequencyIteration(self.convolution, weight, size)
        saved, self.vector = self.vector, self.iteration.vector
        if saved is None or saved.shape != self.vector.shape:
            return self.iteration(weight, _WARM_UP_ITERATIONS)
        self.vector.copy_(upload(saved, self.vector))
        return self.iteration(weight)

    def bound(self, weight: Tensor) -> Tensor:
        """Return the bound at every size seen, or at any size if none was."""
        bounds = [
            self.convolution.norm(weight, size and self._padded(size), self.norm)
            * self._padding_norm(size)
            for size in self.sizes or [None]
        ]
        return torch.tensor(bounds, dtype=torch.float64, device="cpu").amax()

    def _padded(self, size: Size) -> Size:
        return tuple(n + sum(pair) for n, pair in zip(size, self.copying, strict=True))

    def _padding_norm(self, size: Size | None) -> float:
        if self.layer.padding_mode == "zeros":
            return 1.0
        if size is None:
            copies = [1 + sum(pair) for pair in self.copying]
        else:
            axes = zip(size, self.copying, strict=True)
            copies = [_copies(n, pair, self.layer.padding_mode) for n, pair in axes]
        return math.prod(copies) ** (1 / self.norm) * ROUND_UP**2


@functools.lru_cache(maxsize=256)
def _copies(length: int, padding: tuple[int, int], mode: str) -> int:
    """Return the most copies that padding one axis makes of one pixel."""
    pixels = torch.arange(length, dtype=torch.float64, device="cpu").view(1, 1, -1)
    return int(F.pad(pixels, padding, mode).flatten().long().bincount().max())


LIMITS = {"linear": DenseLimit, "conv": ConvLimit, "batch_norm": BatchNormLimit}


class JointLimits:
    """The steps of several layers' limits at once. Each has made one step alone."""

    def __init__(self, limits: list[Any]) -> None:
        def of_kind(kind: type, is_ready: Callable[[Any], Any]) -> list[Any]:
            return [one for one in limits if isinstance(one, kind) and is_ready(one)]

        self.norms = of_kind(BatchNormLimit, lambda one: True)
        self.dense = of_kind(DenseLimit, lambda one: one.norm == 2)
        self.convs = of_kind(
            ConvLimit,
            lambda one: one.iteration and FrequencyIterations.suit(one.iteration),
        )
        joint = [*self.norms, *self.dense, *self.convs]
        # A convolution that has not run has no estimate in norm 2.
        self.others = [
            one for one in limits if one not in joint and (one.norm != 2 or one.sizes)
        ]
        self.weights = [one.layer.weight for one in (*joint, *self.others)]
        self.limits = [one.limit for one in (*self.norms, *self.dense)]
        self.limits += [one.limit / one.largest_padding_norm() for one in self.convs]
        self.limits += [one.limit for one in self.others]
        if self.convs:
            self.iterations = FrequencyIterations([one.iteration for one in self.convs])
            for one in self.convs:
                one.vector = one.iteration.vector

    @staticmethod
    def suit(limits: list[Any]) -> bool:
        """Tell whether these are distinct float32 weights on one accelerator."""
        weights = [one.layer.weight for one in limits]
        kinds = {(weight.device, weight.dtype) for weight in weights}
        return (
            kinds == {(weights[0].device, torch.float32)}
            and len(set(weights)) == len(weights)
            and not any(isinstance(one.limit, Tensor) for one in limits)
        )

    def step(self) -> None:
        sizes = []
        if self.norms:
            sizes.append(batch_norm_norms([one.layer for one in self.norms]))
        if self.dense:
            vectors = [one.vector for one in self.dense]
            sizes.append(
                power_iterations([m.layer.weight for m in self.dense], vectors)
            )
            for one, vector in zip(self.dense, vectors, strict=True):
                one.vector = vector
        if self.convs:
            sizes.append(self.iterations([one.layer.weight for one in self.convs]))
        sizes += [one.estimate(one.layer.weight).view(1) for one in self.others]
        if sizes:
            shrink_all(self.weights, torch.cat(sizes), self.limits)
