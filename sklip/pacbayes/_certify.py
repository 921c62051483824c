"""Certificates for SVMs that scikit-learn has already fitted."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC, LinearSVC, NuSVC
from sklearn.utils.validation import check_is_fitted

from sklip._base.params import BOOL, Real, check_param
from sklip._base.saving import public
from sklip._input.labels import check_labels
from sklip.pacbayes._assumptions import STABILITY_BOUNDS, broken_premise, read_groups
from sklip.pacbayes._certificate import (
    ROUNDING,
    Certificate,
    deterministic,
    share_delta,
)
from sklip.pacbayes._finite_bounds import holdout_bound
from sklip.pacbayes._gram import PrimalGram
from sklip.pacbayes._held_rows import check_unseen, takes_kernel
from sklip.pacbayes._kl import kl_inverse
from sklip.pacbayes._margin_bounds import EXPECTATION_BOUNDS, origin_bound
from sklip.pacbayes._margins import (
    group_shares,
    majority_error,
    margins_of,
    one_vs_rest,
    squared_mean_norms,
)
from sklip.pacbayes._planning import LEARNED_BOUNDS
from sklip.pacbayes._sklearn_svm import FittedSVM, read_svm
from sklip.pacbayes._solver import Solver
from sklip.pacbayes._stability_bounds import bousquet_elisseeff_bound, stability_bound

_BOUNDS = ("origin", *EXPECTATION_BOUNDS, *STABILITY_BOUNDS, "holdout")
_N_POSITIVE_DOUBLES = 2**63


@public("sklip.pacbayes")
def certify(
    svc: Any,
    X: ArrayLike,
    y: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    bound: str = "origin",
    delta: float = 0.01,
    n_candidates: int = 1,
    bias: float = 1.0,
    assume_unseen: bool = False,
) -> Certificate:
    """Bound the error rate of a fitted scikit-learn SVM, from its own training rows.

    The rows, or their `groups`, must be independent draws, and the feature space must
    have been fixed without them: **a scaler fitted on these rows voids the guarantee**.
    Copied rows and columns that look fitted to `X` are refused, but not every such step
    shows. ``gamma="scale"`` is such an estimate too, but a single number, so it is paid
    for as a choice among all doubles (44 nats).

    Parameters
    ----------
    svc : SVC, NuSVC or LinearSVC
        A fitted classifier. `SVC` and `NuSVC` must have two classes. With
        ``bound="holdout"`` it may be any classifier or pipeline.
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The training rows, or their square precomputed kernel matrix. With
        ``bound="holdout"``, rows that no step of the training has seen. They are
        refused if the model holds some of them, as support vectors or neighbours; a
        model that keeps no rows cannot be checked.
    y : array-like of shape (n_samples,)
        Their classes.
    groups : array-like of shape (n_samples,), default=None
        As for :meth:`sklip.PACBayesSVC.fit`; not for the two stability bounds. With
        ``bound="holdout"``, the training must have seen no row of these groups.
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
    assume_unseen : bool, default=False
        With ``bound="holdout"``, skip the search for training rows in `X`. It is for
        rows that were set aside at random, but equal training rows more often than the
        repeats within each set explain.

    Returns
    -------
    Certificate
        Its `risk_bound` covers ``svc.predict``. More than two classes are bounded
        jointly, except by "bousquet_elisseeff", which sums the one-vs-rest problems.

    Raises
    ------
    ValueError
        If the theorem does not cover the model or the rows, with the reason.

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
    bound = check_param("bound", bound, *_BOUNDS)
    delta, bias = share_delta(delta, n_candidates), check_param("bias", bias, Real(0))
    check_param("assume_unseen", assume_unseen, BOOL)
    if bound == "holdout":
        predictions = np.asarray(svc.predict(X))
        labels = _check_y(y, len(predictions), predictions.ndim)
        is_wrong = predictions != labels
        if not assume_unseen:
            check_unseen(svc, X)
    else:
        _check_model(svc)
        model = read_svm(svc, X, bias)
        labels = _check_y(y, len(model.lengths))
    codes = read_groups(groups, len(labels), bound)
    has_groups, shares = codes is not None, group_shares(codes, len(labels))
    cause, _ = broken_premise(
        X, labels, has_groups=has_groups, is_kernel=takes_kernel(svc)
    )
    if cause:
        raise ValueError(f"No bound can be given. {cause}")
    if bound != "holdout":
        found = _svm_certificate(svc, model, labels, shares, bound, delta)
    elif codes is None:
        found = holdout_bound(int(is_wrong.sum()), len(labels), delta=delta)
    else:
        # A group's loss is a fraction, so Chernoff's bound replaces the binomial tail.
        risk, n = np.average(is_wrong, weights=shares), int(codes.max()) + 1
        found = deterministic(float(kl_inverse(risk, -math.log(delta) / n)), risk, n)
    return found._replace(majority_error=majority_error(labels, shares))


