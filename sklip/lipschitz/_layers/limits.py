"""The limits on layers' norms: a quick estimate for each step, and a true bound.

On a GPU a small operation takes longer to start than to run. So each kind of limit
estimates a list of layers, in operations that they share wherever their shapes allow.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from sklip.lipschitz._layers import kernels
from sklip.lipschitz._layers.convolution import (
    Convolution,
    FrequencyIteration,
    SharedIteration,
    Size,
)
from sklip.lipschitz._layers.devices import constant, upload
from sklip.lipschitz._layers.norms import (
    ROUND_UP,
    VECTOR_MEMORY,
    WARM_UP_ITERATIONS,
    as_double,
    batch_norm_scale,
    batch_norm_scales,
    dense_norm,
    largest_sum,
    lengths,
    power_iterations,
    start_vector,
    working_precision,
)

#: From the weights of some layers to their norms, in pieces of (n_layers, ...).
Estimate = Callable[[list[Tensor]], list[Tensor]]


class LayerLimit:
    """The limit on one layer, and what its projection remembers between steps.

    A subclass has `bound`, an upper bound on the norm from the layer's `tensors`, and
    `estimator`, which returns the `Estimate` for a list of its instances.
    """

    #: The vector of the power iteration, in norm 2.
    vector: Any = None
    estimator: Callable[[list[Any]], Estimate]
    bound: Callable[..., Tensor]

    def __init__(self, layer: Any, limit: Any, norm: float) -> None:
        self.layer, self.limit, self.norm = layer, limit, norm
        self.sizes: set[Size] = set()

    def tensors(self) -> list[Tensor]:
        return [self.layer.weight]

    def padding_norm(self) -> float:
        """Return the factor on the norm that the estimate leaves out."""
        return 1.0

    def kernel(self) -> Callable[[Any], float] | None:
        """Return a compiled estimate from the weight's array, if one applies."""
        return None


class DenseLimit(LayerLimit):
    @staticmethod
    def estimator(limits: list[Any]) -> Estimate:
        if (norm := limits[0].norm) != 2:
            return lambda weights: [largest_sum(w, norm)[None] for w in weights]
        starts = [each._start() for each in limits]
        widest = max(start.shape[-1] for start in starts)
        vectors = starts[0].new_zeros(len(limits), *starts[0].shape[:-1], widest)
        for each, start, padded in zip(limits, starts, vectors, strict=True):
            each.vector = padded[..., : start.shape[-1]].copy_(start)
        return lambda weights: [power_iterations(weights, vectors)]

    def _start(self) -> Tensor:
        weight = self.layer.weight
        shape = (*weight.shape[:-2], 1, weight.shape[-1])
        if self.vector is None or self.vector.shape != shape:
            return start_vector(weight)
        return upload(self.vector, working_precision(weight))

    def kernel(self) -> Callable[[Any], float] | None:
        if not kernels.supports(self.layer.weight, 2):
            return None
        if self.norm != 2:
            return lambda weight: kernels.largest_sum(weight, self.norm == 1)
        self.vector = self._start()
        vector = kernels.view(self.vector)
        return lambda weight: kernels.power_iteration(weight, vector, VECTOR_MEMORY)

    def bound(self, weight: Tensor) -> Tensor:
        return dense_norm(weight, self.norm)


class BatchNormLimit(LayerLimit):
    """The map is diagonal, so its norm is the same in every vector norm."""

    @staticmethod
    def estimator(limits: list[Any]) -> Estimate:
        layers = [each.layer for each in limits]
        return lambda gammas: [lengths(batch_norm_scales(layers, gammas), math.inf)]

    def kernel(self) -> Callable[[Any], float] | None:
        if not all(kernels.supports(tensor, 1) for tensor in self.tensors()):
            return None
        return lambda gamma: kernels.largest_scale(
            gamma, kernels.view(self.layer.running_var), float(self.layer.eps)
        )

    def tensors(self) -> list[Tensor]:
        return [self.layer.weight, self.layer.running_var]

    def bound(self, gamma: Tensor, variance: Tensor) -> Tensor:
        scale = batch_norm_scale(as_double(gamma), as_double(variance), self.layer.eps)
        return scale.abs_().amax(-1) * ROUND_UP


