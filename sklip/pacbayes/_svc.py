"""The self-certifying support vector classifier."""

from dataclasses import replace
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import Tags, check_array, get_tags
from sklearn.utils.validation import check_is_fitted

from sklip._base.estimator import SklipEstimator, seeded_clone, transactional
from sklip._base.params import BOOL, CHECKED_WITH_DATA, Int, Real, Rule
from sklip._base.plain import Axes, check_axes
from sklip._base.saving import State, public
from sklip._input.columns import check_feature_names, check_width, has_no_rows
from sklip._input.encoder import Encoder
from sklip._input.events import is_events
from sklip._input.frames import whole_table
from sklip._input.inputs import Seed, count_rows, draw_seed, take_rows
from sklip._input.labels import check_labels, find_classes
from sklip._input.tables import open_table, read_numbers, read_table
from sklip._input.targets import SklipClassifierMixin, read_y
from sklip.pacbayes._assumptions import broken_premise, read_groups
from sklip.pacbayes._certificate import NOT_NEGATIVE, Certificate, OneOrMore
from sklip.pacbayes._cost import check_cost
from sklip.pacbayes._feature_spaces import Spaces, learn_spaces
from sklip.pacbayes._kernels import HIGHEST_DEGREE, Features, make_kernel
from sklip.pacbayes._margin_bounds import EXPECTATION_BOUNDS
from sklip.pacbayes._margins import group_shares, majority_error, one_vs_rest
from sklip.pacbayes._planning import LEARNED_BOUNDS, Plan, make_plan
from sklip.pacbayes._selection import search

_LARGEST = 1e50  # Products of the settings, and their squares, must not overflow.
_COSTS = OneOrMore(Real(0, _LARGEST, "right"))
_KERNELS = OneOrMore("rbf", "linear", "poly")._replace(
    text="one or a list of 'rbf', 'linear' and 'poly' (the sigmoid kernel is not "
    "positive semidefinite, so the bounds do not hold for it)"
)
_TRANSFORMER = Rule(
    "a transformer", lambda step: hasattr(step, "fit") and hasattr(step, "transform")
)
_AXES: Axes = {
    "mean_": ("features",),
    "scale_": ("features",),
    "support_": ("support vectors",),
    "intercept_": ("problems",),
    "dual_coef_": ("problems", "support vectors"),
}
# The linear kernel has the first, and the RBF and polynomial kernels have the second.
_KERNEL_AXES: Axes = {
    "coef_": ("problems", "features"),
    "support_vectors_": ("support vectors", "features"),
}
_FLOATS = [np.float64, np.float32]
_BOUND_KEYS = "certificate_", "certificates_", "gibbs_bound_", "risk_bound_", "results_"


class NoBoundError(ValueError, AttributeError):
    """A bound was withheld. As an AttributeError, it makes `hasattr` return False."""


class _Bound:
    """Says why a bound is missing. An instance's own attribute hides it."""

    def __get__(self, model: Any, owner: type) -> Any:
        if model is None:
            return self
        check_is_fitted(model)
        raise NoBoundError(f"This {owner.__name__} has no bound. {model._no_bound}")


