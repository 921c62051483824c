"""The base of the nets for real values."""

from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from torch import nn

from sklip._base.arrays import known_mean
from sklip._base.estimator import transactional
from sklip._base.locks import reads, writes
from sklip._input.chunks import is_empty_chunk
from sklip._input.inputs import check_n_targets, check_real_targets, check_sample_weight
from sklip._input.intervals import Intervals, predict_interval
from sklip._input.targets import SklipRegressorMixin, cell_weights
from sklip.nets._core.base import BaseNet, merge_rows
from sklip.nets._core.batches import ArrayDataset, to_device
from sklip.nets._core.devices import default_device, to_host
from sklip.nets._core.runtime import torch_defaults

# A level has shifted if this many successive rows miss on one side by over a deviation.
_ROWS_FOR_A_SHIFT = 64


class NetRegressor(RegressorMixin, BaseNet):
    """A net that learns standardised targets, one output for each."""

    target_mean_: np.ndarray
    target_scale_: np.ndarray
    _target_kind = "values"
    _fitted_keys = (
        *(*BaseNet._fitted_keys, "target_mean_", "target_scale_", "_target_weight"),
        *("_target_ndim", "_rows_astray", "_intervals"),
    )
    _intervals: Intervals | None
    _saved_types = {"_intervals": Intervals | None}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @property
    def _n_outputs(self) -> int:
        return len(self.target_mean_)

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
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Targets, on any scale. Among several, NaN means not known.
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
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Make one pass over a chunk of any size.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The chunk's rows.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Targets, on any scale. Among several, NaN means not known.
        sample_weight : array-like of shape (n_samples,), default=None
            Each row's weight in the loss. Rows of weight zero are left out.

        Returns
        -------
        self : object
            The updated estimator. If an error is raised, it is unchanged.
        """
        if is_empty_chunk(self, X, y):
            return self
        return self._learn(X, y, sample_weight, streaming=True)

    def _learn(
        self, X: Any, y: Any, sample_weight: Any, streaming: bool, groups: Any = None
    ) -> Self:
        self._checked_params()
        X, y, unknown = self._read(X, y, sample_weight, streaming)
        values = check_real_targets(y, X.shape[0])
        is_first = not hasattr(self, "net_")
        weights = check_sample_weight(
            to_host(sample_weight), len(values), allow_all_zero=not is_first
        )
        table = values.reshape(len(values), -1)
        if is_first:
            self._target_ndim = values.ndim
        else:
            check_n_targets(table.shape[1], len(self.target_mean_))
        weights = cell_weights(weights, unknown)
        cells = table if unknown is None else np.where(unknown, np.nan, table)
        weights = self._tame_rows(X, weights, cells)
        if not streaming:
            weights, groups = merge_rows(X, cells, weights, groups)
        if not self._n_rows_seen:
            self.target_mean_, self.target_scale_ = np.zeros((2, table.shape[1]))
            self._target_weight = np.zeros(table.shape[1])
            self._rows_astray = np.zeros(table.shape[1], np.int64)
            self._intervals = Intervals.start(table.shape[1]) if streaming else None
        # Any target will do as the first mean; one of their size loses no digits.
        first = np.take_along_axis(table, weights.argmax(axis=0, keepdims=True), 0)[0]
        is_new = (self._target_weight == 0) & weights.any(axis=0)
        self.target_mean_ = np.where(is_new, first, self.target_mean_)
        # The square of a target that is left out could overflow.
        table = np.where(weights > 0, table, self.target_mean_)
        old_mean, old_scale = self.target_mean_, self.target_scale_
        # New moments would have to rescale the output layer.
        if weights.any() and not (hasattr(self, "net_") and _is_frozen(self.module_)):
            self._update_target_moments(table, weights)
        divisor = np.where(self.target_scale_ > 0, self.target_scale_, 1)
        targets = ((table - self.target_mean_) / divisor).astype(np.float32)
        has_varied = old_scale > 0  # Until then, the net has learned nothing to keep.
        factor = np.where(has_varied, old_scale / divisor, 1)
        shift = np.where(has_varied, (old_mean - self.target_mean_) / divisor, 0)
        data = self._as_dataset(X, targets, weights, streaming, groups)

        def prepare(module: nn.Module) -> None:
            _rescale_outputs(module, shift, factor)
            if streaming and self.n_iter_:
                outputs = self._outputs(data)
                intervals = self._intervals or Intervals.start(len(divisor))
                rows = self._in_user_units(data, outputs, table)
                self._intervals = intervals.after(*rows, is_block=True)
                if not _is_frozen(module):
                    self._follow_the_level(data.y - outputs, ~np.isnan(rows[2]))

        held_out = self._train(data, streaming, prepare)
        if not streaming and not _is_frozen(self.module_):
            # Training ends near the mean, which may be far off for a small total.
            residuals = data.y - self._outputs(data)
            miss = known_mean(residuals.T, weights[weights.any(axis=1)].T)
            _rescale_outputs(self.module_, miss)
        if held_out:
            outputs, mean = self.net_.held_out_outputs(held_out), None
            if held_out.bags is not None:
                mean = self._outputs(held_out) * self.target_scale_ + self.target_mean_
            rows = self._in_user_units(held_out, outputs, table)
            self._intervals = Intervals.fit(*rows, mean)
        return self

    def _in_user_units(
        self, data: ArrayDataset, outputs: np.ndarray, table: np.ndarray
    ) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray]:
        """Return rows, predictions, targets and weights, as `Intervals` takes them."""
        scale, mean = self.target_scale_, self.target_mean_
        predicted, y = outputs * scale + mean, data.y * scale + mean
        # In float32, a target of zero may have become negative, and a tiny weight zero.
        weights = np.ones((len(y), 1)) if data.weights is None else data.weights
        if weights.shape[1] > 1:
            y[weights == 0] = np.nan
        return data.X, predicted, y.clip(table.min(axis=0)), weights.clip(1e-37)

    def _outputs(self, data: ArrayDataset) -> np.ndarray:
        with torch.no_grad(), default_device(self.net_.device):
            batches = self.net_.batches(self.net_.place(data), training=False)
            outputs = torch.cat([self.module_(batch[0]) for batch in batches])
        return outputs.cpu().numpy().astype(np.float64)

    def _follow_the_level(self, residuals: np.ndarray, known: np.ndarray) -> None:
        """Move at once to a new level, which steps would take very long to reach."""
        side = (residuals > 1).all(0, where=known) * 1
        side -= (residuals < -1).all(0, where=known)
        # Signed by the side, and counted over whole chunks.
        goes_on = (side * self._rows_astray > 0) | ~known.any(axis=0)
        count = goes_on * self._rows_astray + side * known.sum(axis=0)
        has_shifted = np.abs(count) >= _ROWS_FOR_A_SHIFT
        self._rows_astray = np.where(has_shifted, 0, count)
        _rescale_outputs(self.module_, has_shifted * known_mean(residuals.T, known.T))

    def _update_target_moments(self, table: np.ndarray, weights: np.ndarray) -> None:
        """Pool a chunk with all rows so far. A constant target keeps a scale of 0."""
        seen, new = self._target_weight, weights.sum(axis=0)
        total = np.where(seen + new > 0, seen + new, 1)
        with np.errstate(over="ignore", invalid="ignore"):
            shift = (weights * (table - self.target_mean_)).sum(axis=0) / total
            mean = self.target_mean_ + shift
            before = seen * (self.target_scale_**2 + shift**2)
            variance = (before + (weights * (table - mean) ** 2).sum(axis=0)) / total
        if not np.isfinite(variance).all():
            raise ValueError(
                f"y is too large to standardise: it reaches {np.abs(table).max():.3g}, "
                "and its variance overflows. Divide it by a constant."
            )
        self.target_mean_, self.target_scale_ = mean, np.sqrt(variance)
        self._target_weight = seen + new

    @reads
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
        return values[:, 0] if net.target_ndim == 1 else values

    @reads
    def predict_interval(
        self, X: ArrayLike, coverage: float = 0.9
    ) -> NDArray[np.float64]:
        """Return a range that holds each row's target with probability `coverage`.

        It comes from the errors on rows that `fit` held out, and on rows of a stream
        before they were learned. See :doc:`/guides/intervals`.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.
        coverage : float, default=0.9
            The share of the targets to hold, on average over the rows.

        Returns
        -------
        intervals : ndarray of shape (n_samples, 2) or (n_samples, n_targets, 2)
            The lower and the upper ends. They are infinite until enough errors are
            known, which is about ``2 / (1 - coverage)``.
        """
        predicted = self.predict(X)
        return predict_interval(self._intervals, self._check_X(X), predicted, coverage)

    def score(
        self: Any, X: Any, y: Any, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the weighted R² of `predict(X)`, reading `y` as `fit` does."""
        return SklipRegressorMixin.score(self, X, to_host(y), to_host(sample_weight))


def _output_layer(module: nn.Module) -> nn.Linear:
    return [m for m in module.modules() if isinstance(m, nn.Linear)][-1]


def _is_frozen(module: nn.Module) -> bool:
    last = _output_layer(module)
    return not (last.weight.requires_grad and last.bias.requires_grad)


def _rescale_outputs(module: nn.Module, shift: np.ndarray, factor: Any = 1.0) -> None:
    """Make `module` return `factor * outputs + shift`, through its last dense layer.

    Otherwise a change of the targets' moments would move every prediction.
    """
    last = _output_layer(module)
    weight, bias = last.weight.detach(), last.bias.detach()
    both = np.array(np.broadcast_arrays(factor, shift), np.float32)
    factors, shifts = to_device(both, bias.device)
    weight.mul_(factors[:, None])
    bias.mul_(factors).add_(shifts)
