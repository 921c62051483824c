"""The net base for each kind of target: classes or labels, and real values."""

import math
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy import sparse, special
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from torch import nn

from sklip._common import labels
from sklip._common.inputs import check_memory, check_real_targets, check_sample_weight
from sklip._common.state import transactional
from sklip.nets._core.base import BaseNet
from sklip.nets._core.losses import TargetKind


class BaseNetClassifier(ClassifierMixin, BaseNet):
    """A net with one logit for each class (two for two classes) or for each label."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _target_kind(self) -> TargetKind:
        return "labels" if labels.is_multilabel(self.classes_) else "classes"

    @transactional
    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Train a new net.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Training rows.
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
            Classes, or a 0/1 matrix of labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Each row's weight in the loss. Rows of weight zero are left out.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        checked = self._begin(X, y, reset=True)
        found = labels.check_labels(y, checked.shape[0])
        self.classes_ = labels.find_classes(found)
        self._learn_labels(checked, found, sample_weight, streaming=False)
        return self

    @transactional
    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Make one pass over a chunk, at a constant learning rate.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The chunk's rows.
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
            Classes, or a 0/1 matrix of labels.
        classes : array-like of shape (n_classes,), default=None
            Every class of the stream. The first call needs it, unless `y` is a matrix.
        sample_weight : array-like of shape (n_samples,), default=None
            Each row's weight in the loss. Rows of weight zero are left out.

        Returns
        -------
        self : object
            The updated estimator. If an error is raised, it is unchanged.
        """
        checked = self._begin(X, y, reset=not hasattr(self, "net_"))
        found = labels.check_labels(y, checked.shape[0])
        fitted = getattr(self, "classes_", None)
        self.classes_ = labels.stream_classes(found, classes, fitted)
        self._learn_labels(checked, found, sample_weight, streaming=True)
        return self

    def _learn_labels(
        self, X: Any, y: Any, sample_weight: ArrayLike | None, *, streaming: bool
    ) -> None:
        codes, weights = self._encode(y, sample_weight, streaming=streaming)
        self._learn(X, codes, weights, len(self.classes_), streaming=streaming)

    def _encode(
        self, y: Any, sample_weight: ArrayLike | None, *, streaming: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the loss's dense targets, and weights that broadcast against them."""
        codes: Any = labels.encode_labels(y, self.classes_)
        if sparse.issparse(codes):
            check_memory(math.prod(codes.shape), "The label matrix", "Use partial_fit.")
            codes = codes.toarray()
        weights = check_sample_weight(
            sample_weight, len(codes), allow_all_zero=streaming
        )
        class_weight = getattr(self, "class_weight", None)
        if class_weight is not None:
            table = labels.class_weight_table(
                class_weight, self.classes_, codes, weights, streaming=streaming
            )
            weights = labels.entry_weights(table, codes, weights)
        if codes.ndim == 1:
            return codes.astype(np.int64), weights
        return codes, weights.reshape(len(codes), -1)

    def _logits(self, X: ArrayLike) -> NDArray[np.float64]:
        return self._outputs(X)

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
        logits = self._logits(X)
        return logits[:, 1] - logits[:, 0] if self.classes_.shape == (2,) else logits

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
        return self._probabilities(self._logits(X))

    def _probabilities(self, logits: np.ndarray) -> NDArray[np.float64]:
        if labels.is_multilabel(self.classes_):
            limits = np.finfo(np.float64)
            return special.expit(logits).clip(limits.tiny, 1 - limits.epsneg)
        return special.softmax(logits, axis=1)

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
        logits = self._logits(X)
        is_matrix = labels.is_multilabel(self.classes_)
        codes = logits > 0 if is_matrix else logits.argmax(axis=1)
        return labels.decode_labels(codes, self.classes_)


class BaseNetRegressor(RegressorMixin, BaseNet):
    """A net that learns standardised targets, one output for each."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _target_kind(self) -> TargetKind:
        return "values"

    @transactional
    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Train a new net.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Training rows.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Targets, on any scale.
        sample_weight : array-like of shape (n_samples,), default=None
            Each row's weight in the loss. Rows of weight zero are left out.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        checked = self._begin(X, y, reset=True)
        self._learn_values(checked, y, sample_weight, streaming=False)
        return self

    @transactional
    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Make one pass over a chunk, at a constant learning rate.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The chunk's rows.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Targets, on any scale.
        sample_weight : array-like of shape (n_samples,), default=None
            Each row's weight in the loss. Rows of weight zero are left out.

        Returns
        -------
        self : object
            The updated estimator. If an error is raised, it is unchanged.
        """
        checked = self._begin(X, y, reset=not hasattr(self, "net_"))
        self._learn_values(checked, y, sample_weight, streaming=True)
        return self

    def _learn_values(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None, *, streaming: bool
    ) -> None:
        values = check_real_targets(y, X.shape[0])
        is_first = not hasattr(self, "net_")
        weights = check_sample_weight(
            sample_weight, len(values), allow_all_zero=not is_first
        )
        table = values.reshape(len(values), -1)
        if is_first:
            self._target_ndim = values.ndim
            self.target_mean_ = table[weights.argmax()]
            self.target_scale_ = np.zeros(table.shape[1])
        elif table.shape[1] != len(self.target_mean_):
            raise ValueError(
                f"y has {table.shape[1]} targets, but the model was fitted with "
                f"{len(self.target_mean_)}."
            )
        old_mean, old_scale = self.target_mean_, self.target_scale_
        if weights.any():
            self._update_target_moments(table, weights)
        divisor = np.where(self.target_scale_ > 0, self.target_scale_, 1)
        targets = ((table - self.target_mean_) / divisor).astype(np.float32)
        has_varied = old_scale > 0  # Until then, the net has learned nothing to keep.
        factor = np.where(has_varied, old_scale / divisor, 1)
        shift = np.where(has_varied, (old_mean - self.target_mean_) / divisor, 0)
        keep_predictions = partial(self._rescale_outputs, factor, shift)
        self._learn(
            X,
            targets,
            weights[:, None],
            table.shape[1],
            streaming=streaming,
            prepare=keep_predictions,
        )

    def _rescale_outputs(self, factor: np.ndarray, shift: np.ndarray) -> None:
        """Make the net return `factor * outputs + shift`, through its last dense layer.

        Otherwise a change of the targets' moments would move every prediction.
        """
        last = [m for m in self.module_.modules() if isinstance(m, nn.Linear)][-1]
        weight, bias = last.weight.detach(), last.bias.detach()
        factors, shifts = (torch.tensor(each).to(bias) for each in (factor, shift))
        weight.mul_(factors[:, None])
        bias.mul_(factors).add_(shifts)

    def _update_target_moments(self, table: np.ndarray, weights: np.ndarray) -> None:
        """Pool a chunk with all rows so far. A constant target keeps a scale of 0."""
        total = self._weight_seen + weights.sum()
        shift = weights @ (table - self.target_mean_) / total
        mean = self.target_mean_ + shift
        before = self._weight_seen * (self.target_scale_**2 + shift**2)
        variance = (before + weights @ (table - mean) ** 2) / total
        self.target_mean_, self.target_scale_ = mean, np.sqrt(variance)

    def predict(self, X: ArrayLike) -> NDArray[np.float64]:
        """Predict the targets.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to predict for.

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_targets)
            Predictions, in the units of `y`.
        """
        values = self._outputs(X) * self.target_scale_ + self.target_mean_
        return values[:, 0] if self._target_ndim == 1 else values
