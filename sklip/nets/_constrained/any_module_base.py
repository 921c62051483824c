"""How the classifiers around any module take it, its loss and its inputs."""

import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from torch import nn

from sklip._base.params import BOOL, Int, Rule, Rules
from sklip._base.saving import Named, State
from sklip._input.events import is_events
from sklip._input.frames import as_frame, collected
from sklip.nets._analysis import classifier_bound, classifier_radius
from sklip.nets._architectures import check_sizes
from sklip.nets._constrained.base import LAYER_KEYS, RULES, auto_steps, gains
from sklip.nets._constrained.callbacks import Constraint
from sklip.nets._constrained.recipes import infer_input_shape
from sklip.nets._constrained.trainer import ConstrainedNet
from sklip.nets._core import (
    SIZES,
    DatasetRows,
    NetClassifier,
    is_dataset,
    read_dataset,
    read_inputs,
    to_host,
)

Shape = tuple[int, ...]
Criterion = nn.Module | Callable[..., Any] | None

_PREFIXES = ("module__", "criterion__")
_RECIPE = [None, Rule("a torch module, a class or a function", callable)]
_SHAPE = SIZES._replace(convert=functools.partial(check_sizes, "input_shape"))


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


def _nested(params: Any) -> State:
    return {key: value for key, value in params.items() if key.startswith(_PREFIXES)}


class AnyModuleClassifier(NetClassifier):
    """Takes rows of any shape, and a module or a callable that makes one."""

    _constraint: ClassVar[Constraint]
    _row_shape: Shape
    _trainer = ConstrainedNet
    _architecture_keys = (*LAYER_KEYS, "module", "criterion")
    _fitted_keys = (*NetClassifier._fitted_keys, "temperature_", "_row_shape")
    _parameter_rules: ClassVar[Rules] = {
        **RULES,
        "module": _RECIPE,
        "criterion": _RECIPE,
        "input_shape": [None, _SHAPE],
        "hidden_layer_sizes": [None, SIZES],
        "crop_padding": [Int(0)],
        "flip": [BOOL],
    }
    _advice_for_raw_tables = (
        "Text, times and gaps are encoded only if the first rows have some, and the "
        "module takes its width from them."
    )
    gains = gains
    lipschitz_bound, certified_radius = classifier_bound, classifier_radius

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
        self,
        X: Any,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Train a new net.

        Parameters
        ----------
        X : {array-like, sparse matrix, torch Dataset} of shape (n_samples, ...)
            Training inputs. A dataset gives inputs, or pairs of an input and a target.
        y : array-like of shape (n_samples,) or (n_samples, n_labels), default=None
            Classes, or a 0/1 matrix of labels. None takes a dataset's targets.
            NaN means that a label is not known.
        sample_weight : array-like of shape (n_samples,), default=None
            Each row's weight in the loss. Rows of weight zero are left out.
        groups : array-like of shape (n_samples,), default=None
            Rows of one group, such as a patient's, are never held out from each other.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        return super().fit(*_with_targets(X, y), sample_weight, groups=groups)

    def partial_fit(
        self,
        X: Any,
        y: ArrayLike | None = None,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Make one pass over a chunk of any size.

        Parameters
        ----------
        X : {array-like, sparse matrix, torch Dataset} of shape (n_samples, ...)
            The chunk. A dataset gives inputs, or pairs of an input and a target.
        y : array-like of shape (n_samples,) or (n_samples, n_labels), default=None
            Classes, or a 0/1 matrix of labels. None takes a dataset's targets.
            NaN means that a label is not known. A later call may add labels.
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

    def _may_encode(self) -> bool:
        """Only a module that is yet to get its width can take encoded rows."""
        is_open = not isinstance(self.module, nn.Module) or any(
            map(nn.parameter.is_lazy, self.module.parameters())
        )
        return is_open and self.input_shape is None

    def _keeps_numbers(self, table: Any, weights: Any) -> bool:
        return True

    def _check_training_X(self, X: Any, reset: bool, *args: Any) -> Any:
        if isinstance(X, DatasetRows):
            return self._check_X(X, reset)
        X = collected(to_host(X))
        if not _is_table(X) and np.asarray(X).ndim != 2:
            return self._check_X(X, reset)
        rows = super()._check_training_X(X, reset, *args)
        if self._encoder:
            self._row_shape = (self._encoder.width,)
        return rows

    def _check_X(self, X: Any, reset: bool = False) -> Any:
        """Flatten each row, after checking its shape against the module's."""
        if self._encoder:
            return super()._check_X(read_inputs(X) if is_dataset(X) else X)
        if isinstance(X, DatasetRows):
            self._check_X(np.zeros((1, *X.row_shape)), reset)
            return X
        rows: Any = read_inputs(X) if is_dataset(X) else collected(to_host(X))
        if not _is_table(rows):
            rows = np.asarray(rows)
        found = tuple(getattr(rows, "shape", ())[1:])
        if len(found) > 1:
            rows = rows.reshape(len(rows), math.prod(found))
        rows = super()._check_X(rows, reset)
        found = found or rows.shape[1:]  # for dicts
        if reset:
            given = self._checked_params()["input_shape"]
            self._row_shape = given or infer_input_shape(self.module, found)
        if rows.shape[0] and not _fits(found, self._row_shape):
            raise ValueError(
                f"The rows of X have shape {found}, which does not fit input_shape="
                f"{self._row_shape}. Pass that shape, channels first, or flat rows."
            )
        return rows

    def _auto_values(self, streaming: bool) -> State:
        steps = auto_steps(self._n_rows_seen, self._row_shape, streaming)
        return steps | {"limit_name": self._constraint.name}

    def _wanted_architecture(self, params: State) -> State:
        return super()._wanted_architecture(params) | _nested(vars(self))


def _is_table(X: Any) -> bool:
    return sparse.issparse(X) or is_events(X) or as_frame(X) is not None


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
