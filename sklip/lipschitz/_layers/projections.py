"""The LCC and MaxGain projections, which rescale weights after an optimiser step.

A step never makes the host wait for an accelerator.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.hooks import RemovableHandle

from sklip.lipschitz._layers import kernels
from sklip.lipschitz._layers.convolution import Convolution, FrequencyIteration, Size
from sklip.lipschitz._layers.gains import largest_gain
from sklip.lipschitz._layers.kernels import view
from sklip.lipschitz._layers.modules import Limit, limited_layers, watch
from sklip.lipschitz._layers.norms import (
    ROUND_UP,
    VECTOR_MEMORY,
    as_double,
    batch_norm_scale,
    check_gain_norm,
    check_norm,
    dense_norm,
    largest_sum,
    power_iteration,
    random_directions,
    working_precision,
)

_WARM_UP_ITERATIONS = 20


def _shrink(weight: Tensor, size: Tensor | float, limit: float | Tensor) -> None:
    """Divide `weight` by max(1, size / limit). `size` is overwritten."""
    if not isinstance(size, Tensor):
        if size > limit:
            weight.mul_(limit / size)
        return
    excess = size.div_(limit).clamp_min_(1)
    if excess.ndim:
        excess = excess.view(*excess.shape, *[1] * (weight.ndim - excess.ndim))
    weight.div_(excess)


def _shrink_exactly(
    weight: Tensor, bound: Callable[[Tensor], Tensor], limit: float | Tensor
) -> None:
    """Shrink `weight` until its `bound` is within `limit` even after rounding."""
    limit = as_double(torch.as_tensor(limit, dtype=torch.float64, device="cpu"))
    margin = torch.finfo(weight.dtype).eps
    while True:
        size = bound(weight)
        if not size.isfinite().all():
            raise ValueError(
                "A layer's weights are NaN or infinite, so its norm cannot be "
                "limited. Scale the data, or lower the learning rate."
            )
        over = size > limit
        if not over.any():
            return
        margin = max(2 * margin, ROUND_UP - 1)
        excess = torch.where(over, size / limit * (1 + margin), 1.0)
        _shrink(weight, excess.to(weight.device, working_precision(weight).dtype), 1.0)


def start_vector(weight: Tensor) -> Tensor:
    """Return a warmed-up vector for power iteration on a (..., out, in) weight."""
    weight = working_precision(weight.detach())
    direction = random_directions(1, weight.shape[-1]).to(weight)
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


class _DenseLimit(_LayerLimit):
    def estimate(self, weight: Tensor) -> Tensor | float:
        small = kernels.suit(weight, 2)
        if self.norm != 2 and small:
            return kernels.largest_sum(view(weight), self.norm == 1)
        if self.norm != 2:
            return largest_sum(weight, self.norm)
        kept = start_vector(weight) if self.vector is None else self.vector
        vector = self.vector = kept.to(working_precision(weight))
        if small and vector.shape == (1, weight.shape[1]):
            return kernels.power_iteration(view(weight), view(vector), VECTOR_MEMORY)
        return power_iteration(weight, vector)

    def bound(self, weight: Tensor) -> Tensor:
        return dense_norm(weight, self.norm)


class _BatchNormLimit(_LayerLimit):
    """The map is diagonal, so its norm is the same in every vector norm."""

    def estimate(self, gamma: Tensor) -> Tensor | float:
        variance, eps = self.layer.running_var, float(self.layer.eps)
        if kernels.suit(gamma, 1) and kernels.suit(variance, 1):
            return kernels.largest_scale(view(gamma), view(variance), eps)
        return batch_norm_scale(gamma, variance, eps).abs_().amax(-1)

    def bound(self, gamma: Tensor) -> Tensor:
        variance = as_double(self.layer.running_var)
        scale = batch_norm_scale(as_double(gamma), variance, self.layer.eps)
        return scale.abs_().amax(-1) * ROUND_UP


class _ConvLimit(_LayerLimit):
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
        padding = max(map(self._padding_norm, self.sizes or [None]))
        return self._unpadded_estimate(weight) * padding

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
        self.vector.copy_(saved)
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


_LIMITS = {"linear": _DenseLimit, "conv": _ConvLimit, "batch_norm": _BatchNormLimit}


class Projection:
    """Watches a module. Training calls `step` after each update, `finish`, `detach`."""

    _hooks: list[RemovableHandle]

    def detach(self) -> None:
        """Stop watching forward passes, and leave the module without our hooks."""
        while self._hooks:
            self._hooks.pop().remove()

    def step(self) -> None:
        """Rescale the layers that exceed their limits."""
        raise NotImplementedError

    def finish(self) -> None:
        """Make the constraint hold exactly, where it can."""

    def state_dict(self) -> dict[str, Any]:
        """Return, as plain data, what continuing the training needs."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from the result of `state_dict`."""


