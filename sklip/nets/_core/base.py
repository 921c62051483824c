"""What all net estimators share: their input, their trainer, and saving.

A call goes down from `fit`, in the classifier's or regressor's mixin, through `_learn`
to the trainer, `net_`. A kind of net supplies the three abstract methods, and has the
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
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import nn

from sklip._base.estimator import SklipEstimator
from sklip._base.locks import reads
from sklip._base.saving import State, Upgrade, damaged
from sklip._input.inputs import draw_seed, require_y
from sklip._input.tables import read_numbers
from sklip._input.targets import prepare_y
from sklip.nets._core.batches import ArrayDataset
from sklip.nets._core.blueprints import check_unchanged
from sklip.nets._core.callbacks import load_callbacks, save_callbacks
from sklip.nets._core.devices import (
    CPU,
    default_device,
    is_worth_a_gpu,
    resolve_device,
    to_host,
)
from sklip.nets._core.fitted import FittedNet
from sklip.nets._core.losses import WeightedLoss
from sklip.nets._core.net import Net
from sklip.nets._core.outliers import Screen
from sklip.nets._core.runtime import seeded
from sklip.nets._core.settings import Settings
from sklip.nets._core.state import (
    add_outputs,
    layer_names,
    name_saved_layers,
    rename_layers,
)

_COUNTS = ("n_features_in_", "n_iter_", "_n_rows_seen", "_weight_seen")
_USUAL_MAGNITUDES = (1e-3, 1e5)


def _upgrade(state: State) -> None:
    if "net_" in state:
        name_saved_layers(state)
        state["net_"] = state["net_"] | {"trainable": {}}
        state.update(_screen=Screen().state(), _callback_states=None)


class BaseNet(SklipEstimator, metaclass=ABCMeta):
    """An estimator that holds a skorch net, and leaves all training to it."""

    net_: Net
    _blueprint: State
    _is_continuous = True
    #: With fewer, a dense net is faster on a CPU than a GPU can start its kernels.
    _fewest_weights_for_gpu = 150_000
    _fitted_keys = (*_COUNTS, "net_", "_blueprint", "_screen", "_callback_states")
    _upgrades = {1: Upgrade(step=_upgrade)}

    @abstractmethod
    def _settings(self, streaming: bool) -> Settings:
        """Check and return the parameters that may change between chunks."""

    @abstractmethod
    def _describe(self) -> State:
        """Check and return the others: the blueprint, which fixes the module's shape.

        It is plain data under the parameters' names, to which the base adds
        "input_shape" and "n_outputs". A chunk is refused if it has changed.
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
        self._forget_training()
        self._screen = Screen()

    def _forget_training(self) -> None:
        self.__dict__.pop("net_", None)
        self.n_iter_, self._n_rows_seen, self._weight_seen = 0, 0, 0.0

    def _check_training_data(
        self, X: Any, y: Any, sample_weight: Any, streaming: bool, classes: Any = None
    ) -> tuple[Any, Any]:
        """Return the checked `X` of a chunk, or of a fit, which starts afresh.

        With it comes `y`, which is yet to be checked, but has no gap at weight 0.
        """
        require_y(y)
        reset = not (streaming and hasattr(self, "net_"))
        if reset:
            self._reset()
        weights = to_host(sample_weight)
        rows = self._check_training_X(X, reset, weights)
        return rows, prepare_y(self, to_host(y), weights, reset=reset, classes=classes)

    def _check_training_X(self, X: Any, reset: bool, sample_weight: Any) -> Any:
        return self._check_X(X, reset)

    def _check_X(self, X: ArrayLike, reset: bool = False) -> Any:
        """Return `X` as a matrix, dense or CSR."""
        return read_numbers(self, to_host(X), reset=reset, dtype=np.float32)

    def _make_dataset(self, X: Any, y: np.ndarray, weights: np.ndarray) -> ArrayDataset:
        """Return the rows to learn: those that have a weight, and are not wild."""
        return self._weighted_rows(X, y, self._zero_wild_rows(X, weights))

    def _zero_wild_rows(
        self, X: Any, weights: np.ndarray, targets: np.ndarray | None = None
    ) -> np.ndarray:
        """Return `weights`, with 0 for each row that has a wild cell or target."""
        rows = np.flatnonzero(weights.reshape(len(weights), -1).any(axis=1))
        if not len(rows):
            if not hasattr(self, "net_"):
                raise ValueError("Every row has zero weight; at least one must count.")
            return weights
        # Trees, the one layer that is not continuous, see only the order of values.
        cells = X if self._is_continuous else None
        screen, names = self._screen, getattr(self, "feature_names_in_", None)
        self._screen, wild, was_misled = screen.apply(cells, targets, rows, names)
        # A model from format 1 has learned rows that its screen never saw.
        if was_misled and self._n_rows_seen <= screen.n_rows:
            self._forget_training()
        weights = weights.copy()
        weights[wild] = 0
        if self._screen.cells and not screen.n_rows:
            _warn_if_unscaled(self._screen.cells.scale)
        return weights

    def _weighted_rows(
        self, X: Any, y: np.ndarray, weights: np.ndarray
    ) -> ArrayDataset:
        """Drop rows of no weight, and bring the mean weight of all rows seen to 1."""
        row_weights = weights.reshape(len(weights), -1).mean(axis=1)
        kept = np.flatnonzero(row_weights)
        self._n_rows_seen += len(kept)
        self._weight_seen += float(row_weights.sum())
        factor = self._n_rows_seen / (self._weight_seen or 1)
        weights = (weights * factor).astype(np.float32)
        uneven = None if (weights == 1).all() else weights
        data = ArrayDataset(X, y, uneven, self._input_shape)
        data = data if len(kept) == len(data) else data.subset(kept)
        return data.to(self._choose_device())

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
            if self.random_state != self._blueprint["random_state"]:
                self.net_.rng_ = np.random.default_rng(draw_seed(self.random_state))
            held_out = self.net_.learn(data)
        self._blueprint = self._blueprint | {"random_state": self.random_state}
        self.n_iter_ = self.net_.history[-1]["epoch"]
        return held_out

    def _choose_device(self) -> torch.device:
        """Return where the net runs. "auto" takes a GPU only if that can be faster."""
        device = resolve_device(self.device)
        if self.device != "auto" or device == CPU:
            return device
        net = getattr(self, "net_", None)
        if net is None:
            self._blueprint = self._draw_up()
            net = self._build_net(0, CPU)
        is_large = is_worth_a_gpu(net.module_, self._fewest_weights_for_gpu)
        return device if is_large else CPU

    def _draw_up(self) -> State:
        """Return the blueprint that the parameters ask for."""
        sizes = {"input_shape": self._input_shape, "n_outputs": self._n_outputs}
        return sizes | self._describe() | {"random_state": self.random_state}

    def _provide_net(self, device: torch.device) -> None:
        """Build `net_` if there is none, and rebuild it if it is on another device."""
        wanted = self._draw_up()
        if not hasattr(self, "net_"):
            self._blueprint = wanted
            self.net_ = self._build_net(draw_seed(self.random_state), device)
            return
        self._blueprint = wanted | self._blueprint
        # A new seed is no new net: it takes over the order of rows and the dropout.
        seed = {"random_state": self._blueprint["random_state"]}
        check_unchanged(self._blueprint, wanted | seed)
        if device != self.net_.device:
            self._rebuild_net(device)

    def _build_net(self, seed: int, device: torch.device) -> Net:
        options = {key: self._blueprint[key] for key in ("input_shape", "n_outputs")}
        options.update(criterion=self._make_criterion(), device=device)
        # On the CPU one seed gives the same weights for any device. A user's module may
        # make tensors that are not moved with it.
        is_foreign = self._blueprint.get("module") is not None
        with seeded(seed, device), default_device(device if is_foreign else CPU):
            return self._make_net(self._blueprint, seed=seed, **options).initialize()

    def _make_criterion(self) -> WeightedLoss:
        return WeightedLoss(self._target_kind)

    def _rebuild_net(
        self, device: torch.device, moved: np.ndarray | None = None
    ) -> None:
        """Go on in a new net. If it has more outputs, the old ones are at `moved`."""
        # A module may draw tensors that are not in its state_dict, so the seed matters.
        state, net = self.net_.get_state(), self._build_net(self.net_.seed, device)
        if moved is not None:
            add_outputs(state, net.module_.state_dict(), moved)
        net.take_over(self.net_)
        net.set_state(state)
        self.net_ = net

    @reads
    def _fitted(self) -> FittedNet:
        check_is_fitted(self, "net_")
        return FittedNet(
            module=self.module_,
            input_shape=self._input_shape,
            n_outputs=self._n_outputs,
            device=self.net_.device,
            check_X=self._check_X,
            is_foreign=self._blueprint.get("module") is not None,
            is_continuous=self._is_continuous,
            classes=getattr(self, "classes_", None),
            temperature=getattr(self, "temperature_", 1.0),
            target_mean=getattr(self, "target_mean_", None),
            target_scale=getattr(self, "target_scale_", None),
            target_ndim=getattr(self, "_target_ndim", None),
        )

    def _pack(self, state: State) -> None:
        if "net_" in state:
            state["net_"] = self.net_.get_state()
            name_saved_layers(state)
            callbacks = getattr(self, "callbacks", None)
            state["_callback_states"] = save_callbacks(self.net_, callbacks)
        if "_screen" in state:
            state["_screen"] = self._screen.state()

    def _unpack(self, state: State) -> None:
        self._screen = Screen.from_state(state["_screen"])
        net = self.net_ = self._build_net(state["net_"]["seed"], CPU)
        device = CPU
        with suppress(ValueError):  # This machine may lack the device.
            device = self._choose_device()
        if device != CPU:
            net = self.net_ = self._build_net(net.seed, device)
        with suppress(ValueError):  # A bad parameter is refused by the next fit.
            net.configure(self._settings(streaming=False))
        names = {b: a for a, b in layer_names(net.module_.state_dict()).items()}
        try:
            net.set_state(rename_layers(state["net_"], names))
        except RuntimeError as error:
            raise damaged(type(self).__name__, str(error).rstrip(". ")) from error
        load_callbacks(net, self.__dict__.pop("_callback_states"))


def _warn_if_unscaled(largest: float) -> None:
    if largest > _USUAL_MAGNITUDES[1] or 0 < largest < _USUAL_MAGNITUDES[0]:
        warnings.warn(
            f"The largest value in X has magnitude {largest:.3g}, and a net learns "
            "badly without feature scaling. Scale the features to about 1, for example "
            "with StandardScaler.",
            UserWarning,
            stacklevel=2,
        )
