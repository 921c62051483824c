"""A regressor's methods: targets become samples, and raw outputs predictions."""

from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from sklip._base.estimator import transactional
from sklip._base.locks import reads, writes
from sklip._input.chunks import is_empty_chunk, learn_and_respond
from sklip._input.inputs import check_n_targets, check_real_targets, check_sample_weight
from sklip._input.intervals import predict_interval
from sklip._input.tables import read_table
from sklip._input.targets import SklipRegressorMixin, cell_weights, read_y
from sklip._sgt.losses import LOG_LINK
from sklip._sgt.samples import Chunk, Samples
from sklip.trees._core.chunks import first_chunk, fit, learn_chunk, read_X
from sklip.trees._core.cluster import lazy

#: The test of a split takes fourth powers of residuals.
LARGEST_TARGET = 1e70
_FEWEST_ROWS = 16  # among which one such target surely stands out


class OnlineRegressorMixin(SklipRegressorMixin):
    """The public methods of the tree regressor and of the stacking regressor."""

    _responses = ("predict",)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.target_tags.multi_output = True
        return tags

    fit = fit

    @writes
    @transactional
    def partial_fit(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Learn one more chunk of a stream, in one pass.

        The same rows in the same order give the same model, however they are cut.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
            The rows. Values may be missing.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets. Among several, NaN means not known.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row. A row without weight is left out.

        Returns
        -------
        self : estimator
            This estimator.
        """
        if not is_empty_chunk(self, X, y):
            learn_chunk(self, X, y, sample_weight, respond=False)
        return self

    @writes
    @transactional
    def test_then_train(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        response_method: str | tuple[str, ...] = "predict",
    ) -> Any:
        """Learn as `partial_fit` does, and return each row's response from before it.

        The result is that of predicting and then learning one row at a time, at the
        speed of a chunk. For trees with `drift`, it is that of ``horizon=1``, except
        that a row without weight always gets what `predict` would give.

        Parameters
        ----------
        X, y, sample_weight : array-like
            As in `partial_fit`.
        response_method : str or tuple of str, default="predict"
            "predict" is the only response of a regressor. A tuple gives a tuple.

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_targets)
            The predictions. Before any learning, the raw output is zero.
        """
        learn = partial(learn_chunk, self, X, y, sample_weight, respond=True)
        return learn_and_respond(self, X, y, None, response_method, learn)

    @reads
    @lazy
    def predict(self, X: Any) -> np.ndarray:
        """Return the predicted targets.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
            The rows. Values may be missing.

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_targets)
            The predictions; one-dimensional for one target.
        """
        return self._respond(self._raw_predict(X), "predict")

    @reads
    @lazy
    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Return a range that holds each row's target with probability `coverage`.

        It comes from the errors on rows that `fit` held out, and on rows of a stream
        before they were learned. See :doc:`/guides/intervals`.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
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
        table, _ = read_table(self, X, self._stream.schema, learn=False)
        return predict_interval(self._intervals, table, predicted, coverage)

    def _read(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: Any,
        params: dict[str, Any],
        is_whole: bool = False,
    ) -> Chunk:
        """Check and encode a chunk, or the rows of `fit`, and set `n_outputs_`."""
        table, schema, trees = read_X(self, X, sample_weight, params, is_whole)
        y, unknown = read_y(self, y, sample_weight, reset=not trees, is_whole=is_whole)
        targets = check_real_targets(y, n_rows := table.shape[0]).reshape(n_rows, -1)
        largest = np.abs(targets).max()
        targets = targets if unknown is None else np.where(unknown, np.nan, targets)
        if not trees:
            self.n_outputs_ = targets.shape[1]
        check_n_targets(targets.shape[1], self.n_outputs_)
        loss, least = params["loss"], np.fmin.reduce(targets, axis=None)
        if loss in LOG_LINK and (least < 0 or (least == 0 and loss == "gamma")):
            needed = "positive" if loss == "gamma" else "not negative"
            raise ValueError(
                f"loss={loss!r} needs y that is {needed}, but y holds {least:g}."
            )
        weight = check_sample_weight(sample_weight, n_rows, allow_all_zero=bool(trees))
        if largest > LARGEST_TARGET:
            # One such value is an outlier, and is clipped. More are the target's scale.
            n_beyond = (np.abs(targets[weight > 0]) > LARGEST_TARGET).any(axis=1).sum()
            n_beyond += bool(n_beyond and trees and trees.holds_target(LARGEST_TARGET))
            is_too_few = is_whole and n_rows < _FEWEST_ROWS
            if n_beyond > (isinstance(loss, str) and not is_too_few):
                raise ValueError(
                    f"y holds {largest:g} in size; the limit is {LARGEST_TARGET:g}."
                )
            targets = targets.clip(-LARGEST_TARGET, LARGEST_TARGET)
        rows = Samples(table, targets, cell_weights(weight, unknown))
        if not trees:
            n_outputs = self.n_outputs_
            return first_chunk(rows, schema, "regression", n_outputs, params, is_whole)
        return Chunk(rows, schema, trees.settings.updated(params))

    def _respond(self, raw: np.ndarray, method: str) -> np.ndarray:
        y = self._stream.values(raw)
        return y[0] if len(y) == 1 else np.ascontiguousarray(y.T)
