"""How the classifiers around any module take it, its loss and its inputs."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from torch import nn

from sklip._base.memory import check_memory
from sklip._base.params import invalid_parameter
from sklip._base.saving import Named, State, Upgrade
from sklip._input.frames import as_frame
from sklip.nets._architectures import check_sizes
from sklip.nets._constrained.base import ConstrainedClassifier
from sklip.nets._constrained.recipes import default_recipe, infer_input_shape
from sklip.nets._constrained.trainer import ConstrainedNet, ConstrainedSettings
from sklip.nets._core import (
    DatasetRows,
    UserLoss,
    WeightedLoss,
    is_dataset,
    read_dataset,
    read_inputs,
    to_host,
)

Shape = tuple[int, ...]
Criterion = nn.Module | Callable[..., Any] | None

_PREFIXES = ("module__", "criterion__")


def takes_nested_parameters(init: Named) -> Named:
    """Let a constructor take `module__x` and `criterion__x`.

    With `**kwargs` in its signature, it would also take a misspelt parameter.
    """

    @functools.wraps(init)
    def construct(self: Any, *args: Any, **params: Any) -> None:
        nested = _nested(params)
        init(self, *args, **{k: v for k, v in params.items() if k not in nested})
        vars(self).update(nested)

    return cast(Named, construct)


def _nested(params: Any, prefix: str | tuple[str, ...] = _PREFIXES) -> State:
    return {key: value for key, value in params.items() if key.startswith(prefix)}


def _arguments(blueprint: State, owner: str) -> State:
    nested = _nested(blueprint["nested"], f"{owner}__")
    return {key.partition("__")[2]: value for key, value in nested.items()}


def _upgrade(state: State) -> None:
    if "_blueprint" in state:
        state["_blueprint"] = state["_blueprint"] | {"criterion": None, "nested": {}}


class AnyModuleClassifier(ConstrainedClassifier):
    """Takes rows of any shape, and a module or a callable that makes one."""

    _fitted_keys = (*ConstrainedClassifier._fitted_keys, "_row_shape")
    _upgrades = {1: Upgrade({"criterion": None}, _upgrade)}

    def get_params(self, deep: bool = True) -> State:
        return super().get_params(deep) | _nested(vars(self))

    def set_params(self, **params: Any) -> Self:
        nested = _nested(params)
        super().set_params(**{k: v for k, v in params.items() if k not in nested})
        self.__dict__.update(nested)
        return self

    def _forget_fit(self) -> None:
        nested = _nested(vars(self))  # An argument's name may end as a fitted one does.
        super()._forget_fit()
        self.__dict__.update(nested)

    def fit(
        self, X: Any, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Train a new net.

        Parameters
        ----------
        X : {array-like, sparse matrix, torch Dataset} of shape (n_samples, ...)
            Training inputs. A dataset gives inputs, or pairs of an input and a target.
        y : array-like of shape (n_samples,) or (n_samples, n_labels), default=None
            Classes, or a 0/1 matrix of labels. None takes a dataset's targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Each row's weight in the loss. Rows of weight zero are left out.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        return super().fit(*_with_targets(X, y), sample_weight)

    def partial_fit(
        self,
        X: Any,
        y: ArrayLike | None = None,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Make one pass over a chunk, at a constant learning rate.

        Parameters
        ----------
        X : {array-like, sparse matrix, torch Dataset} of shape (n_samples, ...)
            The chunk. A dataset gives inputs, or pairs of an input and a target.
        y : array-like of shape (n_samples,) or (n_samples, n_labels), default=None
            Classes, or a 0/1 matrix of labels. None takes a dataset's targets.
        classes : array-like of shape (n_classes,), default=None
            Every class of the stream. The first call needs it, unless `y` is a matrix.
            A later call may add classes, if `module` is made for `n_outputs`.
        sample_weight : array-like of shape (n_samples,), default=None
            Each row's weight in the loss. Rows of weight zero are left out.

        Returns
        -------
        self : object
            The updated estimator. If an error is raised, it is unchanged.
        """
        return super().partial_fit(*_with_targets(X, y), classes, sample_weight)

    def score(
        self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the share of rows whose class, or whole set of labels, is right.

        Parameters
        ----------
        X : {array-like, sparse matrix, torch Dataset} of shape (n_samples, ...)
            The inputs.
        y : array-like of shape (n_samples,) or (n_samples, n_labels), default=None
            Their classes or labels. None takes a dataset's targets.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row.

        Returns
        -------
        accuracy : float
            The weighted mean accuracy.
        """
        if y is None:
            X, y = _with_targets(X, y)
            X = X.dataset if isinstance(X, DatasetRows) else X
        return super().score(X, y, sample_weight)

    @property
    def _input_shape(self) -> Shape:
        return self._row_shape

    def _check_X(self, X: Any, reset: bool = False) -> Any:
        """Flatten each row, after checking its shape against the module's."""
        if isinstance(X, DatasetRows):
            self._check_X(np.zeros((1, *X.row_shape)), reset)
            return X
        rows: Any = read_inputs(X) if is_dataset(X) else to_host(X)
        if not sparse.issparse(rows) and as_frame(rows) is None:
            rows = np.asarray(rows)
        found = tuple(rows.shape[1:])
        if len(found) > 1:
            rows = rows.reshape(len(rows), math.prod(found))
        rows = super()._check_X(rows, reset)
        if reset and self.input_shape is not None:
            self._row_shape = check_sizes("input_shape", self.input_shape)
        elif reset:
            self._row_shape = infer_input_shape(self.module, found)
        if rows.shape[0] and not _fits(found, self._row_shape):
            raise ValueError(
                f"The rows of X have shape {found}, which does not fit input_shape="
                f"{self._row_shape}. Pass that shape, channels first, or flat rows."
            )
        return rows

    def _settings(self, streaming: bool) -> ConstrainedSettings:
        settings, (channels, *size) = super()._settings(streaming), self._row_shape
        if (settings.crop_padding or settings.flip) and not size:
            raise ValueError(
                "crop_padding and flip need inputs of shape (channels, *size), but the "
                f"rows have shape {self._row_shape}. Pass input_shape."
            )
        if padding := settings.crop_padding:
            n_values = channels * math.prod(n + 2 * padding for n in size)
            n_rows = min(settings.batch_size, self._n_rows_seen)
            check_memory(4 * n_rows * n_values, "A padded batch", "Lower crop_padding.")
        return settings

    def _describe(self) -> State:
        own = {"module": self.module, "criterion": self.criterion}
        for name, value in own.items():
            if not (value is None or callable(value)):
                expected = "a torch module, a class, a function or None"
                raise invalid_parameter(name, expected, value)
        if self.input_shape is not None:
            own["input_shape"] = check_sizes("input_shape", self.input_shape)
        return super()._describe() | own | {"nested": _nested(vars(self))}

    def _make_net(self, blueprint: State, **options: Any) -> ConstrainedNet:
        if arguments := _arguments(blueprint, "module"):
            recipe = blueprint["module"]
            if recipe is None:
                recipe = default_recipe(blueprint["input_shape"])
            elif isinstance(recipe, nn.Module):
                raise ValueError(
                    f"module__{next(iter(arguments))} cannot reach a module that has "
                    f"been made. Pass its class, {type(recipe).__name__}, as module."
                )
            try:
                inspect.signature(recipe).bind_partial(**arguments)
            except TypeError as error:
                name = getattr(recipe, "__name__", "The module")
                raise ValueError(f"{name} {error}. Check each module__x.") from error
            blueprint = blueprint | {"module": functools.partial(recipe, **arguments)}
        return super()._make_net(blueprint, **options)

    def _make_criterion(self) -> WeightedLoss:
        loss, kind = self._blueprint["criterion"], self._target_kind
        arguments = _arguments(self._blueprint, "criterion")
        if loss is None and not arguments:
            return super()._make_criterion()
        if loss is None:
            loss = nn.CrossEntropyLoss if kind == "classes" else nn.BCEWithLogitsLoss
        return UserLoss(kind, loss, arguments)


def _with_targets(X: Any, y: Any) -> tuple[Any, Any]:
    if not is_dataset(X):
        return X, y
    rows, targets = read_dataset(X)
    return rows, targets if y is None else y


def _fits(found: Shape, wanted: Shape) -> bool:
    """Tell whether reshaping only flattens, unflattens or adds axes of length 1."""
    if len(found) == 1 or len(wanted) == 1:
        return math.prod(found) == math.prod(wanted)
    return [n for n in found if n != 1] == [n for n in wanted if n != 1]
