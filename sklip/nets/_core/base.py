"""What all net estimators share: reading rows, holding a trainer, and saving.

A kind of net names its `_trainer` and the parameters that fix its architecture, and
says what "auto" stands for. The trainer gets both as plain values.
"""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import nn

from sklip._base.estimator import SklipEstimator
from sklip._base.locks import reads
from sklip._base.params import BOOL, CHECKED_WITH_DATA, Rules
from sklip._base.plain import damaged
from sklip._base.saving import State
from sklip._base.warning import warn_user
from sklip._input.encoder import Encoder, has_only_numbers
from sklip._input.groups import check_groups, merge_copies
from sklip._input.inputs import draw_seed, require_y
from sklip._input.outliers import OutlierDetector
from sklip._input.tables import read_numbers, read_table
from sklip._input.targets import read_y
from sklip.nets._core.batches import ArrayDataset, row_weights
from sklip.nets._core.callbacks import load_callbacks, save_callbacks
from sklip.nets._core.datasets import DatasetRows
from sklip.nets._core.devices import CPU, choose_device, to_host
from sklip.nets._core.fitted import FittedNet
from sklip.nets._core.net import Net
from sklip.nets._core.outliers import find_outliers, largest_cells
from sklip.nets._core.runtime import torch_defaults
from sklip.nets._core.settings import RULES
from sklip.nets._core.state import add_outputs, layer_names, rename_layers

_USUAL_MAGNITUDES = (1e-3, 1e5)
_LEAST_RATE_SHARE = 0.1
_FEW_ROWS, _FEWEST_ROWS_TO_CAP = 4, 100


