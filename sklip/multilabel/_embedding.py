"""The Jaccard embedding."""

import math
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted, validate_data

from sklip._common.arrays import (
    Matrix,
    find_scaling,
    label_matrix,
    row_blocks,
    to_csr,
)
from sklip._common.formats import Axes, State, check_axes, damaged, public
from sklip._common.inputs import Seed, draw_seed
from sklip._common.labels import check_labels
from sklip._common.params import (
    check_bool,
    check_int,
    check_n_jobs,
    check_option,
    check_real,
    invalid_parameter,
)
from sklip._common.state import SklipEstimator, transactional
from sklip.multilabel import _regression
from sklip.multilabel._label_distances import LabelSets
from sklip.multilabel._metrics import Metric
from sklip.multilabel._optimize import BATCH_ROWS, Schedule, fit_linear, fit_targets

_MIN_STEPS = 300
_MIN_EPOCHS = 10


@public("sklip")
class JaccardEmbedding(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, SklipEstimator
):
    """Embed rows so that those with similar label sets lie close together.

    The squared Euclidean distance of two embedded rows estimates the Jaccard distance
    of their label sets, and rows that share no label are pushed at least 1 apart
    (Gouk, 2019). The features need no scaling.

    Parameters
    ----------
    method : {"nonlinear", "linear"}, default="nonlinear"
        "nonlinear" finds a target vector for each label set, then regresses the targets
        on `X`. "linear" learns a matrix, and is far faster and smaller.
    n_components : int, default=None
        The embedding's size. None means 16 for "nonlinear" and 32 for "linear".
    regressor : estimator, default=None
        The nonlinear method's regressor. It is cloned, seeded where its `random_state`
        is None, and given `X` unscaled. None means a random forest that tries
        ``sqrt(n_features)`` features a split, or more if rows have very few nonzeros.
    per_component : bool, default=True
        Fit one regressor for each component, or one on all components at once.
    n_estimators : int, default=100
        The number of trees in each forest, if `regressor` is None.
    label_metric : str or callable, default="jaccard"
        The distance between label sets: a metric of
        :func:`~sklearn.metrics.pairwise_distances`, or a function of two 0/1 vectors.
        1 means unrelated. Distances that exceed 1 are divided by the largest seen.
    max_iter : int, default=None
        The number of Adam steps. None means 300 or, for "linear", ten passes over the
        rows in batches of 128 if that is more.
    learning_rate : float, default=None
        Adam's first rate, which decays to 0. None means 0.05 for "nonlinear" and 0.01
        for "linear".
    random_state : int, generator or None, default=None
        Seeds the optimisation and the regressors.
    n_jobs : int, default=None
        The number of regressors to run at once: in threads, unless
        :class:`joblib.parallel_config` names another backend.
    verbose : bool, default=False
        Show progress bars.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The linear method's matrix: `transform` returns ``X @ components_.T``.
    regressors_ : list of estimators
        The nonlinear method's regressors. The default forests take rescaled features,
        so predict through `transform`.
    oob_embedding_ : ndarray of shape (n_samples, n_components)
        The training rows, each embedded by the trees that did not see it. Only for
        random forests and extra trees with ``bootstrap=True``.
    loss_curve_ : ndarray of shape (`n_iter_`,)
        The mean loss over the pairs of each step. Its least possible value is minus
        the share of pairs with no label in common.
    n_iter_ : int
        The number of steps made.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if `X` had string column names.

    See Also
    --------
    MLkNN, BRkNN, ECCkNN, IBLR : Classifiers that take this as their `embedding`.

    Examples
    --------
    >>> from sklearn.datasets import make_multilabel_classification
    >>> from sklip import JaccardEmbedding
    >>> X, y = make_multilabel_classification(random_state=0)
    >>> embedding = JaccardEmbedding("linear", n_components=4, random_state=0)
    >>> embedding.fit_transform(X, y).shape
    (100, 4)
    >>> bool(embedding.loss_curve_[-1] < embedding.loss_curve_[0])
    True
    """

    _fitted_keys = ("loss_curve_", "n_iter_", "_n_features_out", "_scaling")

    def __init__(
        self,
        method: str = "nonlinear",
        n_components: int | None = None,
        *,
        regressor: BaseEstimator | None = None,
        per_component: bool = True,
        n_estimators: int = 100,
        label_metric: Metric = "jaccard",
        max_iter: int | None = None,
        learning_rate: float | None = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ):
        self.method = method
        self.n_components = n_components
        self.regressor = regressor
        self.per_component = per_component
        self.n_estimators = n_estimators
        self.label_metric = label_metric
        self.max_iter = max_iter
        self.learning_rate = learning_rate
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @transactional
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn the embedding.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The training rows.
        y : {array-like, sparse matrix} of shape (n_samples, n_labels) or (n_samples,)
            A 0/1 label matrix, or classes, which count as sets of one label.

        Returns
        -------
        self : JaccardEmbedding
            The fitted embedding.
        """
        method = check_option("method", self.method, ("nonlinear", "linear"))
        is_linear = method == "linear"
        n_components = 32 if is_linear else 16
        if self.n_components is not None:
            n_components = check_int("n_components", self.n_components, 1)
        self._check_regressor()
        rng = np.random.default_rng(draw_seed(self.random_state))

        self._forget_fit()
        rows = self._check_rows(X, reset=True)
        schedule = self._schedule(is_linear, rows.shape[0])
        labels = label_matrix(check_labels(y, rows.shape[0]))
        sets = LabelSets(labels, self.label_metric)
        # Each feature's offset and factor, which only the default forests need.
        self._scaling: tuple[np.ndarray, np.ndarray] | None = None
        if is_linear:
            self.components_, self.loss_curve_ = fit_linear(
                rows, sets, n_components, schedule, rng
            )
        else:
            targets, self.loss_curve_ = fit_targets(sets, n_components, schedule, rng)
            self._fit_regressors(rows, targets, rng)
        self.n_iter_ = schedule.n_steps
        self._n_features_out = n_components
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Embed rows.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        embedded : ndarray of shape (n_samples, n_components)
            Their embeddings.
        """
        check_is_fitted(self)
        rows = self._check_rows(X, reset=False)
        if hasattr(self, "components_"):
            return _project(rows, self.components_)
        if self._scaling is not None:
            rows = _regression.tree_input(rows, *self._scaling)
        return _regression.predict_targets(self.regressors_, rows, self.n_jobs)

    def _check_rows(self, X: ArrayLike, reset: bool) -> Matrix:
        rows = validate_data(
            self, X, reset=reset, accept_sparse="csr", dtype=np.float64
        )
        return to_csr(rows) if sparse.issparse(rows) else rows

    def _check_regressor(self) -> None:
        check_bool("per_component", self.per_component)
        check_int("n_estimators", self.n_estimators, 1)
        check_n_jobs(self.n_jobs)
        if self.regressor is not None and (
            isinstance(self.regressor, type) or not hasattr(self.regressor, "predict")
        ):
            raise invalid_parameter("regressor", "a regressor or None", self.regressor)

    def _schedule(self, is_linear: bool, n_samples: int) -> Schedule:
        n_steps, rate = _MIN_STEPS, 0.05
        if is_linear:
            n_steps = max(n_steps, math.ceil(_MIN_EPOCHS * n_samples / BATCH_ROWS))
            rate = 0.01
        if self.max_iter is not None:
            n_steps = check_int("max_iter", self.max_iter, 1)
        if self.learning_rate is not None:
            rate = check_real("learning_rate", self.learning_rate, 0)
        return Schedule(n_steps, rate, self.verbose)

    def _fit_regressors(
        self, X: Matrix, targets: np.ndarray, rng: np.random.Generator
    ) -> None:
        regressor = self.regressor
        if regressor is None:
            self._scaling = find_scaling(X)
            X = _regression.tree_input(X, *self._scaling)
            regressor = _regression.default_forest(X, self.n_estimators)
            _regression.check_forest_memory(regressor, X, targets, self.per_component)
            if not self.per_component:
                regressor.set_params(n_jobs=self.n_jobs)
        self.regressors_, out_of_bag = _regression.fit_regressors(
            regressor, X, targets, self.per_component, rng, self.n_jobs, self.verbose
        )
        if self.regressor is None:
            # A forest's threads would add up their predictions in a varying order.
            self.regressors_[0].set_params(n_jobs=1)
        if out_of_bag is not None:
            self.oob_embedding_ = out_of_bag

    def _unpack(self, state: State) -> None:
        size, width = self._n_features_out, state["n_features_in_"]
        axes: Axes = {"components_": ("components", "features")}
        check_axes(self, axes, components=size, features=width)
        if self._scaling is not None and list(map(len, self._scaling)) != [width] * 2:
            raise damaged(type(self).__name__, "its scaling does not fit its features")
        if "components_" not in state and len(state["regressors_"]) not in (1, size):
            raise damaged(type(self).__name__, "it lacks some of its regressors")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.sparse = True
        if self.method == "nonlinear" and isinstance(self.regressor, BaseEstimator):
            tags.input_tags.sparse = get_tags(self.regressor).input_tags.sparse
        return tags


def _project(X: Matrix, components: np.ndarray) -> np.ndarray:
    """Return X @ components.T, summed in column order.

    BLAS rounds a row differently according to its place in the batch. That would
    part duplicate rows, and so decide their ties in a neighbour search.
    """
    weights = np.ascontiguousarray(components.T)
    if sparse.issparse(X):
        return X @ weights
    return np.vstack([to_csr(X[block]) @ weights for block in row_blocks(*X.shape)])
