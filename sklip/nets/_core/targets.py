"""The public methods of a `BaseNet` for classes or labels, and for real values."""

import math
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from torch import nn

from sklip._common import labels
from sklip._common.decision import logits_to_codes, logits_to_proba
from sklip._common.inputs import check_memory, check_real_targets, check_sample_weight
from sklip._common.state import transactional
from sklip.nets._core.base import BaseNet
from sklip.nets._core.losses import TargetKind, fit_temperature


class NetClassifierMixin(ClassifierMixin):
    """A net with one logit for each class (two for two classes) or for each label.

    It reads `class_weight`. An estimator with `calibrate` gets a `temperature_`.
    """

    _fitted_keys: ClassVar[Any] = (*BaseNet._fitted_keys, "classes_")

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

    def _reset(self) -> None:
        super()._reset()
        if hasattr(self, "calibrate"):
            self.temperature_ = 1.0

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
        X, y = self._check_data(X, y, streaming=False)
        data = self._make_dataset(X, *self._encode(y, sample_weight, streaming=False))
        held_out = self._learn(data, streaming=False)
        if getattr(self, "calibrate", False):
            logits = self.net_.forward(held_out).numpy()
            self._calibrate(logits, held_out.y, held_out.weights)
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
        X, y = self._check_data(X, y, classes, streaming=True)
        data = self._make_dataset(X, *self._encode(y, sample_weight, streaming=True))
        self._learn(data, streaming=True)
        return self

    def _check_data(
        self, X: ArrayLike, y: Any, classes: ArrayLike | None = None, *, streaming: bool
    ) -> tuple[Any, Any]:
        """Return the checked rows and labels, and set `classes_`."""
        rows = self._check_training_X(X, y, streaming)
        y = labels.check_labels(y, rows.shape[0])
        if streaming:
            known = getattr(self, "classes_", None)
            self.classes_ = labels.stream_classes(y, classes, known)
        else:
            self.classes_ = labels.find_classes(y)
        return rows, y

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
        if self.class_weight is not None:
            table = labels.class_weight_table(
                self.class_weight, self.classes_, codes, weights, streaming=streaming
            )
            weights = labels.entry_weights(table, codes, weights)
        if codes.ndim == 1:
            return codes.astype(np.int64), weights
        return codes, weights.reshape(len(codes), -1)

    def _calibrate(self, logits: np.ndarray, codes: Any, weights: Any) -> None:
        self.temperature_ = fit_temperature(logits, codes, weights)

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


class NetRegressorMixin(RegressorMixin):
    """A net that learns standardised targets, one output for each."""

    _target_kind = "values"
    _target_keys = ("target_mean_", "target_scale_", "_target_ndim")
    _fitted_keys: ClassVar[Any] = (*BaseNet._fitted_keys, *_target_keys)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @property
    def _n_outputs(self) -> int:
        return len(self.target_mean_)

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
        return self._learn_values(X, y, sample_weight, streaming=False)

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
        return self._learn_values(X, y, sample_weight, streaming=True)

    def _learn_values(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None, *, streaming: bool
    ) -> Self:
        X = self._check_training_X(X, y, streaming)
        values = check_real_targets(y, X.shape[0])
        is_first = not hasattr(self, "net_")
        weights = check_sample_weight(
            sample_weight, len(values), allow_all_zero=not is_first
        )
        table = values.reshape(len(values), -1)
        if is_first:
            self._target_ndim = values.ndim
            # Any target will do as the first mean; one of their size loses no digits.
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
        data = self._make_dataset(X, targets, weights[:, None])
        self._learn(data, streaming, prepare=partial(_rescale_outputs, factor, shift))
        return self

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
        net = self._fitted()
        values = net.outputs(X) * net.target_scale + net.target_mean
        return values[:, 0] if self._target_ndim == 1 else values


def _rescale_outputs(factor: np.ndarray, shift: np.ndarray, module: nn.Module) -> None:
    """Make `module` return `factor * outputs + shift`, through its last dense layer.

    Otherwise a change of the targets' moments would move every prediction.
    """
    last = [m for m in module.modules() if isinstance(m, nn.Linear)][-1]
    weight, bias = last.weight.detach(), last.bias.detach()
    factors, shifts = (torch.tensor(each).to(bias) for each in (factor, shift))
    weight.mul_(factors[:, None])
    bias.mul_(factors).add_(shifts)
