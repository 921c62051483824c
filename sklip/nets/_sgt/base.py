"""What the SGT network classifier and regressor share."""

import math
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from sklip._base.locks import reads, writes
from sklip._base.params import BOOL, Int, Real
from sklip._base.saving import State
from sklip._input.bags import N_BAGS, count_bags
from sklip._input.schema import Schema
from sklip._input.tables import read_table
from sklip.nets._core import DROPOUT, EPOCHS, NOT_NEGATIVE, SIZES, BaseNet, to_host
from sklip.nets._sgt.trainer import TreeNet

_AUTO_SIZES = ((64, 64), (128, 128))
_MOST_BAGS = 6


class BaseSGTNetwork(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseNet):
    """A layer of trees under an MLP, on raw tables."""

    _schema: Schema
    _is_continuous = False
    # Each step waits for the trees, which run on the CPU.
    _fewest_weights_for_gpu = 1_000_000
    _trainer = TreeNet
    _architecture_keys = (
        *("n_estimators", "n_bags", "max_features", "max_bins"),
        *("hidden_layer_sizes", "passthrough", "second_order"),
    )
    _parameter_rules = {
        "n_estimators": [Int(1)],
        "n_bags": N_BAGS,
        "hidden_layer_sizes": ["auto", SIZES],
        "passthrough": [BOOL],
        "max_leaf_nodes": ["auto", Int(2)],
        "max_features": ["auto", Int(1), Real(0, 1, closed="right")],
        "max_bins": [Int(2, 255)],
        "grace_period": [Int(1)],
        "delta": [Real(0, 1)],
        "second_order": [BOOL],
        "leaf_learning_rate": [NOT_NEGATIVE],
        "learning_rate": [Real(0)],
        "weight_decay": ["auto", NOT_NEGATIVE],
        "dropout": ["auto", DROPOUT],
        "max_epochs": ["auto", EPOCHS],
        "early_stopping": ["auto", BOOL],
        "max_memory_mb": [Real(0)],
    }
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
        """Return the learned representation: the output of each tree of the first bag.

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
        outputs = replace(net, module=trees, n_outputs=trees.n_estimators).outputs(X)
        return np.ascontiguousarray(outputs[:, : self._n_features_out])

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
        return self._architecture["n_estimators"]

    def _check_X(self, X: ArrayLike, reset: bool = False) -> Any:
        return read_table(self, to_host(X), self._schema, learn=False, compact=True)[0]

    def _check_training_X(
        self, X: Any, reset: bool, sample_weight: Any, streaming: bool
    ) -> Any:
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

    def _auto_values(self, streaming: bool) -> State:
        """Few rows get small trees and heavy penalties."""
        n_rows, kind = self._n_rows_seen, self._target_kind
        root, sizes = math.sqrt(n_rows), _AUTO_SIZES[self._n_outputs > 4]
        built = hasattr(self, "net_") and self._architecture["hidden_layer_sizes"]
        n_bags = self.net_.n_bags if hasattr(self, "net_") else self.n_bags
        if n_bags == "auto":
            n_bags = 1 if streaming else count_bags(_MOST_BAGS, n_rows)
        # Many classes take longer to learn, and each row says more.
        pairs = min(self._n_outputs / 2, 16) if kind == "classes" else 1
        batch_size = min(max(2.5 * root, 128), 1024, math.ceil(n_rows / 4))
        # Dropout adds its variance to a squared error, so real targets get less.
        ends = (
            ([2.5, 4.3], [0.4, 0.05]) if kind == "values" else ([3, 4.3], [0.5, 0.15])
        )
        dropout = float(np.interp(math.log10(n_rows), *ends))
        n_epochs = min(1200 / root, 25)
        # Bags average away much of the noise, which lets real targets be learned more
        # quickly. Classes gain more from bags that differ, as dropout makes them.
        if n_bags > 1 and kind == "values":
            dropout, n_epochs = 0.5 * dropout, 0.7 * n_epochs
        elif n_bags > 1:
            dropout *= 1.4
        return {
            # Classes may have been added since the net was built.
            "hidden_layer_sizes": built if built in _AUTO_SIZES else sizes,
            "n_bags": n_bags,
            "calibrate": n_bags > 1,
            "max_epochs": round(max(n_epochs, 6) * math.sqrt(pairs)),
            "batch_size": 128 if streaming else round(batch_size),
            "max_leaf_nodes": round(min(max(root / 3, 8), 256)),
            "dropout": dropout,
            "weight_decay": min(2, 4000 / n_rows) / pairs**1.5,
            "categorical": self._schema.categorical,
        }
