"""The stream stacking classifier."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from sklip._base.locks import reads, writes
from sklip._base.saving import public
from sklip._input.chunks import is_empty_chunk, learn_and_respond
from sklip._input.inputs import Seed
from sklip._input.labels import ClassWeight
from sklip._input.targets import SklipClassifierMixin
from sklip.streams._base import DEFAULT_TREES, BaseStack
from sklip.trees import SGTClassifier


@public("sklip")
class StreamStackingClassifier(SklipClassifierMixin, BaseStack):
    """A classifier for streams that combines trees, linear models and neighbours.

    Ten experts learn the classes or labels, each by itself, and the stack keeps
    learning how far to trust each. It follows drift, needs no tuning and no scaling,
    and takes raw tables and missing values. See :doc:`/guides/stacking`.

    Parameters
    ----------
    trees : SGTClassifier or None, default=None
        The tree expert, which is copied. None stands for
        ``SGTClassifier(n_estimators=10, drift=True)``. Its loss must be built in.
    window : int, default=5000
        The latest rows among which neighbours are sought. Time and memory grow with it,
        and so does accuracy on a stream that holds still.
    categorical_features : "from_dtype", list or None, default="from_dtype"
        The categorical columns, as positions, names or a mask; see
        :doc:`/guides/tables`. Text and categorical dtypes need no listing.
    class_weight : dict, list of dicts or "balanced", default=None
        The weight of each class; for a label matrix, of 0 and 1 in all labels or in
        each. "balanced" works in `fit` only.
    random_state : int, NumPy generator or None, default=None
        Seeds the trees, and the shuffling in `fit`. None leaves that to `trees`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,) or (n_labels, 2)
        The classes. For a label matrix, each row is ``[0, 1]``.
    expert_names_ : ndarray of shape (10,)
        The name of each expert.
    expert_weights_ : ndarray of shape (10,)
        The weight of each expert's logits in predicting the next row.
    later_expert_weights_ : ndarray of shape (10,)
        The same, for rows that come hundreds of rows after the last one learned.
    trees_ : SGTClassifier
        The fitted trees, for their importances and exports. Do not train them.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if `X` had names that are all strings.
    label_names_in_ : ndarray of shape (n_labels,)
        The names of the labels, if `y` was a frame.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from sklip import StreamStackingClassifier
    >>> X, y = make_moons(3000, noise=0.2, random_state=0)
    >>> model = StreamStackingClassifier(random_state=0)
    >>> predicted = model.test_then_train(X, y, classes=[0, 1])
    >>> bool((predicted == y).mean() > 0.95)
    True
    """

    _responses = ("predict", "predict_proba", "decision_function")
    _default_trees = SGTClassifier(**DEFAULT_TREES)
    _shared_parameters = ("categorical_features", "class_weight")

    def __init__(
        self,
        trees: SGTClassifier | None = None,
        *,
        window: int = 5000,
        categorical_features: Any = "from_dtype",
        class_weight: ClassWeight = None,
        random_state: Seed = None,
    ) -> None:
        self.trees = trees
        self.window = window
        self.categorical_features = categorical_features
        self.class_weight = class_weight
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @property
    def classes_(self) -> np.ndarray:
        return self.trees_.classes_

    @writes
    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn a whole table afresh, with its rows shuffled.

        The experts' weights are found by cross-validation.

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
        self._fit(X, y, None, sample_weight)
        return self

    @writes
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
            A later call may list more.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row. A row without weight is left out.

        Returns
        -------
        self : estimator
            This estimator.
        """
        if not is_empty_chunk(self, X, y):
            self._learn(X, y, classes, sample_weight)
        return self

    @writes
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
        speed of a chunk.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
            The rows. Values may be missing.
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
            Classes, or a 0/1 label matrix.
        classes : array-like, default=None
            The classes of the stream. Needed on the first call, unless `y` is a matrix.
            A later call may list more.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row. A row without weight is left out.
        response_method : str or tuple of str, default="predict"
            "predict", "predict_proba" or "decision_function", or several of them.

        Returns
        -------
        responses : ndarray or tuple of ndarray
            What each method returns. Before any learning, all logits are zero.
        """

        def learn() -> np.ndarray:
            return self._learn(X, y, classes, sample_weight)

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
