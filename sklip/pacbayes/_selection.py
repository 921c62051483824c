"""Choosing among SVMs by their bounds, with every choice paid for.

The rows are in random order. The first `n_prior` may shape priors and feature spaces;
the rest are certified, and shape only posteriors.
"""

import math
import threading
from dataclasses import dataclass

import numpy as np
from sklearn.utils.parallel import Parallel, delayed

from sklip._common.inputs import check_memory
from sklip._common.progress import progress_bar
from sklip.pacbayes._certificate import Certificate
from sklip.pacbayes._feature_spaces import Spaces
from sklip.pacbayes._kernels import Kernel
from sklip.pacbayes._margin_bounds import (
    EXPECTATION_BOUNDS,
    origin_bound,
    prior_bound,
    tau_prior_bound,
)
from sklip.pacbayes._planning import LEARNED_BOUNDS, Plan
from sklip.pacbayes._solver import Solver
from sklip.pacbayes._stability_bounds import stability_bound
from sklip.pacbayes._training import SVM, Trainer


@dataclass(frozen=True)
class Outcome:
    """The search over one kernel."""

    settings: list[dict[str, float]]
    totals: list[float]  # For each setting, the Gibbs bounds summed over problems.
    certificates: list[Certificate]  # Those of the best setting, one a problem.
    coef: np.ndarray  # Its coefficients, of shape (n_problems, n_rows).
    n_iter: int


def search_kernels(
    spaces: Spaces, labels: np.ndarray, plan: Plan, seed: int
) -> list[Outcome]:
    """Search each kernel in a thread, and stop them all if one is interrupted."""
    if any(setting["kernel"] != "linear" for setting in spaces.settings):
        needed = min(plan.n_bytes, 4 * labels.shape[1] ** 2)
        check_memory(needed, "The kernel cache", "Lower cache_size.")
    stopped = threading.Event()

    def poll() -> None:
        if stopped.is_set():
            raise InterruptedError

    def run(kernel: Kernel) -> Outcome:
        solver = Solver(plan.tol, plan.max_iter, seed, poll)
        outcome = _search(Trainer(kernel, spaces.rows, labels, plan, solver), plan)
        bar.update()
        return outcome

    parallel = Parallel(n_jobs=plan.n_jobs, require="sharedmem")
    with progress_bar(plan.verbose, len(spaces.kernels), "Search", "kernel") as bar:
        try:
            return parallel(delayed(run)(kernel) for kernel in spaces.kernels)
        finally:
            stopped.set()


def _search(trainer: Trainer, plan: Plan) -> Outcome:
    """Fit and certify every setting of one kernel, and keep the best."""
    n_svms = plan.n_problems * len(plan.biases) * len(plan.costs)
    n_svms *= 1 if plan.prior == "origin" else 1 + len(plan.posterior_costs)
    # Each has coefficients and outputs, which are stacked once more to evaluate them.
    what = f"The coefficients of {n_svms:,} SVMs"
    check_memory(32 * n_svms * len(trainer.rows), what, "List fewer settings.")
    groups: dict[tuple, list[SVM]] = {}
    for svm in _train(trainer, plan):
        setting = {"bias": svm.bias, "C": svm.C, **svm.settings}
        groups.setdefault(tuple(setting.items()), []).append(svm)
    mean_norms = _mean_norms(trainer, plan) if plan.bound in EXPECTATION_BOUNDS else {}
    certificates = [
        [_certify(svm, trainer, mean_norms) for svm in group]
        for group in groups.values()
    ]
    totals = [sum(one.gibbs_bound for one in group) for group in certificates]
    best = int(np.argmin(totals))
    svms = list(groups.values())[best]
    coef = np.array([svm.expansion(len(trainer.rows)) for svm in svms])
    # A common positive factor keeps every sign, and puts the margins near -1 and 1.
    coef /= trainer.lengths(svms[0].bias).mean()
    settings = [dict(key) for key in groups]
    return Outcome(settings, totals, certificates[best], coef, trainer.solver.n_iter)


def _train(trainer: Trainer, plan: Plan) -> list[SVM]:
    """Return the evaluated SVMs. Each stage frees its kernel cache for the next."""
    everything = slice(None)
    first, certified = slice(plan.n_prior), slice(plan.n_prior, None)
    priors: list[SVM] = []
    if plan.bound in LEARNED_BOUNDS:
        priors = list(trainer.plain_svms(first))
        trainer.evaluate(priors, everything)
    if plan.prior == "eta":
        svms = list(trainer.eta_prior_svms(priors, certified))
    elif plan.prior == "fixed":
        svms = list(trainer.prior_svms(priors, certified))
    else:
        # The stability bound is about the SVM of exactly the certified rows.
        part = certified if plan.bound == "stability" else everything
        svms = list(trainer.plain_svms(part))
        for svm, prior in zip(svms, priors, strict=False):
            svm.prior = prior
    trainer.evaluate(svms, svms[0].rows)
    return svms


def _mean_norms(trainer: Trainer, plan: Plan) -> dict[tuple[int, float], float]:
    """Return the length of the certified rows' mean y phi(x), by problem and bias."""
    part, n = slice(plan.n_prior, None), len(trainer.rows) - plan.n_prior
    means = [
        SVM(problem, bias, 1 / n, part, trainer.signs(problem, bias)[part] / n)
        for problem in range(plan.n_problems)
        for bias in plan.biases.tolist()
    ]
    trainer.evaluate(means, part)
    # A norm that was lost to rounding is below this floor; a larger norm is safe.
    return {(mean.problem, mean.bias): max(mean.norm, 1e-6) for mean in means}


def _certify(svm: SVM, trainer: Trainer, mean_norms: dict) -> Certificate:
    plan = trainer.plan
    trainer.solver.poll()
    signs = trainer.signs(svm.problem, svm.bias)[plan.n_prior :]
    margins = signs * svm.outputs[plan.n_prior :]
    delta = plan.delta / plan.n_candidates
    if plan.bound == "stability":
        # The primal less the dual objective, whose variables are coef / signs.
        hinge = np.maximum(1 - margins, 0).sum()
        gap = max(0.0, svm.norm**2 + svm.C * hinge - (svm.coef / signs).sum())
        return stability_bound(margins, svm.C, duality_gap=gap, delta=delta)
    margins = np.clip(margins / (svm.norm or math.inf), -1, 1)
    if plan.bound == "prior":
        return prior_bound(margins, svm.cosine, delta=delta)
    if plan.bound == "tau_prior":
        return tau_prior_bound(margins, svm.cosine, tau=plan.tau, delta=delta)
    if plan.bound == "origin":
        return origin_bound(margins, delta=delta)
    mean_norm = mean_norms[svm.problem, svm.bias]
    return EXPECTATION_BOUNDS[plan.bound](margins, mean_norm, delta=delta)
