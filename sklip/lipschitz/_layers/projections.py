"""The LCC and MaxGain projections, which rescale weights after an optimiser step.

A step never makes the host wait for an accelerator. A frozen weight, which requires no
gradient, is left as it is.
"""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from sklip.lipschitz._layers.devices import fetch
from sklip.lipschitz._layers.gains import largest_gain
from sklip.lipschitz._layers.joint import JointGains, shrink_all
from sklip.lipschitz._layers.limits import (
    LIMITS,
    ConvLimit,
    DenseLimit,
    JointLimits,
    start_vector,
)
from sklip.lipschitz._layers.modules import Limit, describe, limited_layers, watch
from sklip.lipschitz._layers.norms import (
    ROUND_UP,
    as_double,
    check_gain_norm,
    check_norm,
    working_precision,
)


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
    weight: Tensor, bound: Callable[[], Tensor], limit: float | Tensor
) -> None:
    """Shrink a CPU `weight` until its `bound` is within `limit`, even when rounded."""
    limit = as_double(torch.as_tensor(limit, dtype=torch.float64, device="cpu"))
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
        _shrink(weight, excess.to(working_precision(weight).dtype), 1.0)


def _is_trained(weight: Tensor) -> bool:
    return weight.requires_grad and not nn.parameter.is_lazy(weight)


def _warn_if_over(layer: str, what: str, size: float, limit: float) -> None:
    """Warn about a frozen layer that its projection would have rescaled."""
    if size > limit:
        warnings.warn(
            f"{layer} is frozen, so it keeps a {what} of {size:.3g}, above the limit "
            f"of {limit:g}. Bounds and certificates use the weights as they are.",
            UserWarning,
            stacklevel=2,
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
        # On an accelerator, the limits that step together, and what they were made for.
        self._joint: JointLimits | None = None
        self._joint_key: object = None

    def limit_copies(self, limits: Tensor) -> None:
        """Give a limit to each copy of an MLP whose tensors stack copies on axis 0."""
        for each in self._limits.values():
            each.limit = limits
            if isinstance(each, DenseLimit):
                each.vector = start_vector(each.layer.weight)

    @torch.no_grad()
    def step(self) -> None:
        trained = [
            (each, weight)
            for each in self._limits.values()
            if _is_trained(weight := each.layer.weight)
        ]
        key = None
        if trained and not trained[0][1].is_cpu:
            key = [
                (each, id(w), w.device, w.dtype, len(each.sizes)) for each, w in trained
            ]
            if self._joint and key == self._joint_key:
                return self._joint.step()
        # One layer at a time, so that a weight shared by two is not shrunk twice over.
        for each, weight in trained:
            _shrink(weight, each.estimate(weight), each.limit)
        if key != self._joint_key:
            limits = [each for each, _ in trained]
            is_suited = key and JointLimits.suit(limits)
            self._joint, self._joint_key = (
                JointLimits(limits) if is_suited else None,
                key,
            )

    @torch.no_grad()
    def finish(self) -> None:
        limits = {
            name: each
            for name, each in self._limits.items()
            if not nn.parameter.is_lazy(each.layer.weight)
        }
        # Bounds are computed on the CPU, so the weights are shrunk there too.
        needed = list({one for each in limits.values() for one in each.tensors()})
        on_cpu = dict(zip(needed, fetch(needed), strict=True))
        for name, each in limits.items():
            weight, copies = each.layer.weight, [on_cpu[one] for one in each.tensors()]
            bound = functools.partial(each.bound, *copies)
            if not weight.requires_grad:
                _warn_if_over(
                    describe(name, each.layer), "norm", float(bound()), each.limit
                )
                continue
            _shrink_exactly(copies[0], bound, each.limit)
            if not weight.is_cpu:
                weight.copy_(copies[0], non_blocking=weight.is_cuda)

    def state_dict(self) -> dict[str, Any]:
        limits = self._limits.items()
        vectors = {
            name: each.vector for name, each in limits if each.vector is not None
        }
        copies = fetch(list(vectors.values()))
        return {
            "sizes": {name: sorted(each.sizes) for name, each in limits if each.sizes},
            "vectors": {
                name: one.numpy().copy()
                for name, one in zip(vectors, copies, strict=True)
            },
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, limit in self._limits.items():
            limit.sizes = set(map(tuple, state.get("sizes", {}).get(name, ())))
            vector = state.get("vectors", {}).get(name)
            limit.vector = (
                None
                if vector is None
                else torch.asarray(vector, device="cpu", copy=True)
            )
            limit.iteration = None
        self._joint_key = None


class GainProjection(Projection):
    """MaxGain: keeps each layer's largest gain on the minibatch within its limit.

    Every forward pass with gradients since the last step counts as the minibatch.
    """

    def __init__(self, module: nn.Module, max_gain: Limit, norm: float) -> None:
        self._norm = check_gain_norm(norm)
        # All are checked before any gets a hook.
        layers = list(limited_layers(module, "max_gain", max_gain))
        self._limits = {layer: (name, limit) for name, layer, _, limit in layers}
        batch_norms = [layer for _, layer, kind, _ in layers if kind == "batch_norm"]
        self._joint = JointGains(batch_norms, self._norm)
        # By the weight's id, so that a shared one is rescaled once.
        self._gains: dict[int, tuple[Tensor, Tensor | float, Any]] = {}
        self._frozen_gains: dict[Any, Tensor | float] = {}
        self._hooks = [
            watch(layer, functools.partial(self._observe, layer, kind))
            for _, layer, kind, _ in layers
        ]

    def _observe(self, layer: Any, kind: str, x: Tensor, output: Tensor) -> None:
        if not torch.is_grad_enabled() or not x.numel():
            return
        # Measured at once: an in-place activation may overwrite the output next.
        if x.is_cpu or not self._joint.record(layer, kind, x, output):
            self._note(layer, largest_gain(layer, kind, x, output, self._norm))

    def _note(self, layer: Any, gain: Tensor | float) -> None:
        weight = layer.weight
        if earlier := self._gains.get(id(weight)):
            as_tensor = functools.partial(torch.as_tensor, device=weight.device)
            gain = torch.maximum(as_tensor(gain), as_tensor(earlier[1]))
        self._gains[id(weight)] = weight, gain, layer

    @torch.no_grad()
    def step(self) -> None:
        if self._joint.n_rows:
            for layer, largest in self._joint.largest_gains().items():
                self._note(layer, largest)
        remote: dict[torch.device, list[Any]] = {}
        for weight, gain, layer in self._gains.values():
            if not weight.requires_grad:
                self._frozen_gains[layer] = gain
            elif weight.is_cpu:
                _shrink(weight, gain, self._limits[layer][1])
            else:
                entry = weight, gain, self._limits[layer][1]
                remote.setdefault(weight.device, []).append(entry)
        for entries in remote.values():
            weights, gains, limits = zip(*entries, strict=True)
            shrink_all(list(weights), torch.stack(gains), limits)
        self._gains.clear()

    def finish(self) -> None:
        frozen, self._frozen_gains = self._frozen_gains, {}
        gains = fetch([torch.as_tensor(gain) for gain in frozen.values()])
        for layer, gain in zip(frozen, gains, strict=True):
            name, limit = self._limits[layer]
            if not layer.weight.requires_grad:
                _warn_if_over(describe(name, layer), "gain", float(gain), limit)

    def detach(self) -> None:
        super().detach()
        self._joint.clear()
        self._gains.clear()