@public("sklip")
class PACBayesSVC(SklipClassifierMixin, SklipEstimator):
    """Support vector classifier that proves a bound on its own error rate.

    One fit trains every combination of the listed settings, keeps the one with the
    lowest PAC-Bayes bound, and pays in that bound for having looked at them all. It
    needs no cross-validation and no test set. If the rows are drawn independently from
    one distribution, then with probability ``1 - delta`` the error rate of
    :meth:`predict` on that distribution is at most `risk_bound_`.

    **Pass the raw table.** A scaler, a feature selection or a search fitted on the same
    rows beforehand, also within a pipeline, voids the guarantee; pass such steps as
    `transformer`. Where a step shows in the columns, or the rows are visibly copies,
    the model predicts as usual, but reading a bound, a certificate or `results_` raises
    an error with the cause. Not every step shows. If rows share a source, such as a
    patient, pass `groups`. Read more in :doc:`/guides/pacbayes`.

    Parameters
    ----------
    kernel : {"rbf", "linear", "poly", "precomputed"} or list, default="rbf"
        The kernel, or a list to select from. It is normalised to ``k(x, x) = 1``. A
        precomputed one must be positive semidefinite and fixed before seeing the rows.
    gamma : float, {"scale", "auto"} or list, default=None
        The coefficient of the RBF and polynomial kernels, on the scaled features.
        "scale" is one over the summed variance of the features on the prior's rows, and
        "auto" is ``1 / n_features``. None selects among 1/8, 1/2 and 2 times "scale".
    C : float or list, default=None
        The cost of the hinge loss in the plain SVM, and in the SVM that gives a learned
        prior its direction. None is 0.1, 1 and 10, and 100 too for over two classes.
    prior : {"eta", "fixed", "origin"}, default="eta"
        What the weights are drawn towards. "origin" is the plain SVM. The others first
        fit an SVM to the prior's rows, then train on the rest: around a fixed multiple
        of it (the prior SVM), or a learned multiple (the eta-prior SVM).
    delta : float, default=0.01
        The probability, over the draw of the rows, that the bounds are wrong.
    bound : str, default="auto"
        The theorem, named as in :mod:`sklip.pacbayes`: "prior", "tau_prior" or, only
        for the plain SVM, "origin", "expectation", "tau_expectation" or "stability".
        "auto" is "origin" for the plain SVM, "tau_prior" for "eta" with two classes,
        and otherwise "prior".
    posterior_C : float or list, default=(0.01, 0.1)
        The cost of the hinge loss in the second stage, for "eta" and "fixed".
    bias : float or list, default=(0, 1)
        A constant added to the kernel, which gives a penalised intercept; 0 gives none.
    tau : float, default=50
        The prior's standard deviation along its direction, for the eta-prior SVM and
        the "tau_prior" bound; above 1.
    prior_size : float or int, default=None
        The share or number of random rows, or groups, that give the prior, the scaling,
        the categories, the fill of gaps and `gamma`. They train the classifier too, but
        are not certified. None is half for a learned prior or a `transformer`.
        Otherwise it is a tenth, at most 500, or no row if neither scaling nor `gamma`
        is learned; `X` must then be numbers.
    transformer : transformer, default=None
        Steps that learn, such as TF-IDF, PCA or a pipeline. A clone is fitted to the
        prior's rows and their classes, which keeps the bounds true. It gets `X` as it
        is, must return numbers for each row by itself, and must cope with values that
        it has not seen.
    categorical_features : "from_dtype", array-like or None, default="from_dtype"
        The columns of categories, as for :class:`SGTClassifier`; not for `transformer`.
    scale : bool or "auto", default="auto"
        Whether to standardise the features, by the prior's rows. "auto" does, except
        that data with over 90% zeros is divided by each column's largest magnitude and
        a precomputed kernel is left alone. Sparse data stays sparse.
    degree : int, default=3
        The degree of the polynomial kernel.
    coef0 : float, default=1
        The constant in the polynomial kernel; not negative.
    tol : float, default=0.01
        The solver stops when no margin violates optimality by this much.
    max_iter : int, default=60
        The most coordinate updates a row in each solve. The bounds hold wherever the
        solver stops, so reaching it gives no warning.
    cache_size : float, default=1000
        The memory for kernel values, in MB for each job.
    n_jobs : int, default=None
        The number of kernels searched at once, in threads.
    random_state : int, NumPy generator or None, default=None
        Seeds the split and the solver. Trying several seeds is a search that the bounds
        have not paid for.
    verbose : bool, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    risk_bound_ : float
        The bound on the error rate of :meth:`predict`: twice `gibbs_bound_`, at most 1.
    gibbs_bound_ : float
        The bound for the *randomised* classifier, which adds fresh Gaussian noise to
        the weights for each prediction. It does not cover :meth:`predict`.
    certificate_ : Certificate
        These two bounds, with their terms and the error of guessing the majority.
    certificates_ : list of Certificate
        A bound for each class against the rest; for two classes, just `certificate_`.
        They hold together with probability ``1 - delta``, as a statement apart.
    best_params_ : dict
        The selected setting, with `gamma` as a number.
    results_ : dict
        "params" lists every setting tried, and "gibbs_bound" is an array of their
        bounds, which all hold at once.
    certified_rows_ : ndarray of shape (n_certified,)
        The indices of the training rows on which the bounds were computed.
    classes_ : ndarray of shape (n_classes,)
        The class labels. The bounds assume that no other class exists.
    transformer_ : transformer or None
        The fitted `transformer`. The features of the next attributes are its output.
        Without one, they are the table's numbers, with the median in a gap, and then a
        flag for each category and for the gaps of each column.
    support_ : ndarray of shape (n_support,)
        The indices of the support vectors.
    support_vectors_ : ndarray or sparse matrix of shape (n_support, n_features)
        Those rows, unscaled. Only for the RBF and polynomial kernels.
    dual_coef_ : ndarray of shape (n_problems, n_support)
        The weights of the unnormalised kernel values in the decision function.
    coef_ : ndarray of shape (n_problems, n_features)
        The weights of the unscaled features. Only for the linear kernel.
    intercept_ : ndarray of shape (n_problems,)
        The constant in the decision function.
    mean_, scale_ : ndarray of shape (n_features,)
        The kernel sees ``(X - mean_) / scale_``.
    n_iter_ : int
        The most updates a row that any solve took, rounded up.
    n_features_in_ : int
        The number of features seen in :meth:`fit`.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        The feature names seen in :meth:`fit`, if they were all strings.
    label_names_in_ : ndarray of shape (1,)
        The name of the column of `y`, if that was a data frame.

    See Also
    --------
    sklip.pacbayes.certify : Bound the error of a fitted scikit-learn SVM.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklip import PACBayesSVC
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = PACBayesSVC(random_state=0).fit(X, y)
    >>> 1 - model.score(X, y) < model.gibbs_bound_ < model.risk_bound_ < 0.35
    True
    """

    _parameter_rules = {
        "kernel": ["precomputed", _KERNELS],
        "gamma": [None, OneOrMore(Real(0, 1e300), "scale", "auto")],
        "C": [None, _COSTS],
        "prior": ["eta", "fixed", "origin"],
        "delta": [Real(1e-250, 1)],
        "bound": ["auto", "origin", *LEARNED_BOUNDS, *EXPECTATION_BOUNDS, "stability"],
        "posterior_C": [_COSTS],
        "bias": [OneOrMore(Real(0, _LARGEST, "both"))],
        "tau": [Real(1, _LARGEST, "right")],
        "prior_size": [None, Int(1), Real(0, 1)],
        "transformer": [None, _TRANSFORMER],
        "categorical_features": CHECKED_WITH_DATA,
        "scale": [BOOL, "auto"],
        "degree": [Int(1, HIGHEST_DEGREE)],
        "coef0": [NOT_NEGATIVE],
        "tol": [Real(0)],
        "max_iter": [Int(1)],
        "cache_size": [Real(0)],
    }
    _saved_types = {
        "certificate_": Certificate,
        "certificates_": list[Certificate],
        "_encoder": Encoder | None,
    }
    _fitted_keys = (
        *_AXES,
        *("transformer_", "classes_", "n_iter_", "best_params_", "certified_rows_"),
        *("_no_bound", "_encoder"),
    )
    _advice_for_raw_tables = (
        "Text, times and gaps need a prior_size to learn them from."
    )
    _encoder: Encoder | None
    _no_bound: str | None  # The premise that the last fit saw fail.
    certificate_ = certificates_ = gibbs_bound_ = risk_bound_ = results_ = cast(
        Any, _Bound()
    )

    def __init__(
        self,
        *,
        kernel: str | list[str] = "rbf",
        gamma: ArrayLike | None = None,
        C: ArrayLike | None = None,
        prior: str = "eta",
        delta: float = 0.01,
        bound: str = "auto",
        posterior_C: ArrayLike = (0.01, 0.1),
        bias: ArrayLike = (0.0, 1.0),
        tau: float = 50.0,
        prior_size: float | None = None,
        transformer: Any = None,
        categorical_features: Any = "from_dtype",
        scale: bool | str = "auto",
        degree: int = 3,
        coef0: float = 1.0,
        tol: float = 0.01,
        max_iter: int = 60,
        cache_size: float = 1000,
        n_jobs: int | None = None,
        random_state: Seed = None,
        verbose: bool = False,
    ) -> None:
        self.kernel = kernel
        self.gamma = gamma
        self.C = C
        self.prior = prior
        self.delta = delta
        self.bound = bound
        self.posterior_C = posterior_C
        self.bias = bias
        self.tau = tau
        self.prior_size = prior_size
        self.transformer = transformer
        self.categorical_features = categorical_features
        self.scale = scale
        self.degree = degree
        self.coef0 = coef0
        self.tol = tol
        self.max_iter = max_iter
        self.cache_size = cache_size
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        precomputed = isinstance(self.kernel, str) and self.kernel == "precomputed"
        tags.input_tags.pairwise = precomputed
        tags.input_tags.sparse = tags.input_tags.allow_nan = not precomputed
        if hasattr(self.transformer, "__sklearn_tags__"):
            tags.input_tags = get_tags(self.transformer).input_tags
        return tags

    @transactional
    def fit(self, X: Any, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Train every setting, and keep the one with the lowest bound.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Independent rows, unscaled; or their square kernel matrix.
        y : array-like of shape (n_samples,)
            The class labels.
        groups : array-like of shape (n_samples,), default=None
            The source of each row, such as a patient, if only the sources are
            independent. The bounds are then on the mean error rate within a new group,
            and each group counts equally, in the hinge loss too. The "stability" bound
            takes no groups.

        Returns
        -------
        self
            The fitted estimator.
        """
        params = self._checked_params()
        self._forget_fit()
        self.transformer_ = self._encoder = None
        if self.transformer is None and not is_events(X):  # An array has no names.
            X = open_table(self, X, reset=True)
        labels = self._read_labels(y, count_rows(X) or 0)

        # Whatever shapes the feature space is learned from the prior's rows alone.
        plan = make_plan(params, self._n_problems)
        rng = np.random.default_rng(draw_seed(self.random_state))
        codes = read_groups(groups, len(labels), plan.bound)
        shares = group_shares(codes, len(labels))
        prior_rows, self.certified_rows_ = plan.split(len(labels), codes, rng)
        X, features = self._learn_features(X, labels, prior_rows, plan, rng)
        check_cost(plan, features, len(prior_rows))
        self._no_bound, copies = broken_premise(
            X,
            labels,
            has_groups=codes is not None,
            is_kernel=plan.is_precomputed,
            features=features,
        )
        if copies is not None and plan.bound != "stability":
            # A bound that counted each copy would select the model that memorises best.
            # Copies still add weight, which is the purpose of oversampling.
            codes = np.unique(copies, return_inverse=True)[1]
            shares *= (codes.max() + 1) / len(codes)
            by_share = replace(plan, prior_size=len(prior_rows) / len(codes) or None)
            prior_rows, self.certified_rows_ = by_share.split(len(codes), codes, rng)
        n_flags = len(self._encoder.flags) if self._encoder else 0
        spaces = learn_spaces(plan, features, prior_rows, self.certified_rows_, n_flags)
        signs = one_vs_rest(labels, self.classes_)
        found = search(spaces, signs, shares, plan, draw_seed(rng))
        self.best_params_, self.n_iter_ = found.best, found.n_iter
        self._keep_weights(features, spaces, found.coef)
        if self._no_bound is None:
            self.results_ = {"params": found.settings, "gibbs_bound": found.bounds}
            rows = self.certified_rows_
            self.certificate_, *self.certificates_ = (
                one._replace(majority_error=majority_error(y[rows], shares[rows]))
                for one, y in zip(found.certificates, [labels, *signs], strict=True)
            )
            self.gibbs_bound_, self.risk_bound_ = self.certificate_[:2]
        return self

    @property
    def _n_problems(self) -> int:
        return len(self.classes_) if len(self.classes_) > 2 else 1

    def _learn_features(
        self, X: Any, labels: np.ndarray, rows: np.ndarray, plan: Plan, rng: Seed
    ) -> tuple[Any, Any]:
        """Fit the transformer or the encoder to `rows`. Return `X` and its features."""
        if self.transformer is not None:
            table = X.tocsr() if sparse.issparse(X) else whole_table(X)
            transformer = seeded_clone(self.transformer, draw_seed(rng))
            self.transformer_ = transformer.fit(take_rows(table, rows), labels[rows])
        elif len(rows) and not plan.is_precomputed:
            is_prior = np.bincount(rows, minlength=len(labels))
            X, schema = read_table(
                self, X, None, learn=True, weights=is_prior, is_whole=True, compact=True
            )
            self._encoder = Encoder.fit(X, schema, is_prior)
            return X, self._encoder.unscaled(X)
        return X, self._read_features(X, reset=True)

    def _read_features(self, X: Any, reset: bool) -> Any:
        """Return the features of the rows, before scaling."""
        if self._encoder:
            return self._encoder.unscaled(self._encoder.read(self, X))
        if self.transformer_ is None:
            return read_numbers(self, X, reset=reset, dtype=_FLOATS)
        if not reset and has_no_rows(self, X):
            return np.empty((0, len(self.mean_)))
        check_feature_names(self, X, reset=reset)
        if len(getattr(X, "shape", ())) == 2:
            check_width(self, X.shape[1], reset=reset)
        features = self.transformer_.transform(whole_table(X))
        name = "X after transformer"
        return check_array(features, "csr", dtype=_FLOATS, input_name=name)

    def _read_labels(self, y: ArrayLike, n_samples: int) -> np.ndarray:
        """Set `classes_`, and return the class of each row."""
        labels = check_labels(read_y(self, y, reset=True)[0], n_samples)
        if labels.ndim == 2:
            raise ValueError(
                f"y should be a 1d array, got shape {labels.shape}. For label sets, "
                "use sklearn.multiclass.OneVsRestClassifier(PACBayesSVC())."
            )
        self.classes_ = find_classes(labels)
        return labels

    def _keep_weights(self, X: Any, spaces: Spaces, coef: np.ndarray) -> None:
        """Store the best weights; the columns of `coef` are the rows of `spaces`."""
        self.mean_, self.scale_ = spaces.mean, spaces.scale
        self.intercept_ = self.best_params_["bias"] * coef.sum(axis=1)
        unshuffled = coef[:, spaces.order.argsort()]
        self.support_ = np.flatnonzero(unshuffled.any(axis=0))
        self.dual_coef_ = unshuffled[:, self.support_]
        if self.best_params_["kernel"] == "linear":
            self.coef_ = spaces.rows.combine(coef.T).T / self.scale_
            self.intercept_ -= self.coef_ @ self.mean_
        elif self.best_params_["kernel"] != "precomputed":
            self.support_vectors_ = X[self.support_]

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Return the SVM's output for each row.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows; or their precomputed kernel values with the training rows.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            For two classes, a positive output means ``classes_[1]``.
        """
        check_is_fitted(self)
        data, best = self._read_features(X, reset=False), self.best_params_
        if best["kernel"] == "linear":
            outputs = data @ self.coef_.T
        elif best["kernel"] == "precomputed":
            outputs = data[:, self.support_] @ self.dual_coef_.T
        else:
            rows = Features.from_scaled(data, self.mean_, self.scale_)
            kept = Features.from_scaled(self.support_vectors_, self.mean_, self.scale_)
            outputs = make_kernel(best).dot(rows, kept, self.dual_coef_.T)
        outputs += self.intercept_
        return outputs.ravel() if len(self.classes_) == 2 else outputs

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the class of each row. `risk_bound_` bounds its error rate.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows; or their precomputed kernel values with the training rows.

        Returns
        -------
        ndarray of shape (n_samples,)
            Members of `classes_`.
        """
        outputs = self.decision_function(X)
        if outputs.ndim == 1:
            return self.classes_[(outputs > 0).astype(int)]
        return self.classes_[outputs.argmax(axis=1)]

    def _unpack(self, state: State) -> None:
        if self._no_bound is None and (lost := set(_BOUND_KEYS) - state.keys()):
            raise KeyError(min(lost))
        kernel = self.best_params_["kernel"]
        if kernel != "precomputed" and not _KERNEL_AXES.keys() & state.keys():
            raise KeyError("coef_" if kernel == "linear" else "support_vectors_")
        known = {"problems": self._n_problems}
        if self.transformer_ is None:
            width = state["n_features_in_"]
            known["features"] = self._encoder.n_unscaled if self._encoder else width
        check_axes(type(self), state, _AXES | _KERNEL_AXES, **known)
