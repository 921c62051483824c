"""Choosing among SVMs by their bounds, with every choice paid for.

The prior's rows may shape priors and feature spaces. The certified rows shape only
posteriors.
"""

import math
import threading
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from joblib import effective_n_jobs

from sklip._base.arrays import in_threads
from sklip._base.progress import progress_bar
from sklip.pacbayes._certificate import Certificate
from sklip.pacbayes._feature_spaces import Spaces
from sklip.pacbayes._kernels import Kernel
from sklip.pacbayes._margin_bounds import (
    EXPECTATION_BOUNDS,
    joint_prior_bound,
    origin_bound,
    prior_bound,
    tau_prior_bound,
)
from sklip.pacbayes._margins import margins_of, squared_mean_norms
from sklip.pacbayes._planning import LEARNED_BOUNDS, Plan
from sklip.pacbayes._solver import Solver
from sklip.pacbayes._stability_bounds import stability_bound
from sklip.pacbayes._training import SVM, Trainer


@dataclass(frozen=True)
class Outcome:
    """The settings that were tried, and the SVMs with the lowest bound."""

    settings: list[dict[str, Any]]
    bounds: np.ndarray  # The Gibbs bound of each setting.
    best: dict[str, Any]  # The best setting.
    rank: float  # What it was chosen by.
    certificates: list[Certificate]  # Its own, and then those of its problems apart.
    coef: np.ndarray  # Its coefficients, of shape (n_problems, n_rows).
    n_iter: int


def search(
    spaces: Spaces, labels: np.ndarray, shares: np.ndarray, plan: Plan, seed: int
) -> Outcome:
    """Search each kernel in a thread, and stop them all if one is interrupted."""
    labels, shares = labels[:, spaces.order], shares[spaces.order]
    stopped, certified = threading.Event(), slice(spaces.n_prior, None)
    delta = plan.delta / (len(spaces.kernels) * plan.n_priors)

    def poll() -> None:
        if stopped.is_set():
            raise InterruptedError

    def run(kernel: Kernel) -> Outcome:
        solver = Solver(plan.tol, plan.max_iter, seed, poll)
        trainer = Trainer(kernel, spaces.rows, labels, shares, certified, plan, solver)
        outcome = _search_kernel(trainer, delta)
        bar.update()
        return outcome

    n_jobs = min(effective_n_jobs(plan.n_jobs), len(spaces.kernels))
    with progress_bar(plan.verbose, len(spaces.kernels), "Search", "kernel") as bar:
        try:
            outcomes = in_threads(run, spaces.kernels, n_jobs)
        finally:
            stopped.set()
    pairs = zip(spaces.settings, outcomes, strict=True)
    at = int(np.argmin([one.rank for one in outcomes]))
    return replace(
        outcomes[at],
        best=spaces.settings[at] | outcomes[at].best,
        settings=[space | setting for space, one in pairs for setting in one.settings],
        bounds=np.concatenate([one.bounds for one in outcomes]),
        n_iter=max(one.n_iter for one in outcomes),
    )


def _search_kernel(trainer: Trainer, delta: float) -> Outcome:
    """Fit and certify every setting of one kernel, and keep the best."""
    groups: dict[tuple, list[SVM]] = {}
    for svm in _train(trainer):
        setting = {"bias": svm.bias, "C": svm.C, **svm.settings}
        groups.setdefault(tuple(setting.items()), []).append(svm)
    squares = {}
    if trainer.plan.bound in EXPECTATION_BOUNDS:
        part, biases = trainer.certified, trainer.plan.bias.tolist()
        certified = trainer.rows[part], trainer.labels[:, part], trainer.shares[part]
        by_bias = squared_mean_norms(trainer.kernel, *certified, biases)
        squares = dict(zip(biases, by_bias, strict=True))
    found = [_certify(svms, trainer, squares, delta) for svms in groups.values()]
    ranks = bounds = np.array([one.gibbs_bound for one in found])
    is_grouped = trainer.plan.bound in LEARNED_BOUNDS and trainer.shares.min() < 1
    if is_grouped and bounds.min() >= 0.5 and not trainer.is_free:
        # So few groups prove nothing, so staying near the prior only wastes rows. The
        # priors stay the same, and the theorem holds for any posterior.
        plan = replace(trainer.plan, prior="origin")
        return _search_kernel(replace(trainer, plan=plan, is_free=True), delta)
    if trainer.is_free:  # It ranks behind any setting that proves something.
        ranks = 0.5 + np.array([_prior_error(one, trainer) for one in groups.values()])
    at = int(ranks.argmin())
    svms, apart = list(groups.values())[at], [found[at]]
    if len(svms) > 1:
        apart = [_certify([svm], trainer, squares, delta / len(svms)) for svm in svms]
    coef = np.array([svm.expansion(len(trainer.rows)) for svm in svms])
    # A common positive factor keeps every prediction, and puts margins near -1 and 1.
    coef /= trainer.lengths(svms[0].bias).mean()
    tried, n_iter = [dict(key) for key in groups], trainer.solver.n_iter
    certificates = [found[at], *apart]
    return Outcome(tried, bounds, tried[at], ranks[at], certificates, coef, n_iter)


