"""What all net estimators share: validation, weights and saving.

An estimator extends one of the classes in `targets`. It has the parameters
`device` and `random_state` (classifiers may add `class_weight`), and three hooks:

- `_describe` returns the blueprint: the plain data that fixes the module's shape.
- `_make_net` builds a `Net` from a blueprint, before a fit and again on loading.
- `_train` runs that net on the rows.
"""

import math
import warnings
from abc import ABCMeta, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import nn

from sklip._common.inputs import (
    draw_seed,
    require_y,
)
from sklip._common.state import SklipEstimator
from sklip.nets._core.batches import Rows
from sklip.nets._core.losses import TargetKind, WeightedLoss
from sklip.nets._core.net import Net, non_finite_error
from sklip.nets._core.runtime import DoublePrecision, resolve_device, seeded

Blueprint = dict[str, Any]

_STREAM_HISTORY = 100
_VALUES_PER_PREDICTION_BATCH = 2**18
_USUAL_MAGNITUDES = (1e-3, 1e5)


class BaseNet(SklipEstimator, metaclass=ABCMeta):
    """An estimator around a skorch net."""

    device: str | torch.device
    random_state: Any
    net_: Net

    @abstractmethod
    def _describe(self, X: Any, n_outputs: int) -> Blueprint:
        """Return what `_make_net` needs, since parameters may change after a fit.

        The base adds "n_outputs", and "input_shape" if it is left out.
        """

    @abstractmethod
    def _make_net(self, blueprint: Blueprint, **settings: Any) -> Net:
        """Return `Net(module, ..., **settings)`. Torch's generator is seeded here."""

    @abstractmethod
    def _train(self, rows: Rows, *, streaming: bool) -> None:
        """Train `net_`: one pass if `streaming`, else a whole fit."""

    @abstractmethod
    def _target_kind(self) -> TargetKind: ...

    def _check_parameters(self) -> None:
        """Raise if a parameter is invalid."""

    def _check_X(self, X: ArrayLike, *, reset: bool) -> Any:
        """Return `X` as a two-dimensional array or CSR matrix for the module."""
        with np.errstate(over="ignore"):
            X = validate_data(
                self, X, reset=reset, accept_sparse="csr", dtype=np.float32, order="C"
            )
        if reset:
            _warn_if_unscaled(X)
        return X

    @property
    def module_(self) -> nn.Module:
        """The trained torch module, in evaluation mode."""
        return self.net_.module_

    @property
    def _input_shape(self) -> tuple[int, ...]:
        """The shape of one row as `module_` takes it."""
        return tuple(self._blueprint["input_shape"])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _begin(self, X: ArrayLike, y: object, *, reset: bool) -> Any:
        """Check the parameters and return the checked `X` of a fit or a chunk."""
        self._check_parameters()
        resolve_device(self.device)
        require_y(y)
        if reset:
            self._forget_fit()
            self._n_rows_seen, self._weight_seen = 0, 0.0
        return self._check_X(X, reset=reset)

    def _learn(
        self,
        X: Any,
        targets: np.ndarray,
        weights: np.ndarray,
        n_outputs: int,
        *,
        streaming: bool,
        prepare: Callable[[], None] = lambda: None,
    ) -> None:
        """Train on checked data, with a new net unless there is one.

        `prepare` changes an existing net first, and a failure undoes that too.
        """
        device = resolve_device(self.device)
        if hasattr(self, "net_"):
            if device != self.net_.device:
                self.net_ = self._restore_net(self.net_.get_state(), device)
            with self._undo_on_failure():
                prepare()
                self._run(self._make_rows(X, targets, weights), streaming)
            return
        if not weights.any():
            raise ValueError("Every row has zero weight; at least one must count.")
        common = {"input_shape": X.shape[1:], "n_outputs": n_outputs}
        self._blueprint = common | self._describe(X, n_outputs)
        self.net_ = self._start_net(draw_seed(self.random_state), device)
        self._run(self._make_rows(X, targets, weights), streaming)

    def _make_rows(self, X: Any, targets: np.ndarray, weights: np.ndarray) -> Rows:
        """Drop rows of no weight, and bring the mean weight of all rows seen to 1."""
        row_weights = weights.reshape(len(weights), -1).mean(axis=1)
        kept = np.flatnonzero(row_weights)
        self._n_rows_seen += len(kept)
        self._weight_seen += float(row_weights.sum())
        weights = (weights * (self._n_rows_seen / self._weight_seen)).astype(np.float32)
        uneven = None if (weights == 1).all() else weights
        rows = Rows(X, targets, uneven, self._input_shape)
        return rows if len(kept) == len(rows) else rows.subset(kept)

    def _run(self, rows: Rows, streaming: bool) -> None:
        if not len(rows):
            return
        self.net_.streaming = streaming
        self._train(rows, streaming=streaming)
        # An overflow in the last step, or in running statistics, escapes the loss.
        tensors = (*self.module_.parameters(), *_running_variances(self.module_))
        if not all(tensor.isfinite().all() for tensor in tensors):
            raise non_finite_error("The weights overflowed")
        self.n_iter_ = self.net_.history[-1]["epoch"]
        if streaming:
            del self.net_.history[:-_STREAM_HISTORY]

    @contextmanager
    def _undo_on_failure(self) -> Iterator[None]:
        """Put `net_`, which trains in place, back as it was if the block raises."""
        state = self.net_.get_state()
        try:
            yield
        except BaseException:
            self.net_.set_state(state)
            raise

    def _start_net(self, seed: int, device: torch.device) -> Net:
        criterion = WeightedLoss(self._target_kind())
        with seeded(seed, device):
            net = self._make_net(
                self._blueprint, criterion=criterion, device=device, seed=seed
            ).initialize()
        net.n_outputs_ = self._blueprint["n_outputs"]
        net.input_shape_ = self._input_shape
        return net

    def _restore_net(self, state: dict[str, Any], device: torch.device) -> Net:
        # A module may draw tensors that are not in its state_dict, so the seed matters.
        net = self._start_net(state["seed"], device)
        net.set_state(state)
        return net

    def _batches(self, X: ArrayLike) -> Iterator[torch.Tensor]:
        """Check `X`, and yield it in order as inputs of `module_`."""
        check_is_fitted(self, "net_")
        rows = Rows(self._check_X(X, reset=False), shape=self._input_shape)
        size = _VALUES_PER_PREDICTION_BATCH // math.prod(self._input_shape)
        batches = rows.to(self.net_.device).batches(min(max(size, 16), 4096))
        return (batch[0] for batch in batches)

    def _outputs(self, X: ArrayLike, module: nn.Module | None = None) -> np.ndarray:
        """Return float64 outputs of `module_`, or of a `module` with its inputs."""
        batches = self._batches(X)
        module = self.module_ if module is None else module
        if module.training:
            module.eval()
        outputs = []
        for inputs in batches:
            with torch.no_grad(), DoublePrecision(narrow=self._has_foreign_module()):
                outputs.append(module(inputs))
        return torch.cat(outputs).double().cpu().numpy()

    def _has_foreign_module(self) -> bool:
        """Tell whether `module_` may run code that sklip knows nothing about."""
        return False

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if "net_" in state:
            state["net_"] = self.net_.get_state()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "net_" in state:
            try:
                device = resolve_device(self.device)
            except ValueError:
                device = torch.device("cpu")
            self.net_ = self._restore_net(state["net_"], device)


def _running_variances(module: nn.Module) -> list[torch.Tensor]:
    return [b for name, b in module.named_buffers() if name.endswith("running_var")]


def _warn_if_unscaled(X: Any) -> None:
    values = X.data if sparse.issparse(X) else X
    largest = max(values.max(initial=0), -values.min(initial=0))
    if largest > _USUAL_MAGNITUDES[1] or 0 < largest < _USUAL_MAGNITUDES[0]:
        warnings.warn(
            f"The largest value in X has magnitude {largest:.3g}, and a net learns "
            "badly without feature scaling. Scale the features to about 1, for example "
            "with StandardScaler.",
            UserWarning,
            stacklevel=2,
        )
