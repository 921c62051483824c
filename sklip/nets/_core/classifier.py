"""The base of the nets for classes or labels."""

import math
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from sklip._base.decision import fit_temperature, logits_to_codes, logits_to_proba
from sklip._base.estimator import transactional
from sklip._base.locks import reads, writes
from sklip._base.memory import check_memory
from sklip._base.params import Rules
from sklip._input import labels
from sklip._input.bags import mean_temperature
from sklip._input.chunks import is_empty_chunk
from sklip._input.inputs import check_sample_weight
from sklip._input.targets import (
    SklipClassifierMixin,
    add_labels,
    cell_weights,
    split_unknown,
)
from sklip.nets._core.base import BaseNet, merge_rows
from sklip.nets._core.batches import ArrayDataset
from sklip.nets._core.devices import to_host
from sklip.nets._core.losses import TargetKind
from sklip.nets._core.runtime import torch_defaults


class NetClassifier(ClassifierMixin, BaseNet):
    """A net with one logit for each class (two for two classes) or for each label.

    If `temperature_` is among its `_fitted_keys`, that divides the logits.
    """

    _parameter_rules: ClassVar[Rules] = {"class_weight": labels.CLASS_WEIGHT}
    _fitted_keys = (*BaseNet._fitted_keys, "classes_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @property
    def _target_kind(self) -> TargetKind:
        return "labels" if labels.is_multilabel(self.classes_) else "classes"

    @property
    def _n_outputs(self) -> int:
        return len(self.classes_)

    def _forget_fit(self) -> None:
        super()._forget_fit()
        if "temperature_" in self._fitted_keys:
            self.temperature_ = 1.0

    @writes
    @torch_defaults()
    @transactional
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Train a new net.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Training rows.
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
            Classes, or a 0/1 matrix of labels.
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
        return self._learn(X, y, sample_weight, streaming=False, groups=groups)

    @writes
    @torch_defaults()
    @transactional
    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Make one pass over a chunk of any size.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The chunk's rows.
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
            Classes, or a 0/1 matrix of labels.
            NaN means that a label is not known. A later call may add labels.
        classes : array-like of shape (n_classes,), default=None
            Every class of the stream. The first call needs it, unless `y` is a matrix.
            A later call may add classes.
        sample_weight : array-like of shape (n_samples,), default=None
            Each row's weight in the loss. Rows of weight zero are left out.

        Returns
        -------
        self : object
            The updated estimator. If an error is raised, it is unchanged.
        """
        if is_empty_chunk(self, X, y):
            return self
        return self._learn(X, y, sample_weight, streaming=True, classes=classes)

    def _learn(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        streaming: bool,
        classes: Any = None,
        groups: Any = None,
    ) -> Self:
        """Make a fit, or learn a chunk."""
        X, y = self._read_labelled(X, y, sample_weight, streaming, classes)
        codes, weights = self._encode(y, sample_weight, streaming)
        weights = self._tame_rows(X, weights)
        if not streaming:
            weights, groups = merge_rows(X, codes, weights, groups)
        data = self._as_dataset(X, codes, weights, streaming, groups)
        return self._train_and_calibrate(data, streaming)

    def _train_and_calibrate(self, data: ArrayDataset, streaming: bool) -> Self:
        held_out = self._train(data, streaming)
        if held_out and self._params().get("calibrate") and self._n_outputs > 1:
            logits = self.net_.held_out_outputs(held_out)
            solve = fit_temperature if held_out.bags is None else mean_temperature
            self.temperature_ = solve(logits, held_out.y, held_out.weights)
        elif streaming and self.net_.n_bags > 1 and self.temperature_ > 1:
            # It undoes the overconfidence of a fit's many passes, which new rows cure.
            share = self.net_.settings_.rate_share * len(data) / self._n_rows_seen
            self.temperature_ **= 1 - share
        return self

    def _read_labelled(
        self, X: Any, y: Any, sample_weight: Any, streaming: bool, classes: Any = None
    ) -> tuple[Any, Any]:
        """Return the checked rows and labels, NaN if unknown, and set `classes_`."""
        self._checked_params()
        classes, y = to_host(classes), to_host(y)
        moved = add_labels(self, y) if streaming else None
        X, y, unknown = self._read(X, y, sample_weight, streaming, classes)
        y, known = labels.check_labels(y, X.shape[0]), getattr(self, "classes_", None)
        if streaming or classes is not None:
            self.classes_ = labels.stream_classes(y, classes, known, grow=True)
        else:
            self.classes_ = labels.find_classes(y)
        if moved is None:
            moved = labels.moved_classes(known, self.classes_)
        else:  # The fit has taught a new label nothing, so it needs the full rate.
            self._n_rows_fitted = 0
        if moved is not None:
            self._architecture = self._architecture | {"n_outputs": self._n_outputs}
            self._rebuild_net(self.net_.device, moved)
        if unknown is not None:
            y = np.where(_dense(unknown), np.float32("nan"), _dense(y))
        return X, y

    def _encode(
        self, y: Any, sample_weight: ArrayLike | None, streaming: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the loss's dense targets, and weights that broadcast against them."""
        y, unknown = split_unknown(y)
        codes = _dense(labels.encode_labels(y, self.classes_))
        weights = check_sample_weight(
            to_host(sample_weight), len(codes), allow_all_zero=streaming
        )
        if codes.ndim == 2:
            weights = cell_weights(weights, unknown)
        if self.class_weight is not None:
            table = labels.class_weight_table(
                self.class_weight, self.classes_, codes, weights, streaming=streaming
            )
            weights = labels.entry_weights(table, codes, weights)
        return codes.astype(np.int64) if codes.ndim == 1 else codes, weights

    @reads
    def decision_function(self, X: ArrayLike) -> NDArray[np.float64]:
        """Return the logits.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to score.

        Returns
        -------
        logits : ndarray of shape (n_samples, n_classes) or (n_samples, n_labels)
            For two classes, the log-odds of ``classes_[1]``, of shape (n_samples,).
        """
        logits = self._fitted().outputs(X)
        return logits[:, 1] - logits[:, 0] if self.classes_.shape == (2,) else logits

    @reads
    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        """Return the probability of each class, or of each label being on.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to classify.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes) or (n_samples, n_labels)
            Columns are in the order of `classes_`.
        """
        net = self._fitted()
        logits = net.outputs(X) / net.temperature
        return logits_to_proba(logits, labels.is_multilabel(net.classes))

    @reads
    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the likeliest class, or the labels that are likelier on than off.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to classify.

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_labels)
            Predictions, in the labels given to `fit`.
        """
        net = self._fitted()
        codes = logits_to_codes(net.outputs(X), labels.is_multilabel(net.classes))
        return labels.decode_labels(codes, net.classes)

    def score(
        self: Any, X: Any, y: Any, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the weighted accuracy of `predict(X)`, reading `y` as `fit` does."""
        return SklipClassifierMixin.score(self, X, to_host(y), to_host(sample_weight))


def _dense(cells: Any) -> np.ndarray:
    if not sparse.issparse(cells):
        return cells
    check_memory(math.prod(cells.shape), "The label matrix", "Use partial_fit.")
    return cells.toarray()