def _prior_error(svms: list[SVM], trainer: Trainer) -> float:
    """Return the priors' error rate on the certified rows, which they never saw."""
    scores = np.array([svm.prior.outputs for svm in svms if svm.prior])
    leads = margins_of(scores, trainer.labels).leads[trainer.certified]
    return float(np.mean(leads.min(axis=1) <= 0))


def _train(trainer: Trainer) -> list[SVM]:
    """Return the evaluated SVMs. Each stage frees its kernel cache for the next."""
    plan, certified, everything = trainer.plan, trainer.certified, slice(None)
    priors: list[SVM] = []
    if plan.bound in LEARNED_BOUNDS:
        priors = list(trainer.plain_svms(slice(certified.start), is_free=True))
        trainer.evaluate(priors, everything)
    if plan.prior != "origin":
        svms = list(trainer.posterior_svms(priors))
    else:
        # The stability bound is about the SVM of exactly the certified rows.
        part = certified if plan.bound == "stability" else everything
        svms = list(trainer.plain_svms(part, trainer.is_free))
        for svm, prior in zip(svms, priors, strict=False):
            svm.prior = prior
    trainer.evaluate(svms, svms[0].rows)
    if plan.n_problems > 1 and plan.prior != "origin":
        for svm in svms:
            svm.keep_near_prior()
    return svms


def _certify(
    svms: list[SVM], trainer: Trainer, squares: dict, delta: float
) -> Certificate:
    """Bound one binary SVM, or the argmax of one for each class.

    `squares` holds `squared_mean_norms` by bias, if the bound needs them.
    """
    plan, part = trainer.plan, trainer.certified
    trainer.solver.poll()
    bias, C = svms[0].bias, svms[0].C
    labels = trainer.labels[[svm.problem for svm in svms], part]
    lengths = trainer.lengths(bias)[part]
    scores = np.array([svm.outputs[part] for svm in svms]) / lengths
    norms = np.array([svm.norm for svm in svms])
    norm = float(np.linalg.norm(norms))
    if plan.bound == "stability":
        # The primal less the dual objective, whose variables are coef * label * length.
        hinge = np.maximum(1 - labels * scores, 0).sum()
        alpha = np.array([svm.coef for svm in svms]) * labels * lengths
        gap = max(0.0, norm**2 + C * hinge - alpha.sum())
        margins: Any = margins_of(scores, labels)
        return stability_bound(margins, C, duality_gap=gap, delta=delta)
    scores = np.clip(scores / (norm or math.inf), -1, 1)
    margins = margins_of(scores, labels, trainer.shares[part])
    if plan.bound == "origin":
        return origin_bound(margins, delta=delta)
    if plan.bound in EXPECTATION_BOUNDS:
        square = squares[bias][[svm.problem for svm in svms]].mean()
        return EXPECTATION_BOUNDS[plan.bound](margins, math.sqrt(square), delta=delta)
    prior_norms = np.array([svm.prior.norm for svm in svms if svm.prior])
    inner = float((norms * prior_norms) @ [svm.cosine for svm in svms])
    cosine = min(inner / (norm * float(np.linalg.norm(prior_norms)) or math.inf), 1.0)
    if plan.bound == "tau_prior":
        return tau_prior_bound(margins, cosine, tau=plan.tau, delta=delta)
    if len(svms) > 1:
        return joint_prior_bound(margins, cosine, delta)
    return prior_bound(margins, cosine, delta=delta)
