"""The Jaccard embedding."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted

from sklip._base.arrays import Matrix, label_matrix, to_csr
from sklip._base.estimator import SklipEstimator, transactional
from sklip._base.memory import check_memory
from sklip._base.params import (
    check_bool,
    check_int,
    check_n_jobs,
    check_option,
    check_real,
    invalid_parameter,
)
from sklip._base.saving import (
    Axes,
    State,
    Upgrade,
    Upgrades,
    check_axes,
    damaged,
    public,
)
from sklip._input.inputs import Seed, draw_seed
from sklip._input.labels import check_labels
from sklip._input.tables import read_numbers
from sklip._input.targets import prepare_y
from sklip.multilabel import _regression
from sklip.multilabel._cross_fit import align, embed_by_folds
from sklip.multilabel._kernel import KernelMap, fit_kernel
from sklip.multilabel._label_distances import LabelSets
from sklip.multilabel._metrics import Metric
from sklip.multilabel._optimize import (
    Schedule,
    default_effort,
    fit_linear,
    fit_targets,
    project,
)
from sklip.multilabel._scaling import find_scaling, narrow_indices

_MAX_STEPS = 10**7
_MAX_COMPONENTS = 4096


@public("sklip")
class JaccardEmbedding(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, SklipEstimator
):
    """Embed rows so that those with similar label sets lie close together.

    For the two methods of Gouk (2019), the squared Euclidean distance of two embedded
    rows estimates the Jaccard distance of their label sets, and rows that share no
    label are pushed at least 1 apart. The kernel method returns unit vectors, whose
    cosine follows that of the label sets. The features need no scaling.

    Parameters
    ----------
    method : {"nonlinear", "linear", "kernel"}, default="nonlinear"
        "nonlinear" finds a target vector for each label set, then regresses the targets
        on `X` with forests. "linear" learns a matrix. "kernel" predicts the label
        vector by kernel ridge regression; it is far faster and smaller than the
        forests, and usually the most accurate.
    n_components : int, "auto" or None, default="auto"
        The embedding's size, up to 4,096. "auto" is 16 for "nonlinear"; the number of
        labels, between 32 and 256, for "linear"; and one more than the number of labels
        for "kernel", up to 512, or 256 beyond 50,000 rows. None is the same, but the
        published 32 for "linear".
    cross_fit : bool, default=False
        Make `fit_transform` return each row as embedded without its own labels, so that
        the next step of a `Pipeline` sees rows like the new ones that it will meet.
    n_centers : int, default=None
        The number of points with which the kernel method compares a row. More are more
        accurate, and the time of a fit grows with their square. None means all rows up
        to 6,000, and 4,000 centres for more.
    regressor : estimator, default=None
        The nonlinear method's regressor. It is cloned, seeded where its `random_state`
        is None, and given `X` unscaled. None means a random forest that tries
        ``sqrt(n_features)`` features a split, or more if rows have very few nonzeros.
    per_component : bool, default=True
        Fit one regressor for each component, or one on all components at once.
    n_estimators : int, default=100
        The number of trees in each forest, if `regressor` is None.
    max_leaf_nodes : int or None, default=2000
        The most leaves of each of those trees, which bounds the model's size. None
        grows them fully.
    label_metric : str or callable, default="jaccard"
        The distance between label sets: a metric of
        :func:`~sklearn.metrics.pairwise_distances`, or a function of two 0/1 vectors.
        1 means unrelated. Distances that exceed 1 are divided by the largest seen.
        The kernel method takes no other.
    max_iter : int, default=None
        The number of Adam steps. None means 300 or, for "linear", ten passes over the
        rows if that is more.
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
        The training rows, each embedded by the trees that did not see it, or by the
        kernel regression on all the others. Only for the kernel method, and for random
        forests and extra trees with ``bootstrap=True``.
    loss_curve_ : ndarray of shape (`n_iter_`,)
        The mean loss over the pairs of each step. Its least possible value is minus
        the share of pairs with no label in common. For the kernel method, the held-out
        squared error of the label vectors.
    n_iter_ : int
        The number of steps made, which is 1 for the kernel method.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if `X` had string column names.
    label_names_in_ : ndarray of shape (n_labels,)
        The labels' names, if `y` was a frame with text or ids for column names.

    See Also
    --------
    MLkNN, BRkNN, ECCkNN, IBLR : Classifiers that take this as their `embedding`.

    Examples
    --------
    >>> from sklearn.datasets import make_multilabel_classification
    >>> from sklip import JaccardEmbedding
    >>> X, y = make_multilabel_classification(random_state=0)
    >>> JaccardEmbedding("kernel", random_state=0).fit_transform(X, y).shape
    (100, 6)
    >>> linear = JaccardEmbedding("linear", n_components=4, random_state=0).fit(X, y)
    >>> bool(linear.loss_curve_[-1] < linear.loss_curve_[0])
    True
    """

    _fitted_keys = ("loss_curve_", "n_iter_", "_n_features_out", "_scaling")
    _upgrades: ClassVar[Upgrades] = {
        1: Upgrade({"cross_fit": False, "n_centers": None, "max_leaf_nodes": None})
    }

    def __init__(
        self,
        method: str = "nonlinear",
        n_components: int | str | None = "auto",
        *,
        cross_fit: bool = False,
        n_centers: int | None = None,
        regressor: BaseEstimator | None = None,
        per_component: bool = True,
        n_estimators: int = 100,
        max_leaf_nodes: int | None = 2000,
        label_metric: Metric = "jaccard",
        max_iter: int | None = None,
        learning_rate: float | None = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ):
        self.method = method
        self.n_components = n_components
        self.cross_fit = cross_fit
        self.n_centers = n_centers
        self.regressor = regressor
        self.per_component = per_component
        self.n_estimators = n_estimators
        self.max_leaf_nodes = max_leaf_nodes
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
        self._fit(X, y, hold_out=False)
        return self

    @transactional
    def fit_transform(self, X: ArrayLike, y: Any = None) -> np.ndarray:
        """Learn the embedding, and embed the training rows.

        With `cross_fit`, this differs from ``fit(X, y).transform(X)``. It returns
        `oob_embedding_` or, where there is none, embeds each fifth of the rows by one
        more fit on the others.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The training rows.
        y : {array-like, sparse matrix} of shape (n_samples, n_labels) or (n_samples,)
            A 0/1 label matrix, or classes, which count as sets of one label.

        Returns
        -------
        embedded : ndarray of shape (n_samples, n_components)
            Their embeddings.
        """
        if not check_bool("cross_fit", self.cross_fit):
            return self.fit(X, y).transform(X)
        held_out = self._fit(X, y, hold_out=True)
        return self.oob_embedding_.copy() if held_out is None else held_out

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
        if not rows.shape[0]:
            return np.empty((0, self._n_features_out))
        if hasattr(self, "_kernel"):
            return self._kernel.embed(rows)
        if hasattr(self, "components_"):
            return project(rows, self.components_)
        if self._scaling is not None:
            rows = _regression.tree_input(rows, *self._scaling)
        return self._predict(self.regressors_, rows)

    def _check_rows(self, X: ArrayLike, reset: bool) -> Matrix:
        rows = read_numbers(self, X, reset=reset, dtype=np.float64)
        return narrow_indices(to_csr(rows)) if sparse.issparse(rows) else rows

    def _fit(self, X: ArrayLike, y: Any, hold_out: bool) -> np.ndarray | None:
        """Fit. With `hold_out`, cross-fit the rows if there is no `oob_embedding_`."""
        method = self._check_params()
        rng = np.random.default_rng(draw_seed(self.random_state))
        self._forget_fit()
        self.__dict__.pop("_kernel", None)
        # Each feature's offset and factor, which only the default forests need.
        self._scaling: tuple[np.ndarray, np.ndarray] | None = None
        rows = self._check_rows(X, reset=True)
        y = prepare_y(self, y, reset=True)
        labels = label_matrix(check_labels(y, rows.shape[0]))
        size = self._n_features_out = self._size(*labels.shape)
        # Adam holds four vectors for each label set or feature.
        n_vectors = rows.shape[0] + (rows.shape[1] if method == "linear" else 0)
        what = f"{size:,} components for X of shape {rows.shape}"
        check_memory(32 * size * n_vectors, what, "Lower n_components.")
        if method == "kernel":
            self._kernel, self.oob_embedding_, error = fit_kernel(
                rows, labels, size, self.n_centers, rng, self.verbose
            )
            self.loss_curve_, self.n_iter_ = np.array([error]), 1
            return None
        n_steps, rate = default_effort(method, rows.shape[0], size)
        n_steps, rate = self.max_iter or n_steps, self.learning_rate or rate
        schedule = Schedule(int(n_steps), float(rate), self.verbose)
        self.n_iter_ = schedule.n_steps
        fit = self._fit_linear if method == "linear" else self._fit_nonlinear
        return fit(rows, labels, schedule, rng, hold_out)

    def _check_params(self) -> str:
        method = check_option("method", self.method, ("nonlinear", "linear", "kernel"))
        if self.n_components not in ("auto", None):
            check_int("n_components", self.n_components, 1, _MAX_COMPONENTS)
        check_bool("cross_fit", self.cross_fit)
        check_bool("per_component", self.per_component)
        check_int("n_estimators", self.n_estimators, 1, _regression.MAX_ESTIMATORS)
        check_n_jobs(self.n_jobs)
        for name, low, high in (
            ("n_centers", 1, None),
            ("max_leaf_nodes", 2, None),
            ("max_iter", 1, _MAX_STEPS),
        ):
            if getattr(self, name) is not None:
                check_int(name, getattr(self, name), low, high)
        if self.learning_rate is not None:
            check_real("learning_rate", self.learning_rate, 0)
        if self.regressor is not None and (
            isinstance(self.regressor, type) or not hasattr(self.regressor, "predict")
        ):
            raise invalid_parameter("regressor", "a regressor or None", self.regressor)
        if method == "kernel" and self.label_metric != "jaccard":
            expected = "left at its default for method='kernel'"
            raise invalid_parameter("label_metric", expected, self.label_metric)
        return method

    def _size(self, n_rows: int, n_labels: int) -> int:
        if self.n_components not in ("auto", None):
            return int(self.n_components)
        if self.method == "kernel":
            return min(n_labels + 1, 512 if n_rows <= 50_000 else 256)
        if self.method == "linear":
            return 32 if self.n_components is None else min(max(n_labels, 32), 256)
        return 16

    def _fit_linear(
        self,
        X: Matrix,
        labels: sparse.csr_array,
        schedule: Schedule,
        rng: np.random.Generator,
        hold_out: bool,
    ) -> np.ndarray | None:
        def fit_on(X: Matrix, y: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
            sets = LabelSets(y, self.label_metric)
            return fit_linear(X, sets, self._n_features_out, schedule, rng)

        def embed(train: np.ndarray, test: np.ndarray) -> np.ndarray:
            points = project(X, fit_on(X[train], labels[train])[0])
            goal = project(X[train], self.components_)
            return align(points[test], points[train], goal)

        self.components_, self.loss_curve_ = fit_on(X, labels)
        return embed_by_folds(embed, X.shape[0], rng) if hold_out else None

    def _fit_nonlinear(
        self,
        X: Matrix,
        labels: sparse.csr_array,
        schedule: Schedule,
        rng: np.random.Generator,
        hold_out: bool,
    ) -> np.ndarray | None:
        size, regressor = self._n_features_out, self.regressor
        if regressor is None:
            self._scaling = find_scaling(X)
            X = _regression.tree_input(X, *self._scaling)
            regressor = _regression.default_forest(
                X, self.n_estimators, self.max_leaf_nodes
            )
            _regression.check_forest_cost(
                regressor, X, labels, size, self.per_component
            )
            if not self.per_component:
                regressor.set_params(n_jobs=self.n_jobs)
        sets = LabelSets(labels, self.label_metric)
        targets, self.loss_curve_ = fit_targets(sets, size, schedule, rng)
        options = self.per_component, rng, self.n_jobs, self.verbose

        def embed(train: np.ndarray, test: np.ndarray) -> np.ndarray:
            fitted = _regression.fit_regressors(
                regressor, X[train], targets[train], *options
            )
            return self._predict(fitted[0], X[test])

        self.regressors_, out_of_bag = _regression.fit_regressors(
            regressor, X, targets, *options
        )
        if out_of_bag is not None:
            self.oob_embedding_ = out_of_bag
        elif hold_out:
            return embed_by_folds(embed, X.shape[0], rng)
        return None

    def _predict(self, regressors: list[BaseEstimator], X: Matrix) -> np.ndarray:
        is_default = self._scaling is not None
        return _regression.predict_targets(regressors, X, self.n_jobs, is_default)

    def _pack(self, state: State) -> None:
        if "_kernel" in state:
            state["_kernel"] = self._kernel.to_state()

    def _unpack(self, state: State) -> None:
        size, width = self._n_features_out, state["n_features_in_"]
        axes: Axes = {
            "components_": ("components", "features"),
            "oob_embedding_": ("rows", "components"),
        }
        check_axes(self, axes, components=size, features=width)
        if self._scaling is not None and list(map(len, self._scaling)) != [width] * 2:
            raise damaged(type(self).__name__, "its scaling does not fit its features")
        if "_kernel" in state:
            self._kernel = KernelMap.from_state(state["_kernel"], width, size)
        elif "components_" not in state and len(state["regressors_"]) not in (1, size):
            raise damaged(type(self).__name__, "it lacks some of its regressors")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.sparse = True
        if self.method == "nonlinear" and isinstance(self.regressor, BaseEstimator):
            tags.input_tags.sparse = get_tags(self.regressor).input_tags.sparse
        return tags
