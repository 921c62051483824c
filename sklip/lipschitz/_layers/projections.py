"""The LCC and MaxGain projections, which rescale weights after an optimiser step.

A step never makes the host wait for an accelerator. A frozen weight, which requires no
gradient, is left as it is.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.utils.hooks import RemovableHandle

from sklip._base.warning import warn_user
from sklip.lipschitz._layers import kernels
from sklip.lipschitz._layers.devices import constant, fetch
from sklip.lipschitz._layers.gains import Pass, measure, row_gains
from sklip.lipschitz._layers.limits import LIMITS, ConvLimit, plan_steps, shrink
from sklip.lipschitz._layers.modules import Limit, describe, limited_layers, watch
from sklip.lipschitz._layers.norms import (
    ROUND_UP,
    check_gain_norm,
    check_norm,
    working_precision,
)


def _shrink_exactly(weight: Tensor, bound: Callable[[], Tensor], limit: float) -> None:
    """Shrink a CPU `weight` until its `bound` is within `limit`, even when rounded."""
    margin = torch.finfo(weight.dtype).eps
    while True:
        size = bound()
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
        shrink([weight], excess.to(working_precision(weight).dtype)[None])


def _warn_if_over(layer: str, what: str, size: float, limit: float) -> None:
    """Warn about a frozen layer that its projection would have rescaled."""
    if size > limit:
        warn_user(
            f"{layer} is frozen, so it keeps a {what} of {size:.3g}, above the limit "
            f"of {limit:g}. Bounds and certificates use the weights as they are."
        )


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
            name: LIMITS[kind](layer, limit, norm)
            for name, layer, kind, limit in limited_layers(module, "max_norm", max_norm)
        }
        convs = [each for each in self._limits.values() if isinstance(each, ConvLimit)]
        self._hooks = [watch(conv.layer, conv.observe) for conv in convs]
        self._steps: list[Callable[[], None]] = []
        self._planned_for: object = None

    @torch.no_grad()
    def step(self) -> None:
        trained = {
            each: (id(w), w.shape, w.device, w.dtype, len(each.sizes))
            for each in self._limits.values()
            if (w := each.layer.weight).requires_grad and not is_lazy(w)
        }
        if trained != self._planned_for:
            self._steps, self._planned_for = plan_steps(list(trained)), trained
        for step in self._steps:
            step()

    @torch.no_grad()
    def finish(self) -> None:
        limits = {
            name: each
            for name, each in self._limits.items()
            if not is_lazy(each.layer.weight)
        }
        # Bounds are computed on the CPU, so the weights are shrunk there too.
        needed = list({one for each in limits.values() for one in each.tensors()})
        on_cpu = dict(zip(needed, fetch(needed), strict=True))
        for name, each in limits.items():
            weight, copies = each.layer.weight, [on_cpu[one] for one in each.tensors()]
            bound = functools.partial(each.bound, *copies)
            if not weight.requires_grad:
                _warn_if_over(
                    describe(name, each.layer), "norm", float(bound().max()), each.limit
                )
                continue
            _shrink_exactly(copies[0], bound, each.limit)
            if not weight.is_cpu:
                weight.copy_(copies[0], non_blocking=weight.is_cuda)

    def state_dict(self) -> dict[str, Any]:
        limits = self._limits.items()
        held = {name: each.vector for name, each in limits if each.vector is not None}
        arrays = (vector.numpy().copy() for vector in fetch(list(held.values())))
        return {
            "sizes": {name: sorted(each.sizes) for name, each in limits if each.sizes},
            "vectors": dict(zip(held, arrays, strict=True)),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, limit in self._limits.items():
            limit.sizes = set(map(tuple, state.get("sizes", {}).get(name, ())))
            vector = state.get("vectors", {}).get(name)
            if vector is not None:
                vector = torch.asarray(vector, device="cpu", copy=True)
            limit.vector = vector
        self._planned_for = None


class GainProjection(Projection):
    """MaxGain: keeps each layer's largest gain on the minibatch within its limit.

    Every forward pass with gradients since the last step counts as the minibatch.
    """

    def __init__(self, module: nn.Module, max_gain: Limit, norm: float) -> None:
        self._norm = check_gain_norm(norm)
        # All are checked before any gets a hook.
        layers = list(limited_layers(module, "max_gain", max_gain))
        self._limits = {layer: (name, limit) for name, layer, _, limit in layers}
        self._batch_norms = [m for _, m, kind, _ in layers if kind == "batch_norm"]
        # On a GPU, the passes whose gains are found together in `step`, by their rows
        # and device, and the gammas that they ran with.
        self._passes: dict[Any, list[Pass]] = {}
        self._gammas: dict[Any, Tensor] = {}
        # By the weight's id, so that a shared one is rescaled once.
        self._gains: dict[int, tuple[Tensor, Any, Any]] = {}
        self._frozen_gains: dict[Any, Tensor | float] = {}
        self._hooks = [
            watch(layer, functools.partial(self._observe, layer, kind))
            for _, layer, kind, _ in layers
        ]

    def _observe(self, layer: Any, kind: str, x: Tensor, output: Tensor) -> None:
        if not torch.is_grad_enabled() or not x.numel():
            return
        gain = kernels.largest_gain(layer, kind, x, output, self._norm)
        if gain is not None:
            return self._note(layer, gain)
        with torch.no_grad():
            one = measure(layer, kind, x, output, self._norm)
            if x.is_cpu:
                gains = row_gains([one], self._norm).view(-1, *one.bags)
                return self._note(layer, gains.amax(0))
        if sum(map(len, self._passes.values())) >= len(self._limits):
            self._note_passes()  # Or forward passes without a step would fill memory.
        if one.gamma is not None:
            one = one._replace(gamma=self._gamma_before_step(layer))
        key = len(one.inputs), one.bags, x.device, one.inputs.dtype
        self._passes.setdefault(key, []).append(one)

    def _gamma_before_step(self, layer: Any) -> Tensor:
        """Return a copy of a batch norm's weight. One operation copies them all."""
        if layer not in self._gammas:
            ready = (m for m in self._batch_norms if not is_lazy(m.weight))
            layers = [m for m in ready if m.weight.device == layer.weight.device]
            gammas = [m.weight.detach() for m in layers]
            copies = torch.cat(gammas).split(list(map(len, gammas)))
            self._gammas.update(zip(layers, copies, strict=True))
        return self._gammas[layer]

    def _note(self, layer: Any, gain: Tensor | float) -> None:
        weight = layer.weight
        if earlier := self._gains.get(id(weight)):
            is_plain = weight.is_cpu and not getattr(gain, "ndim", 0)
            larger: Any = max if is_plain else torch.maximum
            gain = larger(gain, earlier[1])
        self._gains[id(weight)] = weight, gain, layer

    @torch.no_grad()
    def _note_passes(self) -> None:
        while self._passes:
            _, passes = self._passes.popitem()
            gains = row_gains(passes, self._norm)
            largest = gains.unflatten(1, (-1, *passes[0].bags)).amax(1)
            for one, gain in zip(passes, largest, strict=True):
                self._note(one.layer, gain)

    @torch.no_grad()
    def step(self) -> None:
        self._note_passes()
        by_device: dict[torch.device, list[Any]] = {}
        for weight, gain, layer in self._gains.values():
            limit = self._limits[layer][1]
            if not weight.requires_grad:
                self._frozen_gains[layer] = gain
            elif isinstance(gain, Tensor):
                by_device.setdefault(weight.device, []).append((weight, gain, limit))
            elif gain > limit:  # A kernel measured it.
                weight.mul_(limit / gain)
        for entries in by_device.values():
            weights, gains, limits = zip(*entries, strict=True)
            excess = torch.stack(gains).t() / constant(limits, gains[0])
            shrink(list(weights), excess.t())
        self._forget_passes()

    def finish(self) -> None:
        frozen, self._frozen_gains = self._frozen_gains, {}
        gains = fetch([torch.as_tensor(gain) for gain in frozen.values()])
        for layer, gain in zip(frozen, gains, strict=True):
            name, limit = self._limits[layer]
            if not layer.weight.requires_grad:
                _warn_if_over(describe(name, layer), "gain", float(gain.max()), limit)

    def detach(self) -> None:
        super().detach()
        self._forget_passes()

    def _forget_passes(self) -> None:
        self._passes, self._gammas, self._gains = {}, {}, {}
