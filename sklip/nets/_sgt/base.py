"""What the SGT network classifier and regressor share."""

import math
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from sklip._base.locks import reads, writes
from sklip._base.params import check_bool
from sklip._base.saving import State, Upgrade
from sklip._input.schema import Schema
from sklip._input.tables import read_table
from sklip._migrations.tables import schema_of_format_1, schema_of_format_2
from sklip.nets._architectures import check_sizes
from sklip.nets._core import BaseNet, to_host
from sklip.nets._sgt.trainer import TreeNet, TreeNetwork, TreeSettings

_LAYER_PARAMETERS = ("n_features", "n_estimators", "max_features", "max_bins")
_AUTO_SIZES = ((64, 64), (128, 128))


def _upgrade_columns(state: State) -> None:
    """Format 1 had a vocabulary and a list of blank columns where the schema is."""
    if "net_" in state:
        state["_schema"] = schema_of_format_1(
            state, state.pop("_vocabulary"), state.pop("_blank")
        )
        del state["_learns_categories"]
        blueprint = state["_blueprint"]
        layer = {k: v for k, v in blueprint["layer"].items() if k in _LAYER_PARAMETERS}
        state["_blueprint"] = blueprint | {"layer": layer}


def _upgrade_schema(state: State) -> None:
    if "_schema" in state:
        state["_schema"] = schema_of_format_2(state["_schema"])


class BaseSGTNetwork(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseNet):
    """A layer of trees under an MLP, on raw tables."""

    _schema: Schema
    _is_continuous = False
    # Each step waits for the trees, which run on the CPU.
    _fewest_weights_for_gpu = 1_000_000
    _upgrades = {1: Upgrade(step=_upgrade_columns), 2: Upgrade(step=_upgrade_schema)}
    _saved_types = {"_schema": Schema}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @property
    @reads
    def feature_importances_(self) -> NDArray[np.float64]:
        """Each feature's share of the loss that the trees' splits have saved."""
        check_is_fitted(self, "net_")
        return self.net_.module_.trees.feature_importances_

    @reads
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
        net, trees = self._fitted(), self.net_.module_.trees
        return replace(net, module=trees, n_outputs=trees.n_estimators).outputs(X)

    @writes
    def drop_statistics(self) -> Self:
        """Drop what the trees have gathered for future splits, to save less.

        The predictions stay as they are. `partial_fit` can go on, and gathers anew.
        `fit` ends with this.

        Returns
        -------
        self : object
            The smaller estimator.
        """
        check_is_fitted(self, "net_")
        self.net_.drop_statistics()
        return self

    @property
    def _n_features_out(self) -> int:
        return self.net_.module_.trees.n_estimators

    def _check_X(self, X: ArrayLike, reset: bool = False) -> Any:
        return read_table(self, to_host(X), self._schema, learn=False, compact=True)[0]

    def _check_training_X(self, X: Any, reset: bool, sample_weight: Any) -> Any:
        known = None if reset else self._schema
        table, self._schema = read_table(
            self,
            to_host(X),
            known,
            learn=True,
            weights=sample_weight,
            is_whole=reset,
            compact=True,
        )
        return table

    def _settings(self, streaming: bool) -> TreeSettings:
        n_rows, categorical = self._n_rows_seen, self._schema.categorical
        auto = _auto_values(n_rows, self._n_outputs, self._target_kind, streaming)
        seen = {"n_rows_seen": n_rows, "categorical": categorical}
        return TreeSettings.of(self, streaming, auto, verbose=self.verbose, **seen)

    def _describe(self) -> State:
        sizes = self.hidden_layer_sizes
        if isinstance(sizes, str) and sizes == "auto":
            sizes = _AUTO_SIZES[self._n_outputs > 4]
            built = hasattr(self, "net_") and self._blueprint["hidden_layer_sizes"]
            if built in _AUTO_SIZES:  # Classes may have been added since.
                sizes = built
        return {
            "layer": {  # The layer checks these itself.
                "n_features": self.n_features_in_,
                "n_estimators": self.n_estimators,
                "max_features": self.max_features,
                "max_bins": self.max_bins,
            },
            "hidden_layer_sizes": check_sizes("hidden_layer_sizes", sizes),
            "passthrough": check_bool("passthrough", self.passthrough),
            "second_order": check_bool("second_order", self.second_order),
        }

    def _make_net(self, blueprint: State, **options: Any) -> TreeNet:
        options.update(optimizer=torch.optim.AdamW, optimizer__fused=True)
        return TreeNet(TreeNetwork(blueprint), **options)


def _auto_values(n_rows: int, n_outputs: int, kind: str, streaming: bool) -> State:
    """Return what "auto" stands for: few rows get small trees and heavy penalties."""
    root = math.sqrt(n_rows)
    # Many classes take longer to learn, and each row says more.
    pairs = min(n_outputs / 2, 16) if kind == "classes" else 1
    batch_size = min(max(2.5 * root, 128), 1024, math.ceil(n_rows / 4))
    # Dropout adds to a squared error the variance that it makes, so values get less.
    ends = ([2.5, 4.3], [0.4, 0.05]) if kind == "values" else ([3, 4.3], [0.5, 0.15])
    return {
        "max_epochs": round(min(max(1200 / root, 6), 25) * math.sqrt(pairs)),
        "batch_size": 128 if streaming else round(batch_size),
        "max_leaf_nodes": round(min(max(root / 3, 8), 256)),
        "dropout": float(np.interp(math.log10(n_rows), *ends)),
        "weight_decay": min(2, 4000 / n_rows) / pairs**1.5,
    }