class BaseNet(SklipEstimator):
    """An estimator that holds a skorch net, and leaves all training to it."""

    net_: Net
    _trainer: ClassVar[type[Net]]
    #: The parameters that `net_` is built from, which a chunk cannot change.
    _architecture_keys: ClassVar[tuple[str, ...]] = ("hidden_layer_sizes",)
    _architecture: State
    #: The `random_state` from which the net last took its generator.
    _seeded_by: Any
    _outliers: OutlierDetector | None
    #: None if the module takes the columns as they are.
    _encoder: Encoder | None
    _advice_for_raw_tables = "For text, times or gaps, fit with encode=True."
    _is_continuous = True
    #: With fewer, a dense net is faster on a CPU than a GPU can start its kernels.
    _fewest_weights_for_gpu = 150_000

    _parameter_rules: ClassVar[Rules] = {
        **RULES,
        "encode": ["auto", BOOL],
        "categorical_features": CHECKED_WITH_DATA,
    }
    _saved_types = {"_outliers": OutlierDetector | None, "_encoder": Encoder | None}
    _fitted_keys: ClassVar[Any] = (
        *("n_features_in_", "n_iter_", "_n_rows_seen", "_weight_seen", "_outliers"),
        *("net_", "_architecture", "_seeded_by", "_callback_states", "_n_rows_fitted"),
        "_encoder",
    )

    @property
    def module_(self) -> nn.Module:
        """The trained torch module, in evaluation mode."""
        return self.net_.module_

    @property
    def _input_shape(self) -> tuple[int, ...]:
        return (self._encoder.width if self._encoder else self.n_features_in_,)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self._may_encode()
        return tags

    def _auto_values(self, streaming: bool) -> State:
        """Return what each "auto" stands for, and settings that have no parameter."""
        raise NotImplementedError

    def _params(self, streaming: bool = False) -> State:
        """Return the checked parameters for a fit or a chunk, with "auto" resolved."""
        params = self._checked_params()
        auto = self._auto_values(streaming).items()
        params = params | {k: v for k, v in auto if params.get(k, "auto") == "auto"}
        params["n_rows_seen"] = self._n_rows_seen
        if streaming:
            params.update(max_epochs=1, early_stopping=False, verbose=False)
            # A fit has settled, and the full rate would undo that. So the rate comes
            # back only as the stream's share of all rows grows.
            streamed = 1 - self._n_rows_fitted / max(self._n_rows_seen, 1)
            params["rate_share"] = max(streamed**2, _LEAST_RATE_SHARE)
        return params | {"streaming": streaming, "label": type(self).__name__}

    def _wanted_architecture(self, params: State) -> State:
        return {
            "input_shape": params.get("input_shape") or self._input_shape,
            "n_outputs": self._n_outputs,
            "target_kind": self._target_kind,
        } | {key: params[key] for key in self._architecture_keys}

    def _read(
        self, X: Any, y: Any, sample_weight: Any, streaming: bool, classes: Any = None
    ) -> tuple[Any, Any, Any]:
        """Return the checked `X` of a chunk, or of a fit, which starts afresh.

        With it come `y`, yet to be checked, and its unknown cells, as from `read_y`.
        """
        require_y(y)
        reset = not (streaming and hasattr(self, "net_"))
        if reset:
            self._forget_fit()
            self._forget_training()
            self._outliers = self._encoder = None
        weights = to_host(sample_weight)
        rows = self._check_training_X(X, reset, weights, streaming)
        is_whole = not streaming and classes is None  # A fold may lack a class.
        return rows, *read_y(
            self, to_host(y), weights, reset=reset, is_whole=is_whole, classes=classes
        )

    def _may_encode(self) -> bool:
        """Tell whether a new net encodes a table, at least one that needs it."""
        return bool(getattr(self, "encode", False))

    def _keeps_numbers(self, table: Any, weights: Any) -> bool:
        """Tell whether `encode="auto"` leaves a first table of numbers as it is."""
        return False

    def _check_training_X(
        self, X: Any, reset: bool, sample_weight: Any, streaming: bool
    ) -> Any:
        """As `_check_X`, after the encoder, if there is to be one, has learned `X`."""
        known, wanted = self._encoder, self._checked_params().get("encode", "auto")
        if not reset and wanted != "auto":
            _check_unchanged({"encode": known is not None}, {"encode": wanted})
        listed = getattr(self, "categorical_features", "from_dtype")
        if not (reset or known) and np.ndim(listed) and np.size(listed):
            raise ValueError(
                "categorical_features needs a net that encodes, and this one was built "
                "on plain numbers. Set it back, or call fit to start afresh."
            )
        if not (self._may_encode() if reset else known):
            return self._check_X(X, reset)
        table, schema = read_table(
            self,
            to_host(X),
            known.schema if known else None,
            learn=True,
            weights=sample_weight,
            is_whole=not streaming,
            compact=True,
            categorical_features=listed,
        )
        if known:
            self._encoder = known.after(table, schema, sample_weight)
        elif (
            wanted == "auto"
            and has_only_numbers(table, schema)
            and self._keeps_numbers(table, sample_weight)
        ):
            return self._check_X(X, reset)
        else:
            self._encoder = Encoder.fit(table, schema, sample_weight, streaming)
        return self._encoder.encode(table)

    def _read_table(self, X: ArrayLike) -> Any:
        """Return `X` as the table that the encoder takes."""
        assert self._encoder is not None
        return self._encoder.read(self, to_host(X))

    def _check_X(self, X: ArrayLike, reset: bool = False) -> Any:
        """Return `X` as the module's inputs, dense or CSR."""
        if self._encoder:
            return self._encoder.encode(self._read_table(X))
        return read_numbers(self, to_host(X), reset=reset, dtype=np.float32)

    def _forget_training(self) -> None:
        self.__dict__.pop("net_", None)
        self.n_iter_, self._n_rows_seen, self._weight_seen = 0, 0, 0.0
        self._n_rows_fitted = 0

    def _tame_rows(
        self, X: Any, weights: np.ndarray, targets: np.ndarray | None = None
    ) -> np.ndarray:
        """Return `weights` under which no single row can swamp the others."""
        return self._cap_weights(self._zero_outliers(X, weights, targets))

    def _zero_outliers(self, X: Any, weights: np.ndarray, targets: Any) -> np.ndarray:
        """Return `weights`, with 0 for each row that has an outlying cell or target."""
        rows = np.flatnonzero(row_weights(weights))
        if not len(rows):
            if not hasattr(self, "net_"):
                raise ValueError(
                    "Every row has zero weight or no known target; at least one must "
                    "count."
                )
            return weights
        # Encoded cells are bounded, and trees see only the order of values.
        is_exposed = self._is_continuous and not self._encoder
        sizes = largest_cells(X)[rows] if is_exposed else None
        if sizes is None and targets is None:
            return weights
        before, targets = self._outliers, None if targets is None else targets[rows]
        self._outliers, is_outlier, learned_one = find_outliers(before, sizes, targets)
        # Starting again must cost no more than the few rows that the detector has seen.
        if before and learned_one and self._n_rows_seen <= before.n_rows:
            self._forget_training()
        if sizes is not None and not hasattr(self, "net_"):
            _warn_if_unscaled(sizes[~is_outlier].max())
        weights = weights.copy()
        weights[rows[is_outlier]] = 0
        return weights

    def _cap_weights(self, weights: np.ndarray) -> np.ndarray:
        """Let none of the few heaviest rows outweigh all other rows together.

        Such a row is fitted closely anyway. With more weight, it would shrink the
        targets' scale to nothing, and its noise would drown the others' gradients.
        """
        by_row = row_weights(weights)
        if self._n_rows_seen + np.count_nonzero(by_row) < _FEWEST_ROWS_TO_CAP:
            return weights
        cap = self._weight_seen + np.sort(by_row)[:-_FEW_ROWS].sum()
        return (weights.T * (cap / np.maximum(by_row, cap))).T

    def _as_dataset(
        self, X: Any, y: Any, weights: np.ndarray, streaming: bool, groups: Any = None
    ) -> ArrayDataset:
        """Drop rows of no weight, and bring the mean weight of all rows seen to 1."""
        by_row = row_weights(weights)
        kept = np.flatnonzero(by_row)
        self._n_rows_seen += len(kept)
        self._weight_seen += float(by_row.sum())
        factor = self._n_rows_seen / (self._weight_seen or 1)
        weights = (weights * factor).astype(np.float32)
        uneven = None if (weights == 1).all() else weights
        data = ArrayDataset(X, y, uneven, self._input_shape, groups)
        data = data if len(kept) == len(data) else data.subset(kept)
        return data.to(self._choose_device(streaming))

    def _choose_device(self, streaming: bool = True) -> torch.device:
        def get_module() -> nn.Module:
            if hasattr(self, "net_"):
                return self.module_
            architecture = self._wanted_architecture(self._params(streaming))
            return self._trainer.build(architecture, 0, CPU).module_

        return choose_device(self.device, get_module, self._fewest_weights_for_gpu)

    def _train(
        self,
        data: ArrayDataset,
        streaming: bool,
        prepare: Callable[[nn.Module], None] = lambda module: None,
    ) -> ArrayDataset | None:
        """Train `net_`, or a new one if there is none, and return the held-out rows.

        `net_.held_out_outputs` scores those. `prepare` changes the module first, and a
        failure undoes that with the training.
        """
        params, is_new = self._params(streaming), not hasattr(self, "net_")
        net = self._provide_net(params, data.device)
        if not len(data):
            return None
        with nullcontext() if is_new else net.undo_on_failure():
            prepare(net.module_)
            net.configure(params)
            if self.random_state != self._seeded_by:  # For the row order and dropout.
                net.rng_ = np.random.default_rng(draw_seed(self.random_state))
            held_out = net.learn(data)
        self._seeded_by, self.n_iter_ = self.random_state, net.history[-1]["epoch"]
        if not streaming:
            self._n_rows_fitted = self._n_rows_seen
        return held_out

    def _provide_net(self, params: State, device: torch.device) -> Net:
        """Build `net_` if there is none, and rebuild it if it is on another device."""
        wanted = self._wanted_architecture(params)
        if not hasattr(self, "net_"):
            self._architecture, self._seeded_by = wanted, self.random_state
            self.net_ = self._trainer.build(
                wanted, draw_seed(self.random_state), device
            )
        else:
            _check_unchanged(self._architecture, wanted)
            if device != self.net_.device:
                self._rebuild_net(device)
        return self.net_

    def _rebuild_net(
        self, device: torch.device, moved: np.ndarray | None = None
    ) -> None:
        """Go on in a new net. If it has more outputs, the old ones are at `moved`."""
        # A module may draw tensors that are not in its state_dict, so the seed matters.
        net = self._trainer.build(self._architecture, self.net_.seed, device)
        state = self.net_.get_state()
        if moved is not None:
            # A new class takes its probability from the old ones, so it starts low.
            gap = 2 * (self._target_kind == "classes")
            add_outputs(state, net.module_.state_dict(), moved, gap)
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
            encoder=self._encoder,
            read_table=self._read_table,
            schema=self._encoder.schema if self._encoder else vars(self).get("_schema"),
            is_foreign=self._architecture.get("module") is not None,
            is_continuous=self._is_continuous,
            classes=getattr(self, "classes_", None),
            temperature=getattr(self, "temperature_", 1.0),
            target_mean=getattr(self, "target_mean_", None),
            target_scale=getattr(self, "target_scale_", None),
            target_ndim=getattr(self, "_target_ndim", None),
            norm=getattr(self, "norm", 2),
            limit=(self.net_.settings_.limit_name, self.net_.settings_.limit),
        )

    def _pack(self, state: State) -> None:
        if "net_" in state:
            net = self.net_.get_state()
            state["net_"] = rename_layers(net, layer_names(net["module"]))
            state["_callback_states"] = save_callbacks(self.net_, self.callbacks)

    @torch_defaults()
    def _unpack(self, state: State) -> None:
        architecture, seed = self._architecture, state["net_"]["seed"]
        net = self.net_ = self._trainer.build(architecture, seed, CPU)
        device = CPU
        with suppress(ValueError):  # This machine may lack the device.
            device = self._choose_device()
        if device != CPU:
            net = self.net_ = self._trainer.build(architecture, seed, device)
        with suppress(ValueError):  # A bad parameter is refused by the next fit.
            net.configure(self._params())
        names = {b: a for a, b in layer_names(net.module_.state_dict()).items()}
        try:
            net.set_state(rename_layers(state["net_"], names))
        except RuntimeError as error:
            raise damaged(type(self).__name__, str(error).rstrip(". ")) from error
        load_callbacks(net, self.__dict__.pop("_callback_states"))


