"""What the LCC and MaxGain estimators share: their parameters and module."""

import copy
import functools
import inspect
import itertools
import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import nn

from sklip._common.formats import State
from sklip._common.memory import check_memory
from sklip._common.params import check_bool, check_option, check_real
from sklip.lipschitz._layers import (
    check_gain_norm,
    check_limits,
    check_norm,
    layer_gains,
    placement,
)
from sklip.nets._analysis import CertificateMixin
from sklip.nets._architectures import CONVOLUTIONAL, MLP, ConvNet, check_sizes
from sklip.nets._constrained.binding import warn_if_one_class
from sklip.nets._constrained.callbacks import (
    LipschitzConstraint,
    MaxGain,
    SpectralDecay,
)
from sklip.nets._constrained.trainer import (
    CONSTRAINT,
    SOLVERS,
    ConstrainedNet,
    ConstrainedSettings,
)
from sklip.nets._core import ArrayDataset, BaseNet, FittedNet, NetClassifierMixin

ModuleRecipe = nn.Module | Callable[..., nn.Module] | None

# A float32 weight, its gradient and Adam's two moments.
_BYTES_PER_WEIGHT = 16


class BaseConstrained(BaseNet):
    """A net, an MLP unless a subclass says otherwise, trained under a projection."""

    #: The parameter that holds the limit, which is on gains or else on norms.
    _limit_name = "max_norm"
    spectral_decay = 0.0

    @property
    def _is_on_gains(self) -> bool:
        return self._limit_name == "max_gain"

    def _limit(self) -> Any:
        """Return the limit to train under, with "auto" resolved."""
        return getattr(self, self._limit_name)

    def _batch_norm(self) -> Any:
        return self.batch_norm

    def _dropout(self) -> Any:
        return self.dropout

    def _settings(self, streaming: bool) -> ConstrainedSettings:
        is_flat = len(self._input_shape) == 1
        first_rate, stream_rate = (0.01, 0.004) if is_flat else (0.003, 0.001)
        largest_batch = 200 if is_flat else 100
        auto = {
            "learning_rate": stream_rate if streaming else first_rate,
            "batch_size": min(max(self._n_rows_seen // 16, 32), largest_batch),
        }
        own = self._regularisers()
        return ConstrainedSettings.of(self, streaming, auto, own_callbacks=own)

    def _regularisers(self) -> list[Any]:
        name, on_gains = self._limit_name, self._is_on_gains
        callback = MaxGain if on_gains else LipschitzConstraint
        limit = copy.copy(self._limit())  # The user may edit a dict in place.
        (check_gain_norm if on_gains else check_norm)(self.norm)
        check_limits(name, limit)
        found: list[Any] = [(CONSTRAINT, callback, (limit, self.norm))]
        if decay := check_real("spectral_decay", self.spectral_decay, 0, closed="left"):
            found.append(("sklip_spectral_decay", SpectralDecay, (decay,)))
        return found

    def _describe(self) -> State:
        options: State = {
            "batch_norm": check_bool("batch_norm", self._batch_norm()),
            "dropout": check_real("dropout", self._dropout(), 0, 1, closed="left"),
        }
        # A user's module may keep the sizes that it has.
        if self.hidden_layer_sizes is not None or not hasattr(self, "module"):
            sizes = check_sizes("hidden_layer_sizes", self.hidden_layer_sizes)
            options["hidden_layer_sizes"] = sizes
        solver = check_option("solver", self.solver, SOLVERS)
        return {"solver": solver, "options": options}

    def _make_net(self, blueprint: State, **options: Any) -> ConstrainedNet:
        is_foreign = blueprint.get("module") is not None
        return ConstrainedNet(
            _build_module(blueprint),
            is_stochastic=is_foreign or blueprint["options"]["dropout"] > 0,
            **SOLVERS[blueprint["solver"]],
            **options,
        )

    def _fitted(self) -> FittedNet:
        limit = self._limit_name, self._limit()
        return replace(super()._fitted(), norm=self.norm, limit=limit)

    def gains(self, X: ArrayLike) -> dict[str, NDArray[np.float64]]:
        """Return each layer's gain ``|W x| / |x|`` on each row, in the `norm` in use.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows to pass through the net.

        Returns
        -------
        gains : dict of ndarray of shape (n_samples,)
            Keyed by the names of the dense, convolutional and batch-norm layers of
            `module_`, in the order in which they run.
        """
        net = self._fitted()
        return layer_gains(net.module, net.batches(X), net.norm)


class ConstrainedClassifier(CertificateMixin, NetClassifierMixin, BaseConstrained):
    """A constrained net for classes or labels, whose predictions can be certified."""

    _fitted_keys = (*NetClassifierMixin._fitted_keys, "temperature_")

    def _learn(
        self, data: ArrayDataset, streaming: bool, *args: Any, **kwargs: Any
    ) -> ArrayDataset | None:
        held_out = super()._learn(data, streaming, *args, **kwargs)
        if not streaming:
            warn_if_one_class(
                self._fitted(),
                data,
                self.net_.batch_size,
                on_gains=self._is_on_gains,
                was_chosen=hasattr(self, "limit_search_"),
            )
        return held_out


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


def check_size(n_weights: int, n_copies: int = 1) -> None:
    """Raise if copies of a net cannot be trained in this machine's memory."""
    check_memory(
        _BYTES_PER_WEIGHT * n_copies * n_weights,
        f"Training a net of {n_weights:,} weights",
        "Use smaller hidden_layer_sizes or fewer features.",
    )


def _build_module(blueprint: State) -> nn.Module:
    """Return a module that fits in memory, takes the inputs and gives the outputs."""
    shape, n_outputs = blueprint["input_shape"], blueprint["n_outputs"]
    if "module" not in blueprint:  # An MLP estimator, which has no such parameter.
        widths = [*shape, *blueprint["options"]["hidden_layer_sizes"], n_outputs]
        check_size(sum(map(math.prod, itertools.pairwise(widths))))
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
        recipe = MLP if len(shape) == 1 else ConvNet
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
