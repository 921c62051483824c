"""Choosing among SVMs by their bounds, with every choice paid for.

The rows are in random order. The first `n_prior` may shape priors and feature spaces;
the rest are certified, and shape only posteriors.
"""

import math
from dataclasses import dataclass

import numpy as np

from sklip._common.inputs import check_memory
from sklip.pacbayes._certificate import Certificate
from sklip.pacbayes._machines import Machine, Trainer
from sklip.pacbayes._margin_bounds import (
    expectation_bound,
    origin_bound,
    prior_bound,
    tau_expectation_bound,
    tau_prior_bound,
)
from sklip.pacbayes._stability_bounds import stability_bound

LEARNED_BOUNDS = ("prior", "tau_prior")
EXPECTATION_BOUNDS = {
    "expectation": expectation_bound,
    "tau_expectation": tau_expectation_bound,
}
BOUNDS = ("origin", *LEARNED_BOUNDS, *EXPECTATION_BOUNDS, "stability")


@dataclass(frozen=True)
class Plan:
    """Everything about a search that is fixed before the rows are seen."""

    prior: str
    bound: str
    costs: np.ndarray
    posterior_costs: np.ndarray
    biases: np.ndarray
    tau: float
    delta: float
    n_kernels: int
    n_problems: int
    n_prior: int

    @property
    def n_candidates(self) -> int:
        """Count the priors among which `delta` is shared.

        C counts where it moves the prior: when it trains the prior's direction, or the
        prior is the expected SVM. Otherwise it moves the posterior alone, for free.
        """
        c_moves_prior = self.bound in (*LEARNED_BOUNDS, "stability")
        n_costs = len(self.costs) if c_moves_prior else 1
        return self.n_problems * self.n_kernels * len(self.biases) * n_costs


@dataclass(frozen=True)
class Outcome:
    """The search over one kernel."""

    settings: list[dict[str, float]]
    totals: list[float]  # For each setting, the Gibbs bounds summed over problems.
    certificates: list[Certificate]  # Those of the best setting, one a problem.
    coef: np.ndarray  # Its coefficients, of shape (n_problems, n_rows).
    n_iter: int


def search(trainer: Trainer, plan: Plan) -> Outcome:
    """Fit and certify every setting of one kernel, and keep the best."""
    n_machines = plan.n_problems * len(plan.biases) * len(plan.costs)
    n_machines *= 1 if plan.prior == "origin" else 1 + len(plan.posterior_costs)
    # Each has coefficients and outputs, which are stacked once more to evaluate them.
    what = f"The coefficients of {n_machines:,} SVMs"
    check_memory(32 * n_machines * len(trainer.rows), what, "List fewer settings.")
    groups: dict[tuple, list[Machine]] = {}
    for machine in _train(trainer, plan):
        setting = {"bias": machine.bias, "C": machine.C, **machine.settings}
        groups.setdefault(tuple(setting.items()), []).append(machine)
    mean_norms = _mean_norms(trainer, plan) if plan.bound in EXPECTATION_BOUNDS else {}
    certificates = [
        [_certify(machine, trainer, plan, mean_norms) for machine in group]
        for group in groups.values()
    ]
    totals = [sum(one.gibbs_bound for one in group) for group in certificates]
    best = int(np.argmin(totals))
    machines = list(groups.values())[best]
    coef = np.array([machine.expansion(len(trainer.rows)) for machine in machines])
    # A common positive factor keeps every sign, and puts the margins near -1 and 1.
    coef /= trainer.lengths(machines[0].bias).mean()
    settings = [dict(key) for key in groups]
    return Outcome(settings, totals, certificates[best], coef, trainer.n_iter)


def _train(trainer: Trainer, plan: Plan) -> list[Machine]:
    """Return the evaluated machines. Each stage frees its kernel cache for the next."""
    everything = slice(None)
    first, certified = slice(plan.n_prior), slice(plan.n_prior, None)
    priors: list[Machine] = []
    if plan.bound in LEARNED_BOUNDS:
        priors = list(trainer.plain(first, plan.biases, plan.costs))
        trainer.evaluate(priors, everything)
    if plan.prior == "eta":
        machines = list(
            trainer.along(priors, certified, plan.posterior_costs, plan.tau)
        )
    elif plan.prior == "fixed":
        machines = list(trainer.around(priors, certified, plan.posterior_costs))
    else:
        # The stability bound is about the SVM of exactly the certified rows.
        part = certified if plan.bound == "stability" else everything
        machines = list(trainer.plain(part, plan.biases, plan.costs))
        for machine, prior in zip(machines, priors, strict=False):
            machine.prior = prior
    trainer.evaluate(machines, machines[0].rows)
    return machines


def _mean_norms(trainer: Trainer, plan: Plan) -> dict[tuple[int, float], float]:
    """Return the length of the certified rows' mean y phi(x), by problem and bias."""
    part, n = slice(plan.n_prior, None), len(trainer.rows) - plan.n_prior
    means = [
        Machine(problem, bias, 1 / n, part, trainer.signs(problem, bias)[part] / n)
        for problem in range(plan.n_problems)
        for bias in plan.biases.tolist()
    ]
    trainer.evaluate(means, part)
    # A norm that was lost to rounding is below this floor; a larger norm is safe.
    return {(mean.problem, mean.bias): max(mean.norm, 1e-6) for mean in means}


def _certify(
    machine: Machine,
    trainer: Trainer,
    plan: Plan,
    mean_norms: dict[tuple[int, float], float],
) -> Certificate:
    trainer.poll()
    signs = trainer.signs(machine.problem, machine.bias)[plan.n_prior :]
    margins = signs * machine.outputs[plan.n_prior :]
    delta = plan.delta / plan.n_candidates
    if plan.bound == "stability":
        gap = duality_gap(margins, machine.norm, machine.coef / signs, machine.C)
        return stability_bound(margins, machine.C, duality_gap=gap, delta=delta)
    margins = np.clip(margins / (machine.norm or math.inf), -1, 1)
    if plan.bound == "prior":
        return prior_bound(margins, machine.cosine, delta=delta)
    if plan.bound == "tau_prior":
        return tau_prior_bound(margins, machine.cosine, tau=plan.tau, delta=delta)
    if plan.bound == "origin":
        return origin_bound(margins, delta=delta)
    mean_norm = mean_norms[machine.problem, machine.bias]
    return EXPECTATION_BOUNDS[plan.bound](margins, mean_norm, delta=delta)


def duality_gap(margins: np.ndarray, norm: float, alpha: np.ndarray, C: float) -> float:
    """Return the primal less the dual objective of a plain SVM at `alpha`."""
    return max(0.0, norm**2 + C * np.maximum(1 - margins, 0).sum() - alpha.sum())
