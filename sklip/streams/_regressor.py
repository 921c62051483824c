"""The stream stacking regressor."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from sklip._base.locks import reads, writes
from sklip._base.saving import public
from sklip._input.chunks import is_empty_chunk, learn_and_respond
from sklip._input.inputs import Seed
from sklip._input.targets import SklipRegressorMixin
from sklip.streams._base import DEFAULT_TREES, BaseStack
from sklip.trees import SGTRegressor


@public("sklip")
class StreamStackingRegressor(SklipRegressorMixin, BaseStack):
    """A regressor for streams that combines trees, linear models and neighbours.

    Ten experts learn the targets, each by itself, and the stack keeps learning
    how far to trust each. It follows drift, needs no tuning and no scaling, and takes
    raw tables and missing values. See :doc:`/guides/stacking`.

    Parameters
    ----------
    trees : SGTRegressor or None, default=None
        The tree expert, which is copied. None stands for
        ``SGTRegressor(n_estimators=10, drift=True)``. All experts take on its loss,
        which must be built in.
    window : int, default=5000
        The latest rows among which neighbours are sought. Time and memory grow with it,
        and so does accuracy on a stream that holds still.
    categorical_features : "from_dtype", list or None, default="from_dtype"
        The categorical columns, as positions, names or a mask; see
        :doc:`/guides/tables`. Text and categorical dtypes need no listing.
    random_state : int, NumPy generator or None, default=None
        Seeds the trees, and the shuffling in `fit`. None leaves that to `trees`.

    Attributes
    ----------
    n_outputs_ : int
        The number of targets.
    expert_names_ : ndarray of shape (10,)
        The name of each expert.
    expert_weights_ : ndarray of shape (10,)
        The weight of each expert in predicting the next row, averaged over the targets.
        The weights sum to 1.
    later_expert_weights_ : ndarray of shape (10,)
        The same, for rows that come hundreds of rows after the last one learned.
    trees_ : SGTRegressor
        The fitted trees, for their importances and exports. Do not train them.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if `X` had names that are all strings.
    label_names_in_ : ndarray of shape (n_targets,)
        The names of the targets, if `y` was a frame.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from sklip import StreamStackingRegressor
    >>> X, y = make_friedman1(4000, random_state=0)
    >>> model = StreamStackingRegressor(random_state=0)
    >>> for i in range(0, 3000, 1000):
    ...     model = model.partial_fit(X[i : i + 1000], y[i : i + 1000])
    >>> model.score(X[3000:], y[3000:]) > 0.9
    True
    """

    _responses = ("predict",)
    _default_trees = SGTRegressor(**DEFAULT_TREES)
    _shared_parameters = ("categorical_features",)

    def __init__(
        self,
        trees: SGTRegressor | None = None,
        *,
        window: int = 5000,
        categorical_features: Any = "from_dtype",
        random_state: Seed = None,
    ) -> None:
        self.trees = trees
        self.window = window
        self.categorical_features = categorical_features
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = getattr(self.trees, "loss", None) == "poisson"
        return tags

    @property
    def n_outputs_(self) -> int:
        """The number of targets."""
        return self.trees_.n_outputs_

    @writes
    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn a whole table afresh, with its rows shuffled.

        The experts' weights are found by cross-validation.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
            The rows. Values may be missing.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row. A row without weight is left out.

        Returns
        -------
        self : estimator
            This estimator.
        """
        self._fit(X, y, sample_weight)
        return self

    @writes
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
            The targets.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row. A row without weight is left out.

        Returns
        -------
        self : estimator
            This estimator.
        """
        if not is_empty_chunk(self, X, y):
            self._learn(X, y, sample_weight)
        return self

    @writes
    def test_then_train(
        self,
        X: Any,
        y: ArrayLike,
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
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row. A row without weight is left out.
        response_method : str or tuple of str, default="predict"
            "predict", the only response of a regressor.

        Returns
        -------
        responses : ndarray or tuple of ndarray
            What each method returns. Before any learning, the raw output is zero.
        """

        def learn() -> np.ndarray:
            return self._learn(X, y, sample_weight)

        return learn_and_respond(self, X, y, None, response_method, learn)

    @reads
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
