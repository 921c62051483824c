"""What all net estimators share: validation, labels and saving.

A subclass has the parameters `device` and `random_state` (classifiers may add
`class_weight`), and writes three hooks:

- `_describe` returns the blueprint: the plain data that fixes the module's shape.
- `_make_net` builds a `Net` from a blueprint, before a fit and again on loading.
- `_train` runs that net on the rows.
"""

import math
import warnings
from abc import ABCMeta, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy import sparse, special
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import nn

from sklip._common import labels
from sklip._common.inputs import (
    check_memory,
    check_real_targets,
    check_sample_weight,
    draw_seed,
    require_y,
)
from sklip._common.state import SklipEstimator, transactional
from sklip.nets._batches import Rows
from sklip.nets._losses import TargetKind, WeightedLoss
from sklip.nets._net import Net, non_finite_error
from sklip.nets._runtime import DoublePrecision, resolve_device, seeded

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
                self, X, reset=reset, accept_sparse="csr", dtype=np.float32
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
    ) -> None:
        """Train on checked data, with a new net unless there is one."""
        device = resolve_device(self.device)
        if hasattr(self, "net_"):
            if device != self.net_.device:
                self.net_ = self._restore_net(self.net_.get_state(), device)
            with self._undo_on_failure():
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
        return net

    def _restore_net(self, state: dict[str, Any], device: torch.device) -> Net:
        net = self._start_net(0, device)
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
        self._update_target_moments(table, weights)
        divisor = np.where(self.target_scale_ > 0, self.target_scale_, 1)
        targets = ((table - self.target_mean_) / divisor).astype(np.float32)
        self._learn(X, targets, weights[:, None], table.shape[1], streaming=streaming)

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
