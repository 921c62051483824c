"""Finding, watching and copying the layers of a module."""

import copy
import functools
import math
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from sklip._base.params import InstanceOf, Real, check_param, invalid_parameter

Limit = float | Mapping[str, float | None] | None
Observer = Callable[[Tensor, Tensor], None]

_KINDS: dict[str, tuple[type[nn.Module], ...]] = {
    "linear": (nn.Linear,),
    "conv": (
        nn.Conv1d,
        nn.Conv2d,
        nn.Conv3d,
        nn.ConvTranspose1d,
        nn.ConvTranspose2d,
        nn.ConvTranspose3d,
    ),
    "batch_norm": (
        nn.BatchNorm1d,
        nn.BatchNorm2d,
        nn.BatchNorm3d,
        nn.SyncBatchNorm,
        nn.LazyBatchNorm1d,
        nn.LazyBatchNorm2d,
        nn.LazyBatchNorm3d,
    ),
}


def check_module(module: Any) -> None:
    """Raise unless `module` is a torch module whose layers run in Python."""
    check_param(
        "module", module, InstanceOf(nn.Module, "an instance of torch.nn.Module")
    )
    for name, layer in module.named_modules():
        if isinstance(layer, torch.jit.ScriptModule):
            raise ValueError(
                f"{describe(name, layer)} is compiled with TorchScript, which hides "
                "its operations. Pass the module that it was made from."
            )


def check_limits(name: str, value: object) -> dict[str, float]:
    """Return the limit of each kind of layer that has one."""
    if not isinstance(value, Mapping):
        named = dict.fromkeys(_KINDS, (name, value))
    elif value.keys() <= _KINDS.keys():
        named = {kind: (f"{name}[{kind!r}]", limit) for kind, limit in value.items()}
    else:
        expected = f"a number, None, or a dict with keys among {list(_KINDS)}"
        raise invalid_parameter(name, expected, value)
    limits = {
        kind: check_param(label, limit, Real(0, math.inf, "right"))
        for kind, (label, limit) in named.items()
        if limit is not None
    }
    return {kind: limit for kind, limit in limits.items() if limit < math.inf}


def describe(name: str, layer: nn.Module) -> str:
    """Return how an error names a layer."""
    kind = type(layer).__name__
    return f"Layer {name!r} ({kind})" if name else f"The module ({kind})"


def weighted_layers(module: nn.Module) -> Iterator[tuple[str, Any, str]]:
    """Yield the name, module and kind of each dense, conv and batch-norm layer."""
    for name, layer in module.named_modules():
        for kind, classes in _KINDS.items():
            if isinstance(layer, classes):
                yield name, layer, kind


def limited_layers(
    module: nn.Module, parameter: str, value: Limit
) -> Iterator[tuple[str, Any, str, float]]:
    """Yield the layers that have a limit, with it; refuse any that cannot be scaled."""
    check_module(module)
    limits = check_limits(parameter, value)
    for name, layer, kind in weighted_layers(module):
        if kind not in limits:
            continue
        if not isinstance(layer.weight, nn.Parameter):
            reason = "its weight is missing or is computed from other parameters"
        elif kind == "batch_norm" and layer.running_var is None:
            reason = "it keeps no running variance"
        else:
            yield name, layer, kind, limits[kind]
            continue
        raise ValueError(
            f"{describe(name, layer)} cannot be constrained: {reason}. Change the "
            f"layer, or give {parameter} as a dict without the key {kind!r}."
        )


class _Hook:
    """A forward hook that does nothing in a copy or a pickle of its module."""

    def __init__(self, observer: Observer) -> None:
        self.observer = observer

    def __call__(self, layer: nn.Module, args: Any, kwargs: Any, output: Any) -> None:
        self.observer(args[0] if args else next(iter(kwargs.values())), output)

    def __reduce__(self) -> tuple[Any, ...]:
        # sys.audit accepts any arguments and returns None: a hook that does nothing,
        # and that loads without sklip.
        return functools.partial, (sys.audit, "sklip.copied_hook")


def watch(layer: nn.Module, observer: Observer) -> RemovableHandle:
    """Call `observer(input, output)` after each forward pass, ahead of other hooks."""
    return layer.register_forward_hook(_Hook(observer), prepend=True, with_kwargs=True)


def frozen_copy(module: nn.Module) -> nn.Module:
    """Return a copy in evaluation mode, without gradients, for analysis to work on.

    The original keeps its mode and hooks, so other threads may go on using it.
    """
    check_module(module)
    for name, layer in module.named_modules():
        if any(map(nn.parameter.is_lazy, layer.parameters(recurse=False))):
            raise ValueError(
                f"{describe(name, layer)} has no weights yet. Run the module once."
            )
    # deepcopy refuses tensors that were computed, such as a pruned weight.
    memo = {
        id(value): value.detach().clone()
        for layer in module.modules()
        for value in vars(layer).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    duplicate = copy.deepcopy(module, memo)
    duplicate.eval()
    return duplicate.requires_grad_(False)


def placement(module: nn.Module) -> dict[str, Any]:
    """Return the `dtype` and `device` that the module's inputs need."""
    for tensor in (*module.parameters(), *module.buffers()):
        if tensor.is_floating_point():
            return {"dtype": tensor.dtype, "device": tensor.device}
    return {"dtype": torch.get_default_dtype(), "device": torch.device("cpu")}
