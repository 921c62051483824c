"""Certificates for SVMs that scikit-learn has already fitted."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.linalg import issymmetric
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC, LinearSVC, NuSVC
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from sklip._common.formats import public
from sklip._common.labels import check_labels
from sklip._common.params import check_option, check_real
from sklip.pacbayes._certificate import ROUNDING, Certificate, one_vs_rest, share_delta
from sklip.pacbayes._finite_bounds import holdout_bound
from sklip.pacbayes._gram import PrimalGram
from sklip.pacbayes._margin_bounds import EXPECTATION_BOUNDS, origin_bound
from sklip.pacbayes._planning import LEARNED_BOUNDS
from sklip.pacbayes._sklearn_svm import FittedSVM, read_svm
from sklip.pacbayes._solver import Solver
from sklip.pacbayes._stability_bounds import bousquet_elisseeff_bound, stability_bound

_STABILITY_BOUNDS: dict[str, Any] = {
    "stability": stability_bound,
    "bousquet_elisseeff": bousquet_elisseeff_bound,
}
_BOUNDS = ("origin", *EXPECTATION_BOUNDS, *_STABILITY_BOUNDS, "holdout")
_N_POSITIVE_DOUBLES = 2**63


@public("sklip.pacbayes")
def certify(
    svc: Any,
    X: ArrayLike,
    y: ArrayLike,
    *,
    bound: str = "origin",
    delta: float = 0.01,
    n_candidates: int = 1,
    bias: float = 1.0,
) -> Certificate:
    """Bound the error rate of a fitted scikit-learn SVM, from its own training rows.

    The rows must be independent draws, and the feature space must have been fixed
    without them: **a scaler fitted on these rows voids the guarantee**, and this
    function cannot detect one that was applied beforehand. ``gamma="scale"`` is such an
    estimate too, but a single number, so it is paid for as a choice among all doubles
    (44 nats); a number fixed in advance gives a tighter bound.

    Parameters
    ----------
    svc : SVC, NuSVC or LinearSVC
        A fitted classifier. `SVC` and `NuSVC` must have two classes. With
        ``bound="holdout"`` it may be any classifier or pipeline.
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The training rows, or their square precomputed kernel matrix. With
        ``bound="holdout"``, rows that no step of the training has seen; this cannot in
        general be checked.
    y : array-like of shape (n_samples,)
        Their classes.
    bound : str, default="origin"
        "origin", "expectation", "tau_expectation", "stability", "bousquet_elisseeff" or
        "holdout", named after the functions of this module. The two stability bounds
        need ``LinearSVC(loss="hinge", fit_intercept=False)`` and rows that cannot be
        longer than 1, as after `Normalizer`.
    delta : float, default=0.01
        The probability, over the draw of the rows, that the bound is wrong.
    n_candidates : int, default=1
        How many combinations of kernel, `gamma`, `bias` and `bound` were tried on these
        rows. `C` counts only for the stability and hold-out bounds.
    bias : float, default=1
        An intercept is treated as the weight of a constant feature with this square.

    Returns
    -------
    Certificate
        Its `risk_bound` covers ``svc.predict``. For more than two classes the bounds
        and `kl` are sums over the one-vs-rest problems, and `mu` is NaN.

    Raises
    ------
    ValueError
        If the theorem does not cover the model, with the reason.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from sklearn.svm import SVC
    >>> from sklip.pacbayes import certify
    >>> X, y = make_blobs(2000, centers=[[-2, 0], [2, 0]], random_state=0)
    >>> certificate = certify(SVC(gamma=0.1).fit(X, y), X, y)
    >>> round(certificate.gibbs_bound, 1), round(certificate.risk_bound, 1)
    (0.1, 0.2)
    """
    if isinstance(bound, str) and bound in LEARNED_BOUNDS:
        raise ValueError(
            f"bound={bound!r} needs a prior trained without the certified rows. Use "
            f"PACBayesSVC(prior='origin', bound={bound!r}), which makes that split."
        )
    bound = check_option("bound", bound, _BOUNDS)
    delta, bias = share_delta(delta, n_candidates), check_real("bias", bias, 0)
    if bound == "holdout":
        return _certify_holdout(svc, X, y, delta)
    _check_model(svc)
    model = read_svm(svc, X, bias)
    labels = check_labels(y, len(model.lengths))
    signs = one_vs_rest(labels, svc.classes_).astype(np.float64)
    delta /= len(signs) * (_N_POSITIVE_DOUBLES if model.estimated_gamma else 1)
    if bound in _STABILITY_BOUNDS:
        _check_stable(svc, model)
        parts = _stability_certificates(model, signs, svc.C, bound, delta)
    else:
        parts = _margin_certificates(model, signs, bound, delta)
    if len(parts) == 1:
        return parts[0]
    gibbs, risk, empirical, kl = np.sum(parts, axis=0)[:4].tolist()
    return Certificate(
        min(gibbs, 1.0), min(risk, 1.0), empirical, kl, np.nan, len(labels)
    )


def _certify_holdout(model: Any, X: Any, y: ArrayLike, delta: float) -> Certificate:
    predictions = np.asarray(model.predict(X))
    labels = check_labels(y, len(predictions))
    if labels.ndim != 1 or predictions.ndim != 1:
        raise ValueError("certify takes one class a row, not a label matrix.")
    if isinstance(model, SVC | NuSVC) and _is_training_set(model, X):
        raise ValueError(
            "X is the model's training set. The hold-out bound needs rows that the "
            "model has not seen."
        )
    return holdout_bound(int((predictions != labels).sum()), len(labels), delta=delta)


def _is_training_set(svc: Any, X: Any) -> bool:
    """Recognise the support vectors in their places, or a symmetric kernel matrix."""
    if callable(svc.kernel):
        return False
    rows = check_array(X, accept_sparse="csr")
    if svc.kernel == "precomputed":
        return rows.shape == svc.shape_fit_ and issymmetric(rows, rtol=1e-5, atol=0)
    if not len(svc.support_) or rows.shape[0] <= svc.support_.max():
        return False
    found = sparse.csr_array(rows[svc.support_])
    return not (found != sparse.csr_array(svc.support_vectors_)).nnz


def _check_model(svc: Any) -> None:
    if isinstance(svc, Pipeline):
        raise ValueError(
            "A pipeline is not covered: steps fitted on the certified rows, such as a "
            "scaler, void the guarantee. Use PACBayesSVC, which scales safely, or "
            "bound='holdout' on unseen rows. If no step learned from these rows, pass "
            "the last step and the transformed X."
        )
    if not isinstance(svc, SVC | NuSVC | LinearSVC):
        raise TypeError(
            f"svc must be an SVC, NuSVC or LinearSVC; got {type(svc).__name__}. For a "
            "search, pass its best_estimator_ and n_candidates. Any other classifier "
            "can have bound='holdout' on unseen rows."
        )
    check_is_fitted(svc)
    if len(svc.classes_) > 2 and not isinstance(svc, LinearSVC):
        raise ValueError(
            f"{type(svc).__name__} handles {len(svc.classes_)} classes by one-vs-one "
            "votes, which the bounds do not cover. Use PACBayesSVC or LinearSVC, which "
            "are one-vs-rest, or bound='holdout' on unseen rows."
        )


def _check_stable(svc: Any, model: FittedSVM) -> None:
    """Refuse all but the plain hinge-loss SVM on rows in the unit ball."""
    if not isinstance(svc, LinearSVC) or svc.fit_intercept:
        reason = "it has an intercept"
    elif svc.loss != "hinge" or svc.penalty != "l2" or svc.multi_class != "ovr":
        reason = "it does not minimise the hinge loss with an l2 penalty"
    elif svc.class_weight is not None:
        reason = "it has class weights"
    elif model.rows.squares.max() > 1 + ROUNDING:
        reason = "X has rows longer than 1"
    else:
        return
    raise ValueError(
        f"The stability bounds do not cover this model: {reason}. They need "
        "LinearSVC(loss='hinge', fit_intercept=False) on normalised rows, or "
        "PACBayesSVC(prior='origin', bound='stability')."
    )


def _margin_certificates(
    model: FittedSVM, signs: np.ndarray, bound: str, delta: float
) -> list[Certificate]:
    factors = signs / model.lengths
    norms = np.where(model.norms > 0, model.norms, np.inf)
    margins = np.clip(factors * model.outputs / norms[:, None], -1, 1)
    if bound == "origin":
        return [origin_bound(one, delta=delta) for one in margins]
    coef = factors.T / factors.shape[1]
    products = model.kernel.dot(model.rows, model.rows, coef)
    squares = (coef * products).sum(axis=0) + model.bias * coef.sum(axis=0) ** 2
    return [
        EXPECTATION_BOUNDS[bound](one, math.sqrt(max(square, 0)), delta=delta)
        for one, square in zip(margins, squares, strict=True)
    ]


def _stability_certificates(
    model: FittedSVM, signs: np.ndarray, C: float, bound: str, delta: float
) -> list[Certificate]:
    """Certify each problem, paying for its distance from the exact, unweighted SVM."""
    rows, n = model.rows, len(model.rows)
    gram, solver = PrimalGram(rows), Solver(tol=1e-6, max_iter=1000, seed=0)
    certificates = []
    for y, outputs, norm in zip(signs, model.outputs, model.norms, strict=True):
        # liblinear keeps no dual solution, but any feasible one bounds the optimum.
        (alpha,) = solver.path(gram, y, np.empty((n, 0)), np.ones(n), np.array([C]))
        dual = alpha.sum() - (rows.combine(alpha * y) ** 2).sum() / 2
        margins = y * outputs
        gap = max(0.0, norm**2 / 2 + C * np.maximum(1 - margins, 0).sum() - dual)
        if bound == "stability":
            margins = margins / model.lengths
        function = _STABILITY_BOUNDS[bound]
        certificates.append(function(margins, C, duality_gap=gap, delta=delta))
    return certificates
