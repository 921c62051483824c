"""Classifiers around any torch module: the shape of its inputs, and building it."""

import copy
import functools
import inspect
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import sparse
from torch import nn

from sklip._common.params import check_bool, check_int, invalid_parameter
from sklip.lipschitz._layers import placement
from sklip.nets._architectures import MLP, ConvNet, check_sizes
from sklip.nets._constrained.base import RegularisedClassifier
from sklip.nets._constrained.images import CONVOLUTIONAL, AugmentingNet
from sklip.nets._core import Blueprint, Net

ModuleRecipe = nn.Module | Callable[..., nn.Module] | None
Shape = tuple[int, ...]


class AnyModuleClassifier(RegularisedClassifier):
    """Takes rows of any shape, and a module or a callable that makes one."""

    module: ModuleRecipe
    input_shape: Sequence[int] | None
    crop_padding: int
    flip: bool

    _net_class = AugmentingNet

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.module is not None and not callable(self.module):
            expected = "a torch module, a callable that returns one, or None"
            raise invalid_parameter("module", expected, self.module)
        check_int("crop_padding", self.crop_padding, 0)
        check_bool("flip", self.flip)

    def _check_X(self, X: ArrayLike, *, reset: bool) -> Any:
        """Flatten each row, after checking its shape against the module's."""
        rows: Any = X.detach().cpu().numpy() if isinstance(X, torch.Tensor) else X
        if not (sparse.issparse(rows) or hasattr(rows, "columns")):
            rows = np.asarray(rows)
        found = tuple(rows.shape[1:])
        if len(found) > 1:
            rows = rows.reshape(len(rows), math.prod(found))
        rows = super()._check_X(rows, reset=reset)
        if reset:
            self._row_shape = self._choose_shape(found)
        if not _fits(found, self._row_shape):
            raise ValueError(
                f"The rows of X have shape {found}, which does not fit input_shape="
                f"{self._row_shape}. Pass that shape, channels first, or flat rows."
            )
        return rows

    def _choose_shape(self, found: Shape) -> Shape:
        if self.input_shape is not None:
            return check_sizes("input_shape", self.input_shape)
        recipe = getattr(self.module, "func", self.module)
        if isinstance(recipe, (MLP, *CONVOLUTIONAL)):
            return recipe.input_shape
        if recipe is not None and recipe not in CONVOLUTIONAL:
            return found
        if len(found) == 3 and found[2] <= 4 < found[0]:
            warnings.warn(
                f"Images of shape {found} are read as (channels, height, width). If "
                "the channels come last, pass np.moveaxis(X, -1, 1).",
                UserWarning,
                stacklevel=2,
            )
        return (1, *found) if len(found) == 2 else found

    def _module_options(self) -> dict[str, Any]:
        if self.hidden_layer_sizes is not None:
            return super()._module_options()
        return {"batch_norm": bool(self.batch_norm), "dropout": float(self.dropout)}

    def _describe(self, X: Any, n_outputs: int) -> Blueprint:
        blueprint = {
            "n_outputs": n_outputs,
            "solver": self.solver,
            "options": self._module_options(),
            "input_shape": self._row_shape,
            "module": self.module,
        }
        if getattr(self.module, "func", self.module) in (None, MLP, *CONVOLUTIONAL):
            with torch.device("meta"):
                self._check_size(sum(p.numel() for p in _build(blueprint).parameters()))
        return blueprint

    def _make_module(self, blueprint: Blueprint) -> nn.Module:
        module = _build(blueprint).float().eval()
        _check_outputs(module, blueprint["input_shape"], blueprint["n_outputs"])
        return module

    def _has_foreign_module(self) -> bool:
        return self._blueprint["module"] is not None

    def _configure(self, net: Net) -> None:
        super()._configure(net)
        if (self.crop_padding or self.flip) and len(self._input_shape) < 2:
            raise ValueError(
                "crop_padding and flip need inputs of shape (channels, *size), but the "
                f"rows have shape {self._input_shape}. Pass input_shape."
            )
        net.crop_padding, net.flip = int(self.crop_padding), bool(self.flip)

    def _auto_rates(self) -> tuple[float, float]:
        return super()._auto_rates() if len(self._input_shape) == 1 else (0.003, 0.001)

    def _auto_batch_size(self, n_rows: int) -> int:
        size = super()._auto_batch_size(n_rows)
        return size if len(self._input_shape) == 1 else min(size, 100)


def _fits(found: Shape, wanted: Shape) -> bool:
    """Tell whether reshaping only flattens, unflattens or adds axes of length 1."""
    if len(found) == 1 or len(wanted) == 1:
        return math.prod(found) == math.prod(wanted)
    return [n for n in found if n != 1] == [n for n in wanted if n != 1]


def _build(blueprint: Blueprint) -> nn.Module:
    recipe, shape = blueprint["module"], blueprint["input_shape"]
    if isinstance(recipe, nn.Module):
        # deepcopy refuses a lazy batch norm's empty statistics, so it is handed copies.
        lazy = filter(nn.parameter.is_lazy, recipe.buffers())
        return copy.deepcopy(recipe, {id(b): nn.UninitializedBuffer() for b in lazy})
    if recipe is None:
        recipe = MLP if len(shape) == 1 else ConvNet
    sizes = {"input_shape": shape, "n_outputs": blueprint["n_outputs"]}
    module = _call_with_known(recipe, sizes | blueprint["options"])
    if not isinstance(module, nn.Module):
        raise TypeError(f"module must return a torch module, not {module!r}.")
    return module


def _call_with_known(recipe: Callable[..., Any], offered: dict[str, Any]) -> Any:
    """Call `recipe` with those of `offered` that it names and has not been given."""
    named = inspect.signature(recipe).parameters
    given = recipe.keywords if isinstance(recipe, functools.partial) else {}
    return recipe(**{k: v for k, v in offered.items() if k in named and k not in given})


def _check_outputs(module: nn.Module, shape: Shape, n_outputs: int) -> None:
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
