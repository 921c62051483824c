"""A classifier's methods: classes become samples, and logits become responses."""

from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit
from sklearn.utils import Tags

from sklip._base.arrays import to_dense
from sklip._base.decision import logits_to_codes
from sklip._base.estimator import transactional
from sklip._base.locks import reads, writes
from sklip._input import labels
from sklip._input.chunks import is_empty_chunk, learn_and_respond
from sklip._input.inputs import check_sample_weight
from sklip._input.targets import SklipClassifierMixin, add_labels, cell_weights, read_y
from sklip._sgt.losses import SOFTMAX, predictions
from sklip._sgt.samples import Chunk, Samples
from sklip.trees._core.chunks import first_chunk, fit, learn_chunk, read_X
from sklip.trees._core.cluster import lazy

_SIGNS = np.array([-1.0, 1.0])  # of the logits of two classes


class OnlineClassifierMixin(SklipClassifierMixin):
    """The public methods of the tree classifier and of the stacking classifier."""

    classes_: np.ndarray
    _responses = ("predict", "predict_proba", "decision_function")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.classifier_tags.multi_label = True
        return tags

    fit = fit

    @writes
    @transactional
    def partial_fit(
        self,
        X: Any,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Learn one more chunk of a stream, in one pass.

        The same rows in the same order give the same model, however they are cut.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
            The rows. Values may be missing.
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
            Classes, or a 0/1 label matrix.
            NaN means that a label is not known. A later call may add labels.
        classes : array-like, default=None
            The classes of the stream. Needed on the first call, unless `y` is a matrix.
            A later call may list more, which adds them.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row. A row without weight is left out.

        Returns
        -------
        self : estimator
            This estimator.
        """
        if not is_empty_chunk(self, X, y):
            learn_chunk(self, X, y, sample_weight, respond=False, named=classes)
        return self

    @writes
    @transactional
    def test_then_train(
        self,
        X: Any,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        response_method: str | tuple[str, ...] = "predict",
    ) -> Any:
        """Learn as `partial_fit` does, and return each row's response from before it.

        The result is that of predicting and then learning one row at a time, at the
        speed of a chunk. For trees with `drift`, it is that of ``horizon=1``, except
        that a row without weight always gets what `predict` would give.

        Parameters
        ----------
        X, y, classes, sample_weight : array-like
            As in `partial_fit`.
        response_method : str or tuple of str, default="predict"
            "predict", "predict_proba" or "decision_function", or several of them.

        Returns
        -------
        responses : ndarray or tuple of them
            What each method returns. Before any learning, all logits are zero.
        """
        learn = partial(
            learn_chunk, self, X, y, sample_weight, respond=True, named=classes
        )
        return learn_and_respond(self, X, y, classes, response_method, learn)

    @reads
    @lazy
    def predict(self, X: Any) -> np.ndarray:
        """Return the likeliest class, or each label that is likelier than not.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
            The rows. Values may be missing.

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_labels)
            The predictions.
        """
        return self._respond(self._raw_predict(X), "predict")

    @reads
    @lazy
    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each class or label.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
            The rows. Values may be missing.

        Returns
        -------
        p : ndarray of shape (n_samples, n_classes) or (n_samples, n_labels)
            The probabilities.
        """
        return self._respond(self._raw_predict(X), "predict_proba")

    @reads
    @lazy
    def decision_function(self, X: Any) -> np.ndarray:
        """Return the logits.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
            The rows. Values may be missing.

        Returns
        -------
        logits : ndarray of shape (n_samples,) or (n_samples, n_outputs)
            One for each class or label; for two classes, that of the second.
        """
        return self._respond(self._raw_predict(X), "decision_function")

    def _read(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        params: dict[str, Any],
        is_whole: bool = False,
        named: Any = None,
    ) -> Chunk:
        """Check and encode a chunk, or the rows of `fit`, and set `classes_`."""
        table, schema, trees = read_X(self, X, sample_weight, params, is_whole)
        places = add_labels(self, y)
        y, unknown = read_y(
            self, y, sample_weight, reset=not trees, is_whole=is_whole, classes=named
        )
        y = labels.check_labels(y, n_rows := table.shape[0])
        known = self.classes_ if trees else None
        if is_whole:
            self.classes_ = classes = labels.find_classes(y)
        else:
            self.classes_ = classes = labels.stream_classes(y, named, known, grow=True)
        weight = check_sample_weight(sample_weight, n_rows, allow_all_zero=not is_whole)
        weight = cell_weights(weight, unknown)
        codes = to_dense(labels.encode_labels(y, classes))
        if params["class_weight"] is not None:
            by_class = labels.class_weight_table(
                params["class_weight"], classes, codes, weight, streaming=not is_whole
            )
            weight = labels.entry_weights(by_class, codes, weight)
        codes = codes[:, None] if classes.shape == (2,) else codes  # as one label
        rows = Samples(table, codes, weight.reshape(n_rows, -1))
        if not trees:
            task = "classes" if codes.ndim == 1 else "labels"
            n_columns = 1 if classes.shape == (2,) else len(classes)
            return first_chunk(rows, schema, task, n_columns, params, is_whole)
        places = labels.moved_classes(known, classes) if places is None else places
        if places is not None:
            self._add_classes(places, len(classes))
            trees = self._stream
        return Chunk(rows, schema, trees.settings.updated(params))

    def _respond(self, raw: np.ndarray, method: str) -> np.ndarray:
        classes, multilabel = self.classes_, labels.is_multilabel(self.classes_)
        if classes.shape == (2,):  # The one output is the logit of the second class.
            if method == "predict":
                return classes.take(raw[0] > 0)
            return expit(raw.T * _SIGNS) if method == "predict_proba" else raw[0]
        if len(raw) < len(classes):  # The reference class has a logit of zero.
            raw = np.vstack([raw, np.zeros(raw.shape[1])])
        if method == "predict":
            return labels.decode_labels(logits_to_codes(raw.T, multilabel), classes)
        if method == "predict_proba":  # `logits_to_proba` is slow on a single row.
            raw = expit(raw) if multilabel else predictions(SOFTMAX, raw)
        return raw.T.copy()
