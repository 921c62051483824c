"""What all net estimators share: their input, their trainer, and saving.

A call goes down from `fit`, in one of the mixins of `targets`, through `_learn` to the
trainer, `net_`. A kind of net supplies the three abstract methods, and has the
parameters `device`, `random_state` and `verbose`.
"""

import warnings
from abc import ABCMeta, abstractmethod
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import nn

from sklip._common.formats import State, Upgrade, damaged
from sklip._common.inputs import draw_seed, require_y
from sklip._common.state import SklipEstimator
from sklip.nets._core.batches import ArrayDataset
from sklip.nets._core.devices import resolve_device
from sklip.nets._core.fitted import FittedNet
from sklip.nets._core.losses import WeightedLoss
from sklip.nets._core.net import Net
from sklip.nets._core.runtime import seeded
from sklip.nets._core.settings import Settings
from sklip.nets._core.state import layer_names, name_saved_layers, rename_layers

_COUNTS = ("n_features_in_", "n_iter_", "_n_rows_seen", "_weight_seen")
_USUAL_MAGNITUDES = (1e-3, 1e5)


class BaseNet(SklipEstimator, metaclass=ABCMeta):
    """An estimator that holds a skorch net, and leaves all training to it."""

    net_: Net
    _is_continuous = True
    _fitted_keys = (*_COUNTS, "net_", "_blueprint")
    _upgrades = {1: Upgrade(step=name_saved_layers)}

    @abstractmethod
    def _settings(self, streaming: bool) -> Settings:
        """Check and return the parameters that may change between chunks."""

    @abstractmethod
    def _describe(self) -> State:
        """Check and return the others: the blueprint, which fixes the module's shape.

        It is plain data, to which the base adds "input_shape" and "n_outputs".
        """

    @abstractmethod
    def _make_net(self, blueprint: State, **options: Any) -> Net:
        """Return `Net(module, ..., **options)`, for a fit and again on loading."""

    @property
    def module_(self) -> nn.Module:
        """The trained torch module, in evaluation mode."""
        return self.net_.module_

    @property
    def _input_shape(self) -> tuple[int, ...]:
        return (self.n_features_in_,)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _reset(self) -> None:
        self._forget_fit()
        self.n_iter_, self._n_rows_seen, self._weight_seen = 0, 0, 0.0

    def _check_training_X(self, X: ArrayLike, y: object, streaming: bool) -> Any:
        """Return the checked `X` of a chunk, or of a fit, which starts afresh."""
        require_y(y)
        reset = not (streaming and hasattr(self, "net_"))
        if reset:
            self._reset()
        return self._check_X(X, reset=reset, learn=True)

    def _check_X(self, X: ArrayLike, reset: bool = False, learn: bool = False) -> Any:
        """Return `X` as a matrix, dense or CSR. `learn` marks training rows."""
        with np.errstate(over="ignore"):  # The infinity that results gets an error.
            X = validate_data(
                self, X, reset=reset, accept_sparse="csr", dtype=np.float32, order="C"
            )
        if reset:
            _warn_if_unscaled(X)
        return X

    def _make_dataset(self, X: Any, y: np.ndarray, weights: np.ndarray) -> ArrayDataset:
        """Drop rows of no weight, and bring the mean weight of all rows seen to 1."""
        row_weights = weights.reshape(len(weights), -1).mean(axis=1)
        kept = np.flatnonzero(row_weights)
        self._n_rows_seen += len(kept)
        self._weight_seen += float(row_weights.sum())
        if not self._n_rows_seen:
            raise ValueError("Every row has zero weight; at least one must count.")
        weights = (weights * (self._n_rows_seen / self._weight_seen)).astype(np.float32)
        uneven = None if (weights == 1).all() else weights
        data = ArrayDataset(X, y, uneven, self._input_shape)
        data = data if len(kept) == len(data) else data.subset(kept)
        return data.to(resolve_device(self.device))

    def _learn(
        self,
        data: ArrayDataset,
        streaming: bool,
        prepare: Callable[[nn.Module], None] = lambda module: None,
    ) -> ArrayDataset | None:
        """Train `net_`, or a new one if there is none, and return the held-out rows.

        `prepare` changes the module first. A failure undoes that with the training.
        """
        settings, is_new = self._settings(streaming), not hasattr(self, "net_")
        self._provide_net(data.device)
        if not len(data):
            return None
        with nullcontext() if is_new else self.net_.undo_on_failure():
            prepare(self.module_)
            self.net_.configure(settings)
            held_out = self.net_.learn(data)
        self.n_iter_ = self.net_.history[-1]["epoch"]
        return held_out

    def _provide_net(self, device: torch.device) -> None:
        """Build `net_` if there is none, and rebuild it if it is on another device."""
        sizes = {"input_shape": self._input_shape, "n_outputs": self._n_outputs}
        blueprint = sizes | self._describe()
        if not hasattr(self, "net_"):
            self._blueprint = blueprint
            self.net_ = self._build_net(draw_seed(self.random_state), device)
        elif device != self.net_.device:
            self._restore_net(self.net_.get_state(), device)

    def _build_net(self, seed: int, device: torch.device) -> Net:
        options = {key: self._blueprint[key] for key in ("input_shape", "n_outputs")}
        options.update(criterion=WeightedLoss(self._target_kind), device=device)
        with seeded(seed, device):
            return self._make_net(self._blueprint, seed=seed, **options).initialize()

    def _restore_net(self, state: State, device: torch.device) -> None:
        # A module may draw tensors that are not in its state_dict, so the seed matters.
        net = self._build_net(state["seed"], device)
        with suppress(ValueError):  # A bad parameter is refused by the next fit.
            net.configure(self._settings(streaming=False))
        names = layer_names(net.module_.state_dict())
        try:
            net.set_state(rename_layers(state, {b: a for a, b in names.items()}))
        except RuntimeError as error:
            raise damaged(type(self).__name__, str(error).rstrip(". ")) from error
        self.net_ = net

    def _fitted(self) -> FittedNet:
        check_is_fitted(self, "net_")
        return FittedNet(
            module=self.module_,
            input_shape=self._input_shape,
            device=self.net_.device,
            check_X=self._check_X,
            is_foreign=self._blueprint.get("module") is not None,
            is_continuous=self._is_continuous,
            classes=getattr(self, "classes_", None),
            temperature=getattr(self, "temperature_", 1.0),
            target_mean=getattr(self, "target_mean_", None),
            target_scale=getattr(self, "target_scale_", None),
        )

    def _pack(self, state: State) -> None:
        if "net_" in state:
            state["net_"] = self.net_.get_state()
            name_saved_layers(state)

    def _unpack(self, state: State) -> None:
        device = torch.device("cpu")
        with suppress(ValueError):  # This machine may lack the device.
            device = resolve_device(self.device)
        self._restore_net(state["net_"], device)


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