class ConvLimit(LayerLimit):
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

    @staticmethod
    def estimator(limits: list[Any]) -> Estimate:
        if (norm := limits[0].norm) != 2:
            return lambda weights: [
                each.convolution.largest_sum(weight, norm)[None]
                for each, weight in zip(limits, weights, strict=True)
            ]
        iterations = [each._iteration() for each in limits]
        shared = SharedIteration(iterations) if len(limits) > 1 else None
        for each, iteration in zip(limits, iterations, strict=True):
            each.vector = iteration.vector
        return lambda ws: [shared(ws) if shared else iterations[0](*ws)[None]]

    def _iteration(self) -> FrequencyIteration:
        """Return an iteration that goes on from `vector`, or else is warmed up."""
        weight = self.layer.weight
        iteration = FrequencyIteration(self.convolution, weight, self.largest_size())
        if self.vector is not None and self.vector.shape == iteration.vector.shape:
            iteration.vector.copy_(upload(self.vector, iteration.vector))
        else:
            for _ in range(WARM_UP_ITERATIONS - 1):
                iteration(weight)
        return iteration

    def largest_size(self) -> Size:
        return self._padded(tuple(map(max, zip(*self.sizes, strict=True))))

    def padding_norm(self) -> float:
        return max(map(self._padding_norm_at, self.sizes or [None]))

    def bound(self, weight: Tensor) -> Tensor:
        """Return the bound at every size seen, or at any size if none was."""
        bounds = [
            self.convolution.norm(weight, size and self._padded(size), self.norm)
            * self._padding_norm_at(size)
            for size in self.sizes or [None]
        ]
        return torch.tensor(bounds, dtype=torch.float64, device="cpu").amax()

    def _padded(self, size: Size) -> Size:
        return tuple(n + sum(pair) for n, pair in zip(size, self.copying, strict=True))

    def _padding_norm_at(self, size: Size | None) -> float:
        if self.layer.padding_mode == "zeros":
            return 1.0
        if size is None:
            copies = [1 + sum(pair) for pair in self.copying]
        else:
            axes = zip(size, self.copying, strict=True)
            copies = [_copies(n, pair, self.layer.padding_mode) for n, pair in axes]
        return math.prod(copies) ** (1 / self.norm) * ROUND_UP**2


def _copies(length: int, padding: tuple[int, int], mode: str) -> int:
    """Return the most copies that padding one axis makes of one pixel."""
    pixels = torch.arange(length, dtype=torch.float64, device="cpu").view(1, 1, -1)
    return int(F.pad(pixels, padding, mode).flatten().long().bincount().max())


LIMITS = {"linear": DenseLimit, "conv": ConvLimit, "batch_norm": BatchNormLimit}


def shrink(weights: list[Tensor], excess: Tensor) -> None:
    """Divide each weight, or each bag in it, by its entry of `excess` if over 1."""
    divisors = list(excess.clamp_min_(1))
    if excess.ndim > 1:
        pairs = zip(divisors, weights, strict=True)
        divisors = [each.view(-1, *[1] * (w.ndim - 1)) for each, w in pairs]
    # torch's optimisers use this too. A call for each layer is slower on a GPU.
    torch._foreach_div_(weights, divisors)


def plan_steps(limits: list[LayerLimit]) -> list[Callable[[], None]]:
    """Return the calls that together rescale the layers which exceed their limits."""
    steps: list[Callable[[], None]] = []
    groups: dict[Any, dict[Any, list[LayerLimit]]] = {}
    uses: dict[Tensor, int] = {}
    for each in limits:
        weight, alone = each.layer.weight, None
        if kernel := each.kernel():
            steps.append(functools.partial(_compiled_step, kernel, weight, each.limit))
            continue
        if isinstance(each, ConvLimit) and each.norm == 2:
            if not each.sizes:
                continue  # It has not run yet, and is left to the exact projection.
            n_groups, size = each.convolution.groups, each.largest_size()
            if not SharedIteration.can_share(weight, n_groups, size):
                alone = each
        # A weight that two layers share is measured again after the first shrank it.
        uses[weight] = uses.get(weight, 0) + 1
        kinds = groups.setdefault((weight.device, weight.dtype, uses[weight]), {})
        kinds.setdefault((type(each), alone), []).append(each)
    return steps + [_group_step(list(kinds.values())) for kinds in groups.values()]


def _compiled_step(kernel: Callable[[Any], float], weight: Tensor, limit: Any) -> None:
    if (size := kernel(kernels.view(weight))) > limit:
        weight.mul_(limit / size)


def _group_step(kinds: list[list[LayerLimit]]) -> Callable[[], None]:
    """Return the step of lists of layers, of one kind each, on one device."""
    parts = [(k[0].estimator(k), [each.layer.weight for each in k]) for k in kinds]
    weights = [weight for _, some in parts for weight in some]
    values = tuple(each.limit / each.padding_norm() for k in kinds for each in k)
    limits = constant(values, working_precision(weights[0]))

    def step() -> None:
        sizes = [piece for estimate, some in parts for piece in estimate(some)]
        shrink(weights, (torch.cat(sizes).t() / limits).t())  # Bags come last.

    return step
