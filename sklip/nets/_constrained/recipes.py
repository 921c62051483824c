"""Making a net's module and loss, each from an instance, a callable or None."""

import copy
import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from sklip._base.saving import State
from sklip._base.warning import warn_user
from sklip.lipschitz._layers import placement
from sklip.nets._architectures import CONVOLUTIONAL, MLP, ConvNet, check_size
from sklip.nets._core import BaggedMLP, Codes, UserLoss, WeightedLoss

ModuleRecipe = nn.Module | Callable[..., nn.Module] | None

# Each number gets up to four codes, and fewer or none if there are many numbers.
_MOST_CODES, _CODES_IN_ALL = 4, 256
_WIDE = 500
_OFFERED = ("input_shape", "n_outputs", "hidden_layer_sizes", "batch_norm", "dropout")


def infer_input_shape(module: ModuleRecipe, found: tuple[int, ...]) -> tuple[int, ...]:
    """Return the shape in which `module` takes rows that come in the shape `found`."""
    recipe = getattr(module, "func", module)
    if isinstance(recipe, (MLP, *CONVOLUTIONAL)):
        return recipe.input_shape
    if recipe is not None and recipe not in CONVOLUTIONAL:
        return found
    if len(found) == 3 and found[2] <= 4 < found[0]:
        warn_user(
            f"Images of shape {found} are read as (channels, height, width). If the "
            "channels come last, pass np.moveaxis(X, -1, 1)."
        )
    return (1, *found) if len(found) == 2 else found


def _arguments(architecture: State, owner: str) -> State:
    """Return the values of `owner__x`, each under its `x`."""
    parts = ((key.partition("__"), value) for key, value in architecture.items())
    return {name: value for (first, _, name), value in parts if first == owner and name}


def build_criterion(architecture: State) -> WeightedLoss:
    """Return the user's loss, or the usual one for the targets."""
    loss, kind = architecture.get("criterion"), architecture["target_kind"]
    arguments = _arguments(architecture, "criterion")
    if loss is None and not arguments:
        return WeightedLoss(kind)
    if loss is None:
        loss = nn.CrossEntropyLoss if kind == "classes" else nn.BCEWithLogitsLoss
    return UserLoss(kind, loss, arguments)


def build_module(architecture: State) -> nn.Module:
    """Return a module that fits in memory, takes the inputs and gives the outputs."""
    options = {k: architecture[k] for k in _OFFERED if architecture[k] is not None}
    if "module" not in architecture:  # An MLP estimator, which has no such parameter.
        return _build_mlp(architecture, options).float()
    recipe, shape = architecture["module"], architecture["input_shape"]
    if recipe is None:
        recipe = MLP if len(shape) == 1 else ConvNet
    if arguments := _arguments(architecture, "module"):
        recipe = _with_arguments(recipe, arguments)
    if getattr(recipe, "func", recipe) in (MLP, *CONVOLUTIONAL):
        with torch.device("meta"):  # This allocates nothing.
            check_size(sum(p.numel() for p in _make(recipe, options).parameters()))
    module = _make(recipe, options).float().eval()
    _check_outputs(module, shape, architecture["n_outputs"])
    return module


def is_wide(width: int, n_numbers: int | None) -> bool:
    """Tell whether inputs are like text, which takes dropout in place of codes."""
    return width >= _WIDE and (n_numbers is None or n_numbers > _CODES_IN_ALL)


def _build_mlp(architecture: State, options: State) -> nn.Module:
    """Return the published MLP, unless the rows are encoded or there are bags."""
    n_bags, n_numbers = architecture["n_bags"], architecture["n_numbers"]
    if n_numbers is None and n_bags == 1:
        return MLP(**options)
    if n_bags > 1 and options["batch_norm"]:
        raise ValueError(f"batch_norm=True needs n_bags=1, but n_bags is {n_bags}.")
    (width,), codes = options.pop("input_shape"), None
    if is_wide(width, n_numbers):
        options["input_dropout"] = options["dropout"]
    elif n_numbers is not None:
        n_codes = min(_CODES_IN_ALL // max(n_numbers, 1), _MOST_CODES)
        codes = Codes(width, n_numbers if n_codes else 0, n_codes, n_bags)
    return BaggedMLP(width, **options, n_bags=n_bags, codes=codes)


def _with_arguments(recipe: Any, arguments: State) -> Callable[..., nn.Module]:
    if isinstance(recipe, nn.Module):
        raise ValueError(
            f"module__{next(iter(arguments))} cannot reach a module that has "
            f"been made. Pass its class, {type(recipe).__name__}, as module."
        )
    try:
        inspect.signature(recipe).bind_partial(**arguments)
    except TypeError as error:
        name = getattr(recipe, "__name__", "The module")
        raise ValueError(f"{name} {error}. Check each module__x.") from error
    return functools.partial(recipe, **arguments)


def _make(recipe: Any, options: State) -> nn.Module:
    """Copy a module, or call a callable with those of the `options` that it names."""
    if isinstance(recipe, nn.Module):
        # deepcopy refuses a lazy batch norm's empty statistics, so it is handed copies.
        lazy = filter(nn.parameter.is_lazy, recipe.buffers())
        return copy.deepcopy(recipe, {id(b): nn.UninitializedBuffer() for b in lazy})
    given = recipe.keywords if isinstance(recipe, functools.partial) else {}
    wanted = inspect.signature(recipe).parameters.keys() - given
    module = recipe(**{name: options[name] for name in options.keys() & wanted})
    if not isinstance(module, nn.Module):
        raise TypeError(f"module must return a torch module, not {module!r}.")
    return module


def _check_outputs(module: nn.Module, shape: tuple[int, ...], n_outputs: int) -> None:
    """Try the module on two rows, which also gives lazy layers their weights."""
    try:
        with torch.no_grad():
            outputs = module(torch.zeros(2, *shape, **placement(module)))
    except (RuntimeError, ValueError) as error:
        raise ValueError(
            f"The module cannot take inputs of shape {shape}; check X and input_shape. "
            f"torch says: {error}"
        ) from error
    found = tuple(outputs.shape) if torch.is_tensor(outputs) else type(outputs).__name__
    if found != (2, n_outputs):
        raise ValueError(
            f"The module must return one logit for each of the {n_outputs} classes or "
            f"labels: shape {(2, n_outputs)} for 2 rows, but it returned {found}."
        )
