"""Training the plain, prior and eta-prior SVMs of one kernel.

A row's feature vector is phi(x) with sqrt(bias) appended, scaled to unit length. Weight
vectors are held as coefficients on the unscaled vectors, so that one pass over the raw
kernel evaluates all of them.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from sklip.pacbayes._solver import Kernel, Rows, Solver, make_gram

# A squared length below this share of its terms' size is rounding error.
_CANCELLATION = 1e-13
# Where the prior SVM puts its prior, in lengths of the SVM that gave the direction.
_PRIOR_DISTANCES = (1.0, 3.0)


@dataclass(eq=False)
class Machine:
    """The weights ``w = pull * prior.w + sum(coef[i] phi(x[i]) for i in rows)``."""

    problem: int  # Which class stands against the rest.
    bias: float
    C: float
    rows: slice
    coef: np.ndarray
    prior: "Machine | None" = None
    pull: float = 0.0
    settings: dict[str, float] = field(default_factory=dict)  # Beyond bias and C.
    # Set by `Trainer.evaluate`:
    outputs: np.ndarray = field(init=False)  # <w, phi(x)> for each row.
    norm: float = field(init=False)
    cosine: float = field(init=False)  # Between w and the prior's weights.

    def expansion(self, n_rows: int) -> np.ndarray:
        """Return the coefficient of every row in w."""
        total = np.zeros(n_rows)
        total[self.rows] = self.coef
        if self.prior is not None:
            total += self.pull * self.prior.expansion(n_rows)
        return total


@dataclass
class Trainer:
    """Fits and evaluates SVMs on parts of one set of rows."""

    kernel: Kernel
    rows: Rows
    labels: np.ndarray  # +1 or -1, of shape (n_problems, n_rows).
    n_bytes: float
    tol: float
    max_iter: int
    seed: int
    poll: Callable[[], None]
    n_iter: int = 0

    def lengths(self, bias: float) -> np.ndarray:
        """Return the length of each feature vector before scaling; 1 in place of 0."""
        return self.kernel.lengths(self.rows, bias)

    def signs(self, problem: int, bias: float) -> np.ndarray:
        """Return the factors that turn outputs into margins."""
        return self.labels[problem] / self.lengths(bias)

    @contextmanager
    def _solver(self, part: slice) -> Iterator[Solver]:
        gram = make_gram(self.kernel, self.rows[part], self.n_bytes)
        solver = Solver(gram, self.tol, self.max_iter, self.seed, self.poll)
        yield solver
        self.n_iter = max(self.n_iter, solver.n_iter)

    def plain(
        self, part: slice, biases: np.ndarray, costs: np.ndarray
    ) -> Iterator[Machine]:
        """Train the ordinary SVMs on the rows in `part`."""
        with self._solver(part) as solver:
            for problem, bias in itertools.product(
                range(len(self.labels)), biases.tolist()
            ):
                signs = self.signs(problem, bias)[part]
                ones = np.ones(len(signs))
                path = solver.path(signs, math.sqrt(bias) * ones[:, None], ones, costs)
                for C, alpha in zip(costs.tolist(), path, strict=True):
                    yield Machine(problem, bias, C, part, alpha * signs)

    def around(
        self, priors: list[Machine], part: slice, costs: np.ndarray
    ) -> Iterator[Machine]:
        """Train prior SVMs, which minimise ``|w - pull prior.w|^2 / 2 + C hinge``."""
        with self._solver(part) as solver:
            for prior, pull in itertools.product(priors, _PRIOR_DISTANCES):
                signs = self.signs(prior.problem, prior.bias)[part]
                extra = np.full((len(signs), 1), math.sqrt(prior.bias))
                targets = 1 - pull * signs * prior.outputs[part]
                path = solver.path(signs, extra, targets, costs)
                for C, alpha in zip(costs.tolist(), path, strict=True):
                    settings = {"posterior_C": C, "prior_distance": pull}
                    yield _child(prior, part, alpha * signs, pull, settings)

    def along(
        self, priors: list[Machine], part: slice, costs: np.ndarray, tau: float
    ) -> Iterator[Machine]:
        """Train eta-prior SVMs, whose regulariser is the stretched prior's."""
        with self._solver(part) as solver:
            for prior in priors:
                signs = self.signs(prior.problem, prior.bias)[part]
                # The stretch acts as one more feature: sqrt(tau^2 - 1) <u, phi(x)>.
                stretch = math.sqrt(tau**2 - 1) / prior.norm if prior.norm else 0.0
                feature, ones = stretch * prior.outputs[part], np.ones(len(signs))
                extra = np.column_stack([math.sqrt(prior.bias) * ones, feature])
                path = solver.path(signs, extra, ones, costs)
                for C, alpha in zip(costs.tolist(), path, strict=True):
                    pull = stretch * float((alpha * signs) @ feature)
                    yield _child(prior, part, alpha * signs, pull, {"posterior_C": C})

    def evaluate(self, machines: list[Machine], at: slice) -> None:
        """Set the exact norms of `machines`, and their outputs on the rows in `at`.

        The machines share their `rows`, which lie within `at`. Nothing is taken from
        the solver but the coefficients.
        """
        part = machines[0].rows
        coef = np.column_stack([machine.coef for machine in machines])
        products = self.kernel.dot(self.rows[at], self.rows[part], coef, self.n_bytes)
        for machine, product in zip(machines, products.T, strict=True):
            machine.outputs = np.full(len(self.rows), np.nan)
            machine.outputs[at] = product + machine.bias * machine.coef.sum()
            self._measure(machine)

    def _measure(self, machine: Machine) -> None:
        """Add the prior's share to the outputs, and set the norm and the cosine."""
        part, coef, prior = machine.rows, machine.coef, machine.prior
        square, along = float(coef @ machine.outputs[part]), 0.0
        size = float(np.abs(coef) @ self.lengths(machine.bias)[part])
        if prior is not None and prior.norm:
            cross, pull = float(coef @ prior.outputs[part]), machine.pull
            machine.outputs += pull * prior.outputs
            square += 2 * pull * cross + (pull * prior.norm) ** 2
            along = cross / prior.norm + pull * prior.norm
            size += abs(pull) * prior.norm
        if square > _CANCELLATION * size**2:
            machine.norm = math.sqrt(square)
            machine.cosine = min(max(along / machine.norm, -1.0), 1.0)
        else:
            machine.norm = machine.cosine = machine.pull = 0.0
            machine.coef, machine.outputs = (
                np.zeros_like(coef),
                np.zeros(len(self.rows)),
            )


def _child(
    prior: Machine,
    part: slice,
    coef: np.ndarray,
    pull: float,
    settings: dict[str, float],
) -> Machine:
    return Machine(
        prior.problem, prior.bias, prior.C, part, coef, prior, pull, settings
    )
