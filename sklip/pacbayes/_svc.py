"""The self-certifying support vector classifier."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from sklip._common.formats import Axes, State, check_axes, public
from sklip._common.inputs import Seed, draw_seed
from sklip._common.labels import check_labels, find_classes
from sklip._common.state import SklipEstimator, transactional
from sklip.pacbayes._certificate import one_vs_rest
from sklip.pacbayes._feature_spaces import Spaces, learn_spaces
from sklip.pacbayes._kernels import Features, make_kernel
from sklip.pacbayes._planning import make_plan
from sklip.pacbayes._selection import search_kernels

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


@public("sklip")
class PACBayesSVC(ClassifierMixin, SklipEstimator):
    """Support vector classifier that proves a bound on its own error rate.

    One fit trains every combination of the listed settings, keeps the one with the
    lowest PAC-Bayes bound, and pays in that bound for having looked at them all. It
    needs no cross-validation and no test set. If the rows are drawn independently from
    one distribution, then with probability ``1 - delta`` the error rate of
    :meth:`predict` on that distribution is at most `risk_bound_`.

    **Pass the features unscaled.** A scaler, a feature selection or a search fitted on
    the same rows beforehand, also within a pipeline, voids the guarantee. The estimator
    scales by itself, from rows that it does not certify.

    Parameters
    ----------
    kernel : {"rbf", "linear", "poly", "precomputed"} or list, default="rbf"
        The kernel, or a list to select from. It is normalised to ``k(x, x) = 1``. A
        precomputed one must be positive semidefinite and fixed before seeing the rows;
        its eigenvalues are checked on at most 1,000 of them.
    gamma : float, {"scale", "auto"} or list, default=None
        The coefficient of the RBF and polynomial kernels, on the scaled features.
        "scale" is one over the summed variance of the features on the prior's rows, and
        "auto" is ``1 / n_features``. None selects among 1/8, 1/2 and 2 times "scale".
    C : float or list, default=(0.1, 1, 10)
        The cost of the hinge loss in the plain SVM, and in the SVM that gives a learned
        prior its direction.
    prior : {"eta", "fixed", "origin"}, default="eta"
        What the weights are drawn towards. "origin" is the plain SVM. The others first
        fit an SVM to the prior's rows, then train on the rest: around a fixed multiple
        of it (the prior SVM), or a learned multiple (the eta-prior SVM).
    delta : float, default=0.01
        The probability, over the draw of the rows, that the bounds are wrong.
    bound : str, default="auto"
        The theorem to apply: "origin", "prior", "tau_prior", "expectation",
        "tau_expectation" or "stability", named after the functions of
        :mod:`sklip.pacbayes`. "auto" is "tau_prior" for ``prior="eta"``, "prior" for
        "fixed" and "origin" for "origin". Only the plain SVM takes all six.
    posterior_C : float or list, default=(0.01, 0.1)
        The cost of the hinge loss in the second stage, for "eta" and "fixed".
    bias : float or list, default=(0, 1)
        A constant added to the kernel, which gives a penalised intercept; 0 gives none.
    tau : float, default=50
        The prior's standard deviation along its direction, for the eta-prior SVM and
        the "tau_prior" bound; above 1.
    prior_size : float or int, default=None
        The share or number of rows, drawn at random, from which the prior, the scaling
        and `gamma` are learned. They train the classifier too, but are not certified.
        None is half for a learned prior. Otherwise it is a tenth, at most 500, or no
        row if there is nothing to learn.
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
        The bound on the error rate of the *randomised* classifier, which adds fresh
        Gaussian noise to the weights for each prediction. It is the figure that papers
        report, and it does not cover :meth:`predict`. For more than two classes it is
        the sum over the one-vs-rest problems, at most 1.
    certificates_ : list of Certificate
        The bound and its terms for each one-vs-rest problem; one for two classes.
    best_params_ : dict
        The selected setting, with `gamma` as a number.
    results_ : dict
        "params" lists every setting tried, and "gibbs_bound" is an array of their
        bounds, which all hold at once.
    certified_rows_ : ndarray of shape (n_certified,)
        The indices of the training rows on which the bounds were computed.
    classes_ : ndarray of shape (n_classes,)
        The class labels. The bounds assume that no other class exists.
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
    mean_ : ndarray of shape (n_features,)
        The kernel sees ``(X - mean_) / scale_``.
    scale_ : ndarray of shape (n_features,)
        See `mean_`.
    n_iter_ : int
        The most updates a row that any solve took, rounded up.
    n_features_in_ : int
        The number of features seen in :meth:`fit`.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        The feature names seen in :meth:`fit`, if they were all strings.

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

    _fitted_keys = (
        *_AXES,
        *("n_features_in_", "classes_", "n_iter_", "results_", "best_params_"),
        *("certificates_", "gibbs_bound_", "risk_bound_", "certified_rows_"),
    )

    def __init__(
        self,
        *,
        kernel: str | list[str] = "rbf",
        gamma: ArrayLike | None = None,
        C: ArrayLike = (0.1, 1.0, 10.0),
        prior: str = "eta",
        delta: float = 0.01,
        bound: str = "auto",
        posterior_C: ArrayLike = (0.01, 0.1),
        bias: ArrayLike = (0.0, 1.0),
        tau: float = 50.0,
        prior_size: float | None = None,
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
        tags.input_tags.sparse = not precomputed
        return tags

    @transactional
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Train every setting, and keep the one with the lowest bound.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Independent rows, unscaled; or their square kernel matrix.
        y : array-like of shape (n_samples,)
            The class labels.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._forget_fit()
        data = self._check_X(X, reset=True)
        labels = self._check_y(y, data.shape[0])
        plan = make_plan(self.get_params(), data.shape, len(labels))
        rng = np.random.default_rng(draw_seed(self.random_state))
        # The split must not look at the labels, so it is not stratified.
        order = rng.permutation(data.shape[0])
        spaces = learn_spaces(plan.kernels, data, order, plan.n_prior)
        outcomes = search_kernels(spaces, labels[:, order], plan, draw_seed(rng))

        tried = [
            {**space, **setting}
            for space, outcome in zip(spaces.settings, outcomes, strict=True)
            for setting in outcome.settings
        ]
        totals = np.concatenate([outcome.totals for outcome in outcomes])
        best = min(outcomes, key=lambda outcome: min(outcome.totals))
        self.results_ = {"params": tried, "gibbs_bound": np.minimum(totals, 1)}
        self.best_params_ = dict(tried[totals.argmin()])
        self.certificates_ = best.certificates
        # An error of the argmax is an error in some one-vs-rest problem.
        self.gibbs_bound_ = min(1.0, float(totals.min()))
        self.risk_bound_ = min(1.0, 2 * self.gibbs_bound_)
        self.certified_rows_ = np.sort(order[plan.n_prior :])
        self.n_iter_ = max(outcome.n_iter for outcome in outcomes)
        self._keep_weights(data, spaces, order, best.coef)
        return self

    def _check_X(self, X: ArrayLike, reset: bool) -> Any:
        dtypes = [np.float64, np.float32]
        return validate_data(self, X, reset=reset, accept_sparse="csr", dtype=dtypes)

    def _check_y(self, y: ArrayLike, n_samples: int) -> np.ndarray:
        """Set `classes_`, and return a row of signs for each binary problem."""
        labels = check_labels(y, n_samples)
        if labels.ndim == 2:
            raise ValueError(
                f"y should be a 1d array, got shape {labels.shape}. For label sets, "
                "use sklearn.multiclass.OneVsRestClassifier(PACBayesSVC())."
            )
        self.classes_ = find_classes(labels)
        return one_vs_rest(labels, self.classes_)

    def _keep_weights(
        self, X: Any, spaces: Spaces, order: np.ndarray, coef: np.ndarray
    ) -> None:
        """Store the best weights; the columns of `coef` are the rows in `order`."""
        self.mean_, self.scale_ = spaces.mean, spaces.scale
        self.intercept_ = self.best_params_["bias"] * coef.sum(axis=1)
        unshuffled = coef[:, order.argsort()]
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
        data, best = self._check_X(X, reset=False), self.best_params_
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
        kernel = self.best_params_["kernel"]
        if kernel != "precomputed" and not _KERNEL_AXES.keys() & state.keys():
            raise KeyError("coef_" if kernel == "linear" else "support_vectors_")
        n_problems = len(self.classes_) if len(self.classes_) > 2 else 1
        known = {"features": self.n_features_in_, "problems": n_problems}
        check_axes(self, _AXES | _KERNEL_AXES, **known)
