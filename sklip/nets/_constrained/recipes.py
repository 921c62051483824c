"""Making a net's module from its recipe: a module, a class, a function or None."""

import copy
import functools
import inspect
import warnings
from collections.abc import Callable

import torch
from torch import nn

from sklip._base.saving import State
from sklip.lipschitz._layers import placement
from sklip.nets._architectures import CONVOLUTIONAL, MLP, ConvNet, check_size

ModuleRecipe = nn.Module | Callable[..., nn.Module] | None


def default_recipe(input_shape: tuple[int, ...]) -> type[nn.Module]:
    """Return the architecture that a recipe of None stands for."""
    return MLP if len(input_shape) == 1 else ConvNet


def infer_input_shape(module: ModuleRecipe, found: tuple[int, ...]) -> tuple[int, ...]:
    """Return the shape in which `module` takes rows that come in the shape `found`."""
    recipe = getattr(module, "func", module)
    if isinstance(recipe, (MLP, *CONVOLUTIONAL)):
        return recipe.input_shape
    if recipe is not None and recipe not in CONVOLUTIONAL:
        return found
    if len(found) == 3 and found[2] <= 4 < found[0]:
        warnings.warn(
            f"Images of shape {found} are read as (channels, height, width). If the "
            "channels come last, pass np.moveaxis(X, -1, 1).",
            UserWarning,
            stacklevel=2,
        )
    return (1, *found) if len(found) == 2 else found


def build_module(blueprint: State) -> nn.Module:
    """Return a module that fits in memory, takes the inputs and gives the outputs."""
    shape, n_outputs = blueprint["input_shape"], blueprint["n_outputs"]
    if "module" not in blueprint:  # An MLP estimator, which has no such parameter.
        return MLP(shape, n_outputs, **blueprint["options"]).float()
    recipe = blueprint["module"]
    if getattr(recipe, "func", recipe) in (None, MLP, *CONVOLUTIONAL):
        with torch.device("meta"):  # This allocates nothing.
            check_size(sum(p.numel() for p in _follow_recipe(blueprint).parameters()))
    module = _follow_recipe(blueprint).float().eval()
    _check_outputs(module, shape, n_outputs)
    return module


def _follow_recipe(blueprint: State) -> nn.Module:
    recipe, shape = blueprint["module"], blueprint["input_shape"]
    if isinstance(recipe, nn.Module):
        # deepcopy refuses a lazy batch norm's empty statistics, so it is handed copies.
        lazy = filter(nn.parameter.is_lazy, recipe.buffers())
        return copy.deepcopy(recipe, {id(b): nn.UninitializedBuffer() for b in lazy})
    if recipe is None:
        recipe = default_recipe(shape)
    offered = {"input_shape": shape, "n_outputs": blueprint["n_outputs"]}
    given = recipe.keywords if isinstance(recipe, functools.partial) else {}
    wanted = inspect.signature(recipe).parameters.keys() - given
    options = (offered | blueprint["options"]).items()
    module = recipe(**{name: value for name, value in options if name in wanted})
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
