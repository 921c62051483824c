"""The Jaccard embedding."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
    clone,
)
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted

from sklip._base.arrays import Matrix, to_csr, to_dense
from sklip._base.estimator import SklipEstimator, transactional
from sklip._base.memory import check_memory
from sklip._base.params import (
    BOOL,
    CHECKED_WITH_DATA,
    Int,
    Real,
    Rule,
    Rules,
    invalid_parameter,
)
from sklip._base.plain import Axes, check_axes, damaged
from sklip._base.saving import State, public
from sklip._input.encoder import Encoder
from sklip._input.groups import check_groups, find_copies
from sklip._input.inputs import Seed, draw_seed
from sklip._input.labels import check_labels
from sklip._input.tables import read_numbers, read_table
from sklip._input.targets import read_y
from sklip.multilabel._embeddings import optimize, regression
from sklip.multilabel._embeddings.cells import label_cells
from sklip.multilabel._embeddings.cross_fit import (
    FitFold,
    align,
    cross_fit,
    pool_equal_rows,
)
from sklip.multilabel._embeddings.kernel import KernelMap, fit_kernel
from sklip.multilabel._embeddings.label_distances import LabelSets
from sklip.multilabel._embeddings.optimize import Schedule
from sklip.multilabel._embeddings.scaling import Scaling, tree_scaling
from sklip.multilabel._search.metrics import METRIC, Metric, narrow_indices


def having(method: str, text: str) -> Rule:
    """Return the rule for an object, not a class, that has `method`."""
    return Rule(text, lambda one: hasattr(one, method) and not isinstance(one, type))


@public("sklip")
class JaccardEmbedding(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, SklipEstimator
):
    """Embed rows so that those with similar label sets lie close together.

    For the two methods of Gouk (2019), the squared Euclidean distance of two embedded
    rows estimates the Jaccard distance of their label sets, and rows that share no
    label are pushed at least 1 apart. The kernel method returns unit vectors, whose
    cosine follows that of the label sets. `X` may be a
    :doc:`raw table </guides/tables>`, in any units. A row counts once, however many
    copies of it `X` and `y` hold.

    Parameters
    ----------
    method : {"nonlinear", "linear", "kernel"}, default="nonlinear"
        "nonlinear" finds a target vector for each label set, then regresses the targets
        on `X` with forests. "linear" learns a matrix. "kernel" predicts the label
        vector by kernel ridge regression; it is far faster and smaller than the
        forests, and usually the most accurate.
    n_components : int or "auto", default="auto"
        The embedding's size, up to 4,096. "auto" is 16 for "nonlinear"; the number of
        labels, between 32 and 256, for "linear"; and one more than the number of labels
        for "kernel", up to 256.
    cross_fit : bool, default=True
        Make `fit_transform` return each row as embedded without its own labels, so that
        the next step of a `Pipeline` sees rows like the new ones that it will meet.
        False returns ``fit(X, y).transform(X)``, as published.
    n_centers : int, default=None
        The number of points with which the kernel method compares a row. More are more
        accurate, and the time of a fit grows with their square. None means all rows up
        to 6,000, and 4,000 centres for more; or it regresses text on its words.
    regressor : estimator, default=None
        The nonlinear method's regressor. It is cloned, seeded where its `random_state`
        is None, and given unscaled numbers. None is a random forest that tries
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
    categorical_features : "from_dtype", array-like or None, default="from_dtype"
        The columns of categories, as for :class:`SGTClassifier`.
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
        The linear method's matrix: `transform` returns ``X @ components_.T``. A table
        with categories or gaps has a column for each number, and then for each flag.
    regressors_ : list of estimators
        The nonlinear method's regressors. The default forests take rescaled features,
        so predict through `transform`.
    oob_embedding_ : ndarray of shape (n_samples, n_components)
        The training rows, each embedded by the trees that did not see it, or by the
        kernel regression on all the others. Its copies and its group are left out too.
        Only for the kernel method, and for random forests and extra trees with
        ``bootstrap=True``.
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

    _parameter_rules: ClassVar[Rules] = {
        "method": ["nonlinear", "linear", "kernel"],
        "n_components": ["auto", Int(1, 4096)],
        "cross_fit": [BOOL],
        "n_centers": [None, Int(1)],
        "regressor": [None, having("predict", "a regressor")],
        "per_component": [BOOL],
        "n_estimators": [Int(1, 100_000)],
        "max_leaf_nodes": [None, Int(2)],
        "label_metric": METRIC,
        "max_iter": [None, Int(1, 10**7)],
        "learning_rate": [None, Real(0)],
        "categorical_features": CHECKED_WITH_DATA,
    }
    _saved_types: ClassVar = {
        "_encoder": Encoder | None,
        "_scaling": Scaling | None,
        "_kernel": KernelMap | None,
    }
    _fitted_keys = ("loss_curve_", "n_iter_", "_n_features_out", *_saved_types)

    def __init__(
        self,
        method: str = "nonlinear",
        n_components: int | str = "auto",
        *,
        cross_fit: bool = True,
        n_centers: int | None = None,
        regressor: BaseEstimator | None = None,
        per_component: bool = True,
        n_estimators: int = 100,
        max_leaf_nodes: int | None = 2000,
        label_metric: Metric = "jaccard",
        max_iter: int | None = None,
        learning_rate: float | None = None,
        categorical_features: Any = "from_dtype",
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
        self.categorical_features = categorical_features
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @transactional
    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Learn the embedding.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The training rows.
        y : {array-like, sparse matrix} of shape (n_samples, n_labels) or (n_samples,)
            A 0/1 label matrix with NaN for unknown, or classes: sets of one label.
        groups : array-like of shape (n_samples,), default=None
            Each row's group, such as its author. Rows of one group are held out
            together, so that held-out rows are like those of new groups.

        Returns
        -------
        self : JaccardEmbedding
            The fitted embedding.
        """
        self._fit(X, y, groups, hold_out=False)
        return self

    @transactional
    def fit_transform(
        self, X: ArrayLike, y: Any = None, groups: ArrayLike | None = None
    ) -> np.ndarray:
        """Learn the embedding, and embed the training rows.

        With `cross_fit`, this differs from ``fit(X, y).transform(X)``. It returns
        `oob_embedding_` or, where there is none, embeds each fifth of the rows by one
        more fit on the others. Rows that are equal in `X` share their mean result.

        Parameters
        ----------
        X, y, groups
            As for :meth:`fit`.

        Returns
        -------
        embedded : ndarray of shape (n_samples, n_components)
            Their embeddings.
        """
        held_out = self._fit(X, y, groups, hold_out=self.cross_fit)
        return self.transform(X) if held_out is None else held_out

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
        if self._kernel is not None:
            return self._kernel.embed(rows)
        if hasattr(self, "components_"):
            return optimize.project(rows, self.components_)
        if self._scaling is not None:
            rows = regression.tree_input(rows, self._scaling)
        return self._predict(self.regressors_, rows)

    def _check_rows(self, X: Any, reset: bool) -> Matrix:
        if sparse.issparse(X) and X.ndim == 2:  # Too many columns are refused at once.
            X = narrow_indices(to_csr(X))
        if reset:
            table, schema = read_table(self, X, None, learn=True, is_whole=True)
            self._encoder = Encoder.fit(table, schema)
        elif self._encoder is None:  # It was saved by an earlier release.
            table = read_numbers(self, X, reset=False, dtype=np.float64)
        else:
            table = self._encoder.read(self, X)
        rows = self._encoder.unscaled(table) if self._encoder else table
        rows = rows.astype(np.float64, copy=False)
        if self.regressor is not None and not sparse.issparse(table):
            return to_dense(rows)
        return narrow_indices(to_csr(rows)) if sparse.issparse(rows) else rows

    def _fit(self, X: Any, y: Any, groups: Any, hold_out: bool) -> np.ndarray | None:
        """Fit and, if asked, return each row as embedded without its own labels."""
        params = self._checked_params()
        if self.method == "kernel" and self.label_metric != "jaccard":
            expected = "left at its default for method='kernel'"
            raise invalid_parameter("label_metric", expected, self.label_metric)
        rng = np.random.default_rng(draw_seed(self.random_state))
        self._forget_fit()
        self._kernel: KernelMap | None = None
        self._scaling: Scaling | None = None  # Only the default forests need one.
        X = self._check_rows(X, reset=True)
        y, unknown = read_y(self, y, reset=True, is_whole=True)
        labels = label_cells(check_labels(y, X.shape[0]), unknown)
        groups, places = check_groups(groups, X.shape[0]), np.arange(X.shape[0])
        if (copies := find_copies(X, labels)) is not None:
            first, places = np.unique(copies, return_inverse=True)
            X, labels = X[first], labels[first]
            groups = None if groups is None else groups[first]
        if groups is not None and not groups.any():
            raise ValueError("Holding rows out needs at least 2 groups; got 1.")
        size = self._n_features_out = self._size(labels.shape[1])
        # Adam holds four vectors for each label set or feature.
        n_vectors = X.shape[0] + (X.shape[1] if self.method == "linear" else 0)
        what = f"{size:,} components for X of shape {X.shape}"
        if self.method != "kernel":
            check_memory(32 * size * n_vectors, what, "Lower n_components.")
        schedule = Schedule(params["max_iter"], params["learning_rate"], self.verbose)
        if self.method == "kernel":
            self._kernel, self.oob_embedding_, error = fit_kernel(
                X, labels, groups, size, params["n_centers"], rng, self.verbose
            )
            self.loss_curve_ = np.array([error])
        elif self.method == "linear":
            fit_fold = self._fit_linear(X, labels, schedule, rng)
        else:
            fit_fold = self._fit_nonlinear(X, labels, groups, schedule, rng)
        self.n_iter_ = len(self.loss_curve_)
        held_out = getattr(self, "oob_embedding_", None)
        if held_out is not None and copies is not None:
            self.oob_embedding_ = held_out[places]
        if not hold_out:
            return None
        if held_out is None:
            held_out = cross_fit(fit_fold, X.shape[0], rng, groups)
        return pool_equal_rows(held_out, X)[places]

    def _size(self, n_labels: int) -> int:
        if self.n_components != "auto":
            return int(self.n_components)
        if self.method == "kernel":
            return min(n_labels + 1, 256)
        return min(max(n_labels, 32), 256) if self.method == "linear" else 16

    def _fit_linear(
        self, X: Matrix, labels: Matrix, schedule: Schedule, rng: np.random.Generator
    ) -> FitFold:
        def fit(X: Matrix, y: Matrix) -> tuple[np.ndarray, np.ndarray]:
            sets = LabelSets(y, self.label_metric)
            return optimize.fit_linear(X, sets, self._n_features_out, schedule, rng)

        def fit_fold(train: np.ndarray, test: np.ndarray) -> np.ndarray:
            points = optimize.project(X, fit(X[train], labels[train])[0])
            goal = optimize.project(X[train], self.components_)
            return align(points[test], points[train], goal)

        self.components_, self.loss_curve_ = fit(X, labels)
        return fit_fold

    def _fit_nonlinear(
        self,
        X: Matrix,
        labels: Matrix,
        groups: np.ndarray | None,
        schedule: Schedule,
        rng: np.random.Generator,
    ) -> FitFold:
        size, model = self._n_features_out, self.regressor
        if model is None:
            self._scaling = tree_scaling(X)
            X = regression.tree_input(X, self._scaling)
            model = regression.default_forest(X, self.n_estimators, self.max_leaf_nodes)
            regression.check_forest_cost(model, X, labels, size, self.per_component)
            if not self.per_component:
                model.set_params(n_jobs=self.n_jobs)
        sets = LabelSets(labels, self.label_metric)
        targets, self.loss_curve_ = optimize.fit_targets(sets, size, schedule, rng)

        def fit(X: Matrix, y: np.ndarray) -> tuple[list[Any], np.ndarray | None]:
            options = self.per_component, rng, self.n_jobs, self.verbose
            return regression.fit_regressors(model, X, y, *options)

        def fit_fold(train: np.ndarray, test: np.ndarray) -> np.ndarray:
            return self._predict(fit(X[train], targets[train])[0], X[test])

        self.regressors_, out_of_bag = fit(X, targets)
        if out_of_bag is not None and groups is not None:
            # Nearly every tree has seen some row of a group, so folds must stand in.
            # They get as many trees as a row is out of the bag for.
            model = clone(model).set_params(n_estimators=-(-model.n_estimators // 3))
            out_of_bag = cross_fit(fit_fold, X.shape[0], rng, groups)
        if out_of_bag is not None:
            self.oob_embedding_ = out_of_bag
        return fit_fold

    def _predict(self, regressors: list[BaseEstimator], X: Matrix) -> np.ndarray:
        is_default = self._scaling is not None
        return regression.predict_targets(regressors, X, self.n_jobs, is_default)

    def _unpack(self, state: State) -> None:
        size, width = self._n_features_out, state["n_features_in_"]
        width = self._encoder.n_unscaled if self._encoder else width
        axes: Axes = {
            "components_": ("components", "features"),
            "_kernel": ("components", "features"),
            "_scaling": ("features",),
            "oob_embedding_": ("rows", "components"),
        }
        check_axes(type(self), state, axes, components=size, features=width)
        has_regressors = self._kernel is None and "components_" not in state
        if has_regressors and len(state["regressors_"]) not in (1, size):
            raise damaged(type(self).__name__, "it lacks some of its regressors")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        if self.method == "nonlinear" and isinstance(self.regressor, BaseEstimator):
            tags.input_tags.sparse = get_tags(self.regressor).input_tags.sparse
        return tags
