"""Training the plain, prior and eta-prior SVMs of one kernel.

A row's feature vector is phi(x) with sqrt(bias) appended, scaled to unit length. Weight
vectors are held as coefficients on the unscaled vectors, so that one pass over the raw
kernel evaluates all of them.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from sklip.pacbayes._gram import make_gram
from sklip.pacbayes._kernels import Features, Kernel
from sklip.pacbayes._planning import Plan
from sklip.pacbayes._solver import Solver

# A squared length below this share of its terms' size is rounding error.
_CANCELLATION = 1e-13


@dataclass(eq=False)
class SVM:
    """The weights ``w = eta * prior.w + sum(coef[i] phi(x[i]) for i in rows)``."""

    problem: int  # Which class stands against the rest.
    bias: float
    C: float
    rows: slice
    coef: np.ndarray
    prior: "SVM | None" = None
    eta: float = 0.0
    settings: dict[str, float] = field(default_factory=dict)  # Beyond bias and C.
    # Set by `Trainer.evaluate`:
    outputs: np.ndarray = field(init=False)  # <w, phi(x)> for each row.
    norm: float = field(init=False)
    cosine: float = field(init=False)  # Between w and the prior's weights.

    def keep_near_prior(self) -> None:
        """Keep what w adds across the prior's weights, and take those as they are.

        Classes that are bounded jointly share one prior, so each class's own stretch
        along its part of it would count as distance. What a stretched w adds shrinks in
        proportion, so that it keeps its direction.
        """
        if (prior := self.prior) is None or not prior.norm:
            return
        stretch = self.cosine * self.norm / prior.norm
        share = 1 / max(stretch, 1)
        across = share * self.norm * math.sqrt(1 - self.cosine**2)
        self.coef = share * self.coef
        self.eta = share * (self.eta - stretch) + 1
        self.outputs = share * (self.outputs - stretch * prior.outputs) + prior.outputs
        self.norm = math.hypot(prior.norm, across)
        self.cosine = prior.norm / self.norm

    def expansion(self, n_rows: int) -> np.ndarray:
        """Return the coefficient of every row in w."""
        total = np.zeros(n_rows)
        total[self.rows] = self.coef
        if self.prior is not None:
            total += self.eta * self.prior.expansion(n_rows)
        return total


@dataclass
class Trainer:
    """Fits and evaluates SVMs on parts of one set of rows."""

    kernel: Kernel
    rows: Features
    labels: np.ndarray  # +1 or -1, of shape (n_problems, n_rows).
    shares: np.ndarray  # The part of one independent draw that each row is.
    certified: slice  # The rows before these are the prior's.
    plan: Plan
    solver: Solver
    is_free: bool = False  # Whether the posterior may ignore its bound.

    def lengths(self, bias: float) -> np.ndarray:
        """Return the length of each feature vector before scaling; 1 in place of 0."""
        return self.kernel.lengths(self.rows, bias)

    def plain_svms(self, part: slice, is_free: bool) -> Iterator[SVM]:
        """Train the ordinary SVMs on the rows in `part`.

        The bound credits a group with one row's evidence, so a posterior pays for it as
        for one row. A prior is free to learn all that it can.
        """
        shares = 1.0 if is_free else self.shares[part]
        problems, costs = range(len(self.labels)), self.plan.C
        gram = make_gram(self.kernel, self.rows[part], self.plan.cache_bytes)
        for problem, bias in itertools.product(problems, self.plan.bias.tolist()):
            signs = (self.labels[problem] / self.lengths(bias))[part]
            extra, ones = np.full((len(signs), 1), math.sqrt(bias)), np.ones(len(signs))
            path = self.solver.path(gram, signs, extra, ones, costs, shares)
            for C, alpha in zip(costs.tolist(), path, strict=True):
                yield SVM(problem, bias, C, part, alpha * signs)

    def posterior_svms(self, priors: list[SVM]) -> Iterator[SVM]:
        """Train the prior SVMs or the eta-prior SVMs on the certified rows.

        Both minimise ``|w - eta prior.w|^2 / 2 + C hinge``. A fixed eta shifts the
        target margins. A learned eta is the weight of one more feature, which is
        sqrt(tau^2 - 1) times the output of the prior's unit direction.
        """
        plan, part, is_fixed = self.plan, self.certified, self.plan.prior == "fixed"
        gram = make_gram(self.kernel, self.rows[part], plan.cache_bytes)
        for prior, fixed_eta in itertools.product(priors, plan.prior_distances):
            problem, bias, outputs = prior.problem, prior.bias, prior.outputs[part]
            signs = (self.labels[problem] / self.lengths(bias))[part]
            stretch = 0.0
            if prior.norm and not is_fixed:
                stretch = math.sqrt(plan.tau**2 - 1) / prior.norm
            extra = np.c_[np.full(len(signs), math.sqrt(bias)), stretch * outputs]
            targets = 1 - fixed_eta * signs * outputs
            path = self.solver.path(
                gram, signs, extra, targets, plan.posterior_C, self.shares[part]
            )
            settings = {"prior_distance": fixed_eta} if is_fixed else {}
            for C, alpha in zip(plan.posterior_C.tolist(), path, strict=True):
                coef, named = alpha * signs, {"posterior_C": C, **settings}
                eta = fixed_eta + stretch * float(coef @ (stretch * outputs))
                yield SVM(problem, bias, prior.C, part, coef, prior, eta, named)

    def evaluate(self, svms: list[SVM], at: slice) -> None:
        """Set the exact norms of `svms`, and their outputs on the rows in `at`.

        The SVMs share their `rows`, which lie within `at`. Nothing is taken from
        the solver but the coefficients.
        """
        part = svms[0].rows
        coef = np.column_stack([svm.coef for svm in svms])
        rows, n_bytes = self.rows, self.plan.cache_bytes
        products = self.kernel.dot(rows[at], rows[part], coef, n_bytes)
        for svm, product in zip(svms, products.T, strict=True):
            svm.outputs = np.full(len(self.rows), np.nan)
            svm.outputs[at] = product + svm.bias * svm.coef.sum()
            self._measure(svm)

    def _measure(self, svm: SVM) -> None:
        """Add the prior's share to the outputs, and set the norm and the cosine."""
        part, coef, prior = svm.rows, svm.coef, svm.prior
        square, along = float(coef @ svm.outputs[part]), 0.0
        size = float(np.abs(coef) @ self.lengths(svm.bias)[part])
        if prior is not None and prior.norm:
            cross, eta = float(coef @ prior.outputs[part]), svm.eta
            svm.outputs += eta * prior.outputs
            square += 2 * eta * cross + (eta * prior.norm) ** 2
            along = cross / prior.norm + eta * prior.norm
            size += abs(eta) * prior.norm
        if square > _CANCELLATION * size**2:
            svm.norm = math.sqrt(square)
            svm.cosine = min(max(along / svm.norm, -1.0), 1.0)
        else:
            svm.norm = svm.cosine = svm.eta = 0.0
            svm.coef = np.zeros_like(coef)
            svm.outputs = np.zeros(len(self.rows))
