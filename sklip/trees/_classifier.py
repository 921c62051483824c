"""The stochastic gradient tree classifier."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit
from sklearn.utils import Tags

from sklip._base.arrays import to_dense
from sklip._base.decision import logits_to_codes
from sklip._base.estimator import transactional
from sklip._base.jit import kernel_array
from sklip._base.locks import reads, writes
from sklip._base.saving import public
from sklip._input import labels
from sklip._input.chunks import is_empty_chunk, learn_and_respond
from sklip._input.inputs import Seed, check_sample_weight
from sklip._input.schema import Schema
from sklip._input.targets import SklipClassifierMixin, prepare_y
from sklip._sgt.losses import Loss, softmax
from sklip._sgt.samples import Samples
from sklip.trees._base import BaseSGT


@public("sklip")
class SGTClassifier(SklipClassifierMixin, BaseSGT):
    """Stochastic gradient trees for classes and label sets, on streams or tables.

    A tree grows row by row from the derivatives of a loss, and splits a leaf once a
    t-test says that this lowers the loss. There is a tree for each class or label, and
    one for two classes. Features need no scaling, and may be categorical or missing.

    Parameters
    ----------
    loss : "log_loss" or Loss, default="log_loss"
        The loss on logits; see :class:`sklip.trees.Loss` to write your own.
    multi_class : {"symmetric", "reference"}, default="symmetric"
        For K > 2 classes, grow K trees, or K - 1 with the last logit fixed at zero.
    n_estimators : int, default=1
        The trees for each output. Several are boosted online: they add up, and all
        learn from the gradient of their sum. More are slower and more accurate.
    learning_rate : float or "auto", default="auto"
        The share of each step that a tree takes. "auto" is ``n_estimators ** -0.6``.
        A joint step that would overshoot is cut back whatever this is.
    max_features : float or "auto", default="auto"
        The share of the features that each member may use, so 1 means all of them.
        "auto" falls from all for one tree to about 0.7 for 10 and 0.6 for 30, and
        lower on wide tables.
    splitter : {"auto", "best", "random"}, default="auto"
        Whether a test tries every split, or three random thresholds of a random half
        of the features, which makes members differ. "auto" is "random" from 5 members.
    grace_period : int, default=50
        The rows that a leaf gathers before its first test, and at least between tests.
    delta : float or "auto", default="auto"
        The significance level of the t-test that a split or a new value must pass.
        "auto" is 0.01, but 0.1 for 5 or more members on a stream.
    l2_regularization : float, default=0.1
        What each row adds to the second derivative in a step.
    split_cost : float or "auto", default="auto"
        The loss that each new leaf must save, in rows of mean weight.
        "auto" is 1, but for 5 or more members 0.6 on a stream and 0.25 in `fit`.
    min_gradient : float, default=0.03
        A tree samples the rows whose gradient is smaller than this, and weights those
        that it keeps. That saves most of the work with many classes. 0 keeps all.
    max_bins : int or "auto", default="auto"
        The most bins of a numeric feature, up to 255. "auto" is 32 on a stream, for
        speed, and 64 in `fit`; fewer if data is too wide for `max_memory_mb`.
    binning : {"quantile", "uniform"}, default="quantile"
        Bins of equal counts or of equal widths.
    categorical_features : "from_dtype", list or None, default="from_dtype"
        The categorical columns, as positions, names or a mask. By default, those that
        have a categorical dtype or hold strings. Categories are matched by value; up
        to 255 a column are told apart, and rare or unseen ones count as missing. See
        :doc:`/guides/tables`.
    categorical_split : {"subset", "multiway"}, default="subset"
        Split categories into two sets, or give each its own branch.
    max_depth : int, default=None
        The greatest depth of a leaf.
    max_memory_mb : float or None, default=100
        The limit on trees, their statistics and waiting rows, in 10**6 bytes. At the
        limit only the leaves with the most to gain may split.
    max_epochs : int or "auto", default="auto"
        The shuffled passes of `fit`. "auto" is 20, but up to 200 for under 2,000 rows
        and down to 3 for over 100,000.
    drift : bool, default=False
        Adapt to a stream that changes. When errors rise, new trees are grown beside
        the old and replace them if they prove better. Under the default loss, offsets
        also follow the stream from row to row, as far as that has lately helped.
    horizon : int, default=1000
        With `drift`, about how many rows are predicted before their targets are
        learned. `predict` distrusts offsets that go stale within so many rows. Pass 1
        if every row is learned before the next is predicted.
    class_weight : dict, list of dicts or "balanced", default=None
        The weight of each class; for a label matrix, of 0 and 1 in all labels or in
        each. "balanced" works in `fit` only.
    n_jobs : int, default=None
        The threads that share the trees; None is one, in any joblib context. The model
        does not depend on it.
    random_state : int, NumPy generator or None, default=None
        Seeds the shuffling in `fit`, and the features of each member.
    verbose : bool, default=False
        Show a progress bar in `fit`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,) or (n_labels, 2)
        The classes. For a label matrix, each row is ``[0, 1]``.
    feature_importances_ : ndarray of shape (n_features,)
        Each feature's share of the loss that splits have saved.
    n_nodes_ : int
        The number of nodes in all trees together.
    memory_mb_ : float
        The megabytes now in use, of `max_memory_mb`.
    n_iter_ : int
        The passes that `fit` made. Only after `fit`.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if `X` had names that are all strings.
    label_names_in_ : ndarray of str
        The names of the columns of `y`, if it was a data frame.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from sklip import SGTClassifier
    >>> X, y = make_moons(11_000, noise=0.2, random_state=0)
    >>> model = SGTClassifier()
    >>> for i in range(0, 10_000, 1000):
    ...     model = model.partial_fit(X[i : i + 1000], y[i : i + 1000], classes=[0, 1])
    >>> model.score(X[10_000:], y[10_000:]) > 0.93
    True
    """

    classes_: np.ndarray
    _responses = ("predict", "predict_proba", "decision_function")
    _fitted_keys = ("_stream", "n_features_in_", "classes_")

    def __init__(
        self,
        *,
        loss: str | Loss = "log_loss",
        multi_class: str = "symmetric",
        n_estimators: int = 1,
        learning_rate: float | str = "auto",
        max_features: float | str = "auto",
        splitter: str = "auto",
        grace_period: int = 50,
        delta: float | str = "auto",
        l2_regularization: float = 0.1,
        split_cost: float | str = "auto",
        min_gradient: float = 0.03,
        max_bins: int | str = "auto",
        binning: str = "quantile",
        categorical_features: Any = "from_dtype",
        categorical_split: str = "subset",
        max_depth: int | None = None,
        max_memory_mb: float | None = 100,
        max_epochs: int | str = "auto",
        drift: bool = False,
        horizon: int = 1000,
        class_weight: labels.ClassWeight = None,
        n_jobs: int | None = None,
        random_state: Seed = None,
        verbose: bool | int = False,
    ) -> None:
        self.loss = loss
        self.multi_class = multi_class
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.max_features = max_features
        self.splitter = splitter
        self.grace_period = grace_period
        self.delta = delta
        self.l2_regularization = l2_regularization
        self.split_cost = split_cost
        self.min_gradient = min_gradient
        self.max_bins = max_bins
        self.binning = binning
        self.categorical_features = categorical_features
        self.categorical_split = categorical_split
        self.max_depth = max_depth
        self.max_memory_mb = max_memory_mb
        self.max_epochs = max_epochs
        self.drift = drift
        self.horizon = horizon
        self.class_weight = class_weight
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @writes
    @transactional
    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Grow new trees, in shuffled passes over the rows.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
            The rows. Values may be missing.
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
            Classes, or a 0/1 label matrix.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row. A row without weight is left out.

        Returns
        -------
        self : estimator
            This estimator.
        """
        self._fit(*self._samples(X, y, None, sample_weight, streaming=False))
        return self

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
            self._learn(*self._samples(X, y, classes, sample_weight))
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
        speed of a chunk. With `drift`, it is that of ``horizon=1``, except that a row
        without weight always gets what `predict` would give.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
            The rows. Values may be missing.
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
            Classes, or a 0/1 label matrix.
        classes : array-like, default=None
            The classes of the stream. Needed on the first call, unless `y` is a matrix.
            A later call may list more, which adds them.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row. A row without weight is left out.
        response_method : str or tuple of str, default="predict"
            "predict", "predict_proba" or "decision_function", or several of them.

        Returns
        -------
        responses : ndarray or tuple of them
            What each method returns. Before any learning, all logits are zero.
        """

        def learn() -> np.ndarray:
            return self._test_then_train(*self._samples(X, y, classes, sample_weight))

        return learn_and_respond(self, X, y, classes, response_method, learn)

    @reads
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

    def _task(self) -> tuple[str, int]:
        n = len(self.classes_)
        if labels.is_multilabel(self.classes_):
            return "labels", n
        return ("labels", 1) if n == 2 else ("classes", n)

    def _samples(
        self, X: Any, y: Any, named: Any, sample_weight: Any, *, streaming: bool = True
    ) -> tuple[Samples, Schema]:
        """Check and encode a chunk, or the rows of `fit`, and set `classes_`."""
        is_first = not (streaming and self.__sklearn_is_fitted__())
        table, schema = self._read(
            X, sample_weight, reset=is_first, is_whole=not streaming
        )
        y = prepare_y(self, y, sample_weight, reset=is_first, classes=named)
        y = labels.check_labels(y, n_rows := table.shape[0])
        known = None if is_first else self.classes_
        if streaming:
            self.classes_ = classes = labels.stream_classes(y, named, known, grow=True)
        else:
            self.classes_ = classes = labels.find_classes(y)
        weight = check_sample_weight(sample_weight, n_rows, allow_all_zero=streaming)
        codes = to_dense(labels.encode_labels(y, classes))
        if self.class_weight is not None:
            by_class = labels.class_weight_table(
                self.class_weight, classes, codes, weight, streaming=streaming
            )
            weight = labels.entry_weights(by_class, codes, weight)
        if (places := labels.moved_classes(known, classes)) is not None:
            self._stream = self._stream.with_classes(places, len(classes))
        codes = codes[:, None] if classes.shape == (2,) else codes
        return Samples(table, codes, weight.reshape(n_rows, -1)), schema

    def _respond(self, raw: np.ndarray, method: str) -> np.ndarray:
        classes, multilabel = self.classes_, labels.is_multilabel(self.classes_)
        if classes.shape == (2,):  # The one output is the logit of the second class.
            if method == "predict":
                return classes.take(raw[0] > 0)
            return expit(raw.T * [-1, 1]) if method == "predict_proba" else raw[0]
        if len(raw) < len(classes):  # The reference class has a logit of zero.
            raw = np.vstack([raw, np.zeros(raw.shape[1])])
        if method == "predict":
            return labels.decode_labels(logits_to_codes(raw.T, multilabel), classes)
        if method == "predict_proba":  # `logits_to_proba` is slow on a single row.
            raw = expit(raw) if multilabel else softmax(kernel_array(raw, float), False)
        return raw.T.copy()