class NormProjection(Projection):
    """LCC: keeps each layer's operator norm within its limit."""

    def __init__(self, module: nn.Module, max_norm: Limit, norm: float) -> None:
        norm = check_norm(norm)
        self._limits: dict[str, Any] = {
            name: _LIMITS[kind](layer, limit, norm)
            for name, layer, kind, limit in limited_layers(module, "max_norm", max_norm)
        }
        convs = [each for each in self._limits.values() if isinstance(each, _ConvLimit)]
        self._hooks = [watch(conv.layer, conv.observe) for conv in convs]

    def limit_copies(self, limits: Tensor) -> None:
        """Give a limit to each copy of an MLP whose tensors stack copies on axis 0."""
        for each in self._limits.values():
            each.limit = limits
            if isinstance(each, _DenseLimit):
                each.vector = start_vector(each.layer.weight)

    @torch.no_grad()
    def step(self) -> None:
        # One layer at a time, so that a weight shared by two is not shrunk twice over.
        for each in self._limits.values():
            if not nn.parameter.is_lazy(weight := each.layer.weight):
                _shrink(weight, each.estimate(weight), each.limit)

    @torch.no_grad()
    def finish(self) -> None:
        for each in self._limits.values():
            if not nn.parameter.is_lazy(weight := each.layer.weight):
                _shrink_exactly(weight, each.bound, each.limit)

    def state_dict(self) -> dict[str, Any]:
        limits = self._limits.items()
        return {
            "sizes": {name: sorted(each.sizes) for name, each in limits if each.sizes},
            "vectors": {
                name: each.vector.cpu().numpy().copy()
                for name, each in limits
                if each.vector is not None
            },
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, limit in self._limits.items():
            limit.sizes = set(map(tuple, state.get("sizes", {}).get(name, ())))
            vector = state.get("vectors", {}).get(name)
            limit.vector = None if vector is None else torch.asarray(vector, copy=True)
            limit.iteration = None


class GainProjection(Projection):
    """MaxGain: keeps each layer's largest gain on the minibatch within its limit.

    Every forward pass with gradients since the last step counts as the minibatch.
    """

    def __init__(self, module: nn.Module, max_gain: Limit, norm: float) -> None:
        self._norm = check_gain_norm(norm)
        # Keyed by weight, so that a shared one is rescaled once.
        self._gains: dict[Tensor, tuple[Tensor | float, float]] = {}
        # All are checked before any gets a hook.
        layers = list(limited_layers(module, "max_gain", max_gain))
        self._hooks = [
            watch(layer, functools.partial(self._observe, layer, kind, limit))
            for _, layer, kind, limit in layers
        ]

    def _observe(
        self, layer: Any, kind: str, limit: float, x: Tensor, output: Tensor
    ) -> None:
        if not torch.is_grad_enabled() or not x.numel():
            return
        # Measured at once: an in-place activation may overwrite the output next.
        gain = largest_gain(layer, kind, x, output, self._norm)
        weight = layer.weight
        if weight in self._gains:
            gain = torch.maximum(*map(torch.as_tensor, (gain, self._gains[weight][0])))
        self._gains[weight] = gain, limit

    def step(self) -> None:
        with torch.no_grad():
            for weight, (gain, limit) in self._gains.items():
                _shrink(weight, gain, limit)
        self._gains.clear()

    def detach(self) -> None:
        super().detach()
        self._gains.clear()
