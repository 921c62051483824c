"""What the SGT network classifier and regressor share."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from skorch.callbacks import Callback

from sklip._common.params import check_bool, check_int, check_option, check_real
from sklip._common.progress import progress_bar
from sklip._common.tables import Vocabulary
from sklip.nets._core import (
    BaseNet,
    Blueprint,
    Progress,
    Rows,
    copy_callbacks,
    watching_held_out_rows,
)
from sklip.nets._sgt.inputs import encode, rows_for_bins
from sklip.nets._sgt.layer import SGTLayer
from sklip.nets._sgt.sizes import (
    Sizes,
    auto_sizes,
    gathering_stride,
    given_sizes,
    head_sizes,
)
from sklip.nets._sgt.stopping import (
    KeepBestTrees,
    OverfitGuard,
    constant_outputs,
    drop_histograms,
    without_histograms,
)
from sklip.nets._sgt.trainer import TreeNet, TreeNetwork, annealed

# A stream never cools down, so it runs at this share of the peak learning rates.
_STREAM_PACE = 0.3
# Later passes over the same rows add nothing to the evidence for a split.
_FRESH_PASSES = 3
# Fewer rows have none to spare, and more are passed over too seldom to be memorised.
_WATCHED_SIZES = range(250, 20_001)
_FEWEST_HELD_OUT = 50


class BaseSGTNetwork(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseNet):
    """A layer of trees under an MLP, on raw tables."""

    n_estimators: int
    hidden_layer_sizes: Sequence[int] | int | str
    categorical_features: Any
    passthrough: bool
    max_features: Any
    max_bins: Any
    grace_period: int
    delta: float
    second_order: bool
    leaf_learning_rate: float
    learning_rate: float
    early_stopping: bool | str
    validation_fraction: float
    n_iter_no_change: int
    max_memory_mb: float
    callbacks: Sequence[Any] | None
    verbose: bool | int
    _vocabulary: Vocabulary
    _blank: list[int]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        """Each feature's share of the loss that the trees' splits have saved."""
        check_is_fitted(self, "net_")
        return self._layer.feature_importances_

    def transform(self, X: ArrayLike) -> NDArray[np.float64]:
        """Return the learned representation: the output of each tree.

        Parameters
        ----------
        X : {array-like, dataframe, sparse matrix} of shape (n_samples, n_features)
            Rows to transform.

        Returns
        -------
        outputs : ndarray of shape (n_samples, n_estimators)
            The value of the leaf that each row reaches in each tree.
        """
        check_is_fitted(self, "net_")
        return self._outputs(X, self._layer)

    @property
    def _layer(self) -> SGTLayer:
        return self.net_.module_.trees

    @property
    def _n_features_out(self) -> int:
        return self._layer.n_estimators

    def _check_parameters(self) -> None:
        """Check all but the layer's own parameters, which it checks itself."""
        head_sizes(self.hidden_layer_sizes, 1)
        for name in ("passthrough", "second_order"):
            check_bool(name, getattr(self, name))
        if isinstance(self.early_stopping, str):
            check_option("early_stopping", self.early_stopping, ("auto",))
        else:
            check_bool("early_stopping", self.early_stopping)
        given_sizes(self)
        check_real("learning_rate", self.learning_rate, 0)
        check_real("leaf_learning_rate", self.leaf_learning_rate, 0, closed="left")
        check_real("validation_fraction", self.validation_fraction, 0, 1)
        check_int("n_iter_no_change", self.n_iter_no_change, 1)

    def _begin(self, X: ArrayLike, y: object, *, reset: bool) -> Any:
        self._learns_categories = True
        table = super()._begin(X, y, reset=reset)
        self._learns_categories = False
        return table

    def _check_X(self, X: ArrayLike, *, reset: bool) -> Any:
        known = None if reset else (self._vocabulary, self._blank)
        table, known = encode(self, X, known, learn=self._learns_categories)
        if self._learns_categories:
            self._vocabulary, self._blank = known
        return table

    def _describe(self, X: Any, n_outputs: int) -> Blueprint:
        return {
            "layer": {
                "n_features": X.shape[1],
                "n_estimators": self.n_estimators,
                "categorical_features": sorted(self._vocabulary),
                "max_features": self.max_features,
                "max_bins": self.max_bins,
            },
            "hidden_layer_sizes": head_sizes(self.hidden_layer_sizes, n_outputs),
            "passthrough": bool(self.passthrough),
            "second_order": bool(self.second_order),
        }

    def _make_net(self, blueprint: Blueprint, **settings: Any) -> TreeNet:
        module = TreeNetwork(
            SGTLayer(**blueprint["layer"]),
            blueprint["hidden_layer_sizes"],
            blueprint["n_outputs"],
            blueprint["passthrough"],
        )
        return TreeNet(
            module,
            optimizer=torch.optim.AdamW,
            optimizer__lr=self.learning_rate,
            optimizer__fused=True,
            callbacks=copy_callbacks(self.callbacks),
            **settings,
        )

    def _train(self, rows: Rows, *, streaming: bool) -> None:
        net = self.net_
        outputs = self._blueprint["n_outputs"], self._target_kind()
        sizes = auto_sizes(self._n_rows_seen, *outputs, streaming)
        sizes = sizes._replace(**given_sizes(self))
        self._prepare_layer(rows, sizes, streaming)
        net.batch_size, net.bare_adam = sizes.batch_size, not self.callbacks
        net.optimizer_.param_groups[0]["weight_decay"] = sizes.weight_decay
        net.plan(self.learning_rate, self.leaf_learning_rate, sizes.dropout)
        epochs = 1 if streaming else sizes.max_epochs
        with progress_bar(self.verbose, epochs, type(self).__name__, "epoch") as bar:
            if streaming:
                net.paces_ = itertools.repeat(_STREAM_PACE)
                net.run(rows, epochs=1, callbacks=[Progress(bar)])
            else:
                net.module_.offset.copy_(constant_outputs(rows, *outputs))
                self._run_fit(rows, epochs, Progress(bar))
                drop_histograms(self._layer)

    def _run_fit(self, rows: Rows, epochs: int, progress: Progress) -> None:
        """Train on one schedule, holding rows out for none, half or all of it."""
        net, train, valid, fraction = self.net_, rows, None, self.validation_fraction
        n_watched = epochs if self.early_stopping else 0
        if self.early_stopping == "auto" and not watching_held_out_rows(net.callbacks_):
            is_watched = len(rows) in _WATCHED_SIZES and epochs >= 4
            n_watched = epochs // 2 if is_watched else 0
            fraction = max(fraction, _FEWEST_HELD_OUT / len(rows))
        callbacks: list[Callback] = [progress]
        if n_watched:
            train, valid = rows.split(fraction, net.rng_)
            callbacks.append(
                KeepBestTrees(self.n_iter_no_change)
                if n_watched == epochs
                else OverfitGuard(rows, n_watched)
            )
        steps = [math.ceil(len(part) / net.batch_size) for part in (train, rows)]
        net.paces_ = annealed(n_watched * steps[0] + (epochs - n_watched) * steps[1])
        net.run(train, valid, epochs=epochs, callbacks=callbacks)

    def _prepare_layer(self, rows: Rows, sizes: Sizes, streaming: bool) -> None:
        """Hand the layer its settings and, if it is new, the rows for its bins."""
        layer = self._layer
        layer.max_leaf_nodes = sizes.max_leaf_nodes
        layer.max_memory_mb = self.max_memory_mb
        layer.grace_period, layer.delta = self.grace_period, self.delta
        n_to_see = self._n_rows_seen * (1 if streaming else sizes.max_epochs)
        layer._extra_growth = {
            "second_order": self._blueprint["second_order"],
            "horizon": math.inf if streaming else _FRESH_PASSES * len(rows),
            "stride": gathering_stride(n_to_see) if self.leaf_learning_rate else 1,
        }
        layer._growth()
        if layer._trees is None:
            sample = torch.from_numpy(rows_for_bins(rows.X, self.net_.rng_))
            layer._start(layer._check_rows(sample))
        elif (columns := sorted(self._vocabulary)) != layer.categorical_features:
            self._retype(columns)

    def _retype(self, categorical: list[int]) -> None:
        """Change the kind of columns that have only now got their first value."""
        layer, blueprint = self._layer, self._blueprint
        assert layer._trees is not None
        forest = layer._trees.forest
        layer.categorical_features = categorical
        forest.bins = forest.bins.retyped(categorical)
        described = blueprint["layer"] | {"categorical_features": categorical}
        self._blueprint = blueprint | {"layer": described}

    @contextmanager
    def _undo_on_failure(self) -> Iterator[None]:
        """As in the base, but a failure costs the histograms: they are slow to copy."""
        with without_histograms(self._layer):
            state = self.net_.get_state()
        categorical = self._layer.categorical_features
        try:
            yield
        except BaseException:
            self._layer.categorical_features = categorical
            self.net_.set_state(state)
            raise