def merge_rows(
    X: Any, y: np.ndarray, weights: np.ndarray, groups: Any
) -> tuple[np.ndarray, np.ndarray | None]:
    """Do `merge_copies` for any rows that a net takes, and for unchecked `groups`."""
    X = X.summaries() if isinstance(X, DatasetRows) else X
    return merge_copies(X, y, weights, check_groups(to_host(groups), len(y)))


def _check_unchanged(built: State, wanted: State) -> None:
    """Refuse a parameter that differs from the one that the net was built with."""
    for name in built | wanted:
        old, new = built.get(name), wanted.get(name)
        if old is not new and not _is_equal(old, new):
            raise ValueError(
                f"{name} cannot change between calls of partial_fit: the net was built "
                f"with {old!r}, and it is now {new!r}. Set it back, or call fit to "
                "start afresh."
            )


def _is_equal(old: Any, new: Any) -> bool:
    if isinstance(old, float) != isinstance(new, float):
        return False  # max_features=1 is one feature, and 1.0 is all of them.
    if hasattr(old, "shape") or hasattr(new, "shape"):
        return np.array_equal(old, new)
    return bool(old == new)


def _warn_if_unscaled(largest: float) -> None:
    if largest > _USUAL_MAGNITUDES[1] or 0 < largest < _USUAL_MAGNITUDES[0]:
        warn_user(
            f"The largest value in X has magnitude {largest:.3g}, and a net learns "
            "badly without feature scaling. Scale the features to about 1, or set "
            "encode=True if the net has it."
        )