def _svm_certificate(
    svc: Any,
    model: FittedSVM,
    labels: np.ndarray,
    shares: np.ndarray,
    bound: str,
    delta: float,
) -> Certificate:
    signs = one_vs_rest(labels, svc.classes_).astype(np.float64)
    if getattr(svc, "kernel", None) in ("rbf", "poly") and svc.gamma == "scale":
        delta /= _N_POSITIVE_DOUBLES
    if bound in STABILITY_BOUNDS:
        _check_stable(svc, model)
        return _stability_certificate(model, signs, svc.C, bound, delta)
    norm = float(np.linalg.norm(model.norms)) or math.inf
    scores = np.clip(model.outputs / model.lengths / norm, -1, 1)
    margins: Any = margins_of(scores, signs, shares)
    if bound == "origin":
        return origin_bound(margins, delta=delta)
    squares = squared_mean_norms(model.kernel, model.rows, signs, shares, [model.bias])
    return EXPECTATION_BOUNDS[bound](margins, math.sqrt(squares.mean()), delta=delta)


def _check_y(y: ArrayLike, n: int, ndim: int = 1) -> np.ndarray:
    labels = check_labels(y, n)
    if labels.ndim != 1 or ndim != 1:
        raise ValueError("certify takes one class a row, not a label matrix.")
    return labels


def _check_model(svc: Any) -> None:
    if isinstance(svc, Pipeline):
        raise ValueError(
            "A pipeline is not covered: steps fitted on the certified rows, such as a "
            "scaler, void the guarantee. Use PACBayesSVC(transformer=...), which fits "
            "them safely, or bound='holdout' on unseen rows. If no step learned from "
            "these rows, pass the last step and the transformed X."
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


def _stability_certificate(
    model: FittedSVM, signs: np.ndarray, C: float, bound: str, delta: float
) -> Certificate:
    """Certify the model, paying for its distance from the exact, unweighted SVMs."""
    rows, n = model.rows, len(model.rows)
    gram, solver = PrimalGram(rows), Solver(tol=1e-6, max_iter=1000, seed=0)
    gaps = []
    for y, outputs, norm in zip(signs, model.outputs, model.norms, strict=True):
        # liblinear keeps no dual solution, but any feasible one bounds the optimum.
        (alpha,) = solver.path(gram, y, np.empty((n, 0)), np.ones(n), np.array([C]))
        dual = alpha.sum() - (rows.combine(alpha * y) ** 2).sum() / 2
        primal = norm**2 / 2 + C * np.maximum(1 - y * outputs, 0).sum()
        gaps.append(max(0.0, primal - dual))
    if bound == "stability":
        margins: Any = margins_of(model.outputs / model.lengths, signs)
        return stability_bound(margins, C, duality_gap=sum(gaps), delta=delta)
    # Each error of the argmax is an error in one of the one-vs-rest problems.
    parts = [
        bousquet_elisseeff_bound(one, C, duality_gap=gap, delta=delta / len(gaps))
        for one, gap in zip(signs * model.outputs, gaps, strict=True)
    ]
    risk = sum(part.empirical_risk for part in parts)
    return deterministic(sum(part.risk_bound for part in parts), risk, n)
