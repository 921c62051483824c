"""Checking the parameters of `PACBayesSVC`, and turning them into a plan."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from sklip._base.params import (
    check_int,
    check_n_jobs,
    check_option,
    check_real,
    invalid_parameter,
)
from sklip.pacbayes._certificate import as_list, check_grid
from sklip.pacbayes._feature_spaces import KernelGrid
from sklip.pacbayes._kernels import HIGHEST_DEGREE
from sklip.pacbayes._margin_bounds import EXPECTATION_BOUNDS

LEARNED_BOUNDS = ("prior", "tau_prior")
_BOUNDS = ("origin", *LEARNED_BOUNDS, *EXPECTATION_BOUNDS, "stability")
_DEFAULT_BOUND = {"eta": "tau_prior", "fixed": "prior", "origin": "origin"}
# exp(-|x - z|^2 / (2 sigma^2)) for sigma = 2, 1 and 0.5 times the spread of the rows.
_DEFAULT_GAMMAS = [0.125, 0.5, 2.0]
# One class against many needs a more intricate boundary than one against another.
_DEFAULT_COSTS = [(0.1, 1.0, 10.0), (0.1, 1.0, 10.0, 100.0)]
_MOST_SCALING_ROWS = 500
_LARGEST = 1e50  # Products of the settings, and their squares, must not overflow.


@dataclass(frozen=True)
class Plan:
    """Everything about a search that is fixed before the rows are seen."""

    kernels: KernelGrid
    prior: str
    bound: str
    costs: np.ndarray
    posterior_costs: np.ndarray
    biases: np.ndarray
    tau: float
    delta: float
    n_problems: int
    n_prior: int
    n_bytes: float  # Of each job's kernel cache.
    tol: float
    max_iter: int
    n_jobs: int | None
    verbose: bool

    @property
    def n_candidates(self) -> int:
        """Count the priors among which `delta` is shared.

        C counts where it moves the prior: when it trains the prior's direction, or the
        prior is the expected SVM. Otherwise it moves the posterior alone, for free.
        """
        c_moves_prior = self.bound in (*LEARNED_BOUNDS, "stability")
        n_costs = len(self.costs) if c_moves_prior else 1
        return self.kernels.size * len(self.biases) * n_costs

    @property
    def n_svms(self) -> int:
        """Count the SVMs that are trained with each kernel."""
        n_posteriors = {"origin": 0, "eta": 1, "fixed": 2}[self.prior]
        n_stages = 1 + n_posteriors * len(self.posterior_costs)
        return self.n_problems * len(self.biases) * len(self.costs) * n_stages


def make_plan(params: dict[str, Any], shape: tuple[int, int], n_problems: int) -> Plan:
    """Return the search for data of `shape`, without seeing it."""
    grid = _kernel_grid(params, shape[1])
    prior = check_option("prior", params["prior"], _DEFAULT_BOUND)
    bound = check_option("bound", params["bound"], ("auto", *_BOUNDS))
    if bound == "auto":
        # The joint weights stay at their prior, so a stretched one would be wasted.
        bound = "prior" if prior == "eta" and n_problems > 1 else _DEFAULT_BOUND[prior]
    if prior != "origin" and bound not in LEARNED_BOUNDS:
        raise ValueError(
            f"bound={bound!r} is for the plain SVM, prior='origin'. With "
            f"prior={prior!r}, use bound='prior' or bound='tau_prior'."
        )
    costs = _DEFAULT_COSTS[n_problems > 1] if params["C"] is None else params["C"]
    learns_prior = bound in LEARNED_BOUNDS or params["transformer"] is not None
    return Plan(
        kernels=grid,
        prior=prior,
        bound=bound,
        costs=_sizes("C", costs),
        posterior_costs=_sizes("posterior_C", params["posterior_C"]),
        biases=_sizes("bias", params["bias"], 0),
        tau=check_real("tau", params["tau"], 1, _LARGEST, closed="right"),
        delta=check_real("delta", params["delta"], 1e-250, 1),
        n_problems=n_problems,
        n_prior=_n_prior(params["prior_size"], shape[0], learns_prior, grid),
        n_bytes=min(check_real("cache_size", params["cache_size"], 0), 2**40) * 2**20,
        tol=check_real("tol", params["tol"], 0),
        max_iter=check_int("max_iter", params["max_iter"], 1),
        n_jobs=check_n_jobs(params["n_jobs"]),
        verbose=params["verbose"],
    )


def _sizes(name: str, values: object, low: float | None = None) -> np.ndarray:
    grid = check_grid(name, values, low)
    check_real(name, float(grid[-1]), 0, _LARGEST, closed="both")
    return grid


def _n_prior(size: Any, n_samples: int, halve: bool, grid: KernelGrid) -> int:
    """Return how many rows are set aside from certification."""
    if isinstance(size, Integral):
        return check_int("prior_size", size, 1, n_samples - 1)
    if size is not None:
        return max(1, int(check_real("prior_size", size, 0, 1) * n_samples))
    if halve:
        return n_samples // 2
    if not grid.learns:
        return 0
    return min(max(n_samples // 10, 2), _MOST_SCALING_ROWS, n_samples - 1)


def _kernel_grid(params: dict[str, Any], n_features: int) -> KernelGrid:
    names = _kernel_names(params["kernel"])
    fixed, relative = _gammas(params["gamma"], n_features)
    scale = params["scale"]
    if not isinstance(scale, bool | np.bool_) and str(scale) != "auto":
        raise invalid_parameter("scale", "True, False or 'auto'", scale)
    if names == ["precomputed"]:
        if scale and scale != "auto":
            raise ValueError("scale=True cannot apply to a precomputed kernel.")
        if params["transformer"] is not None:
            raise ValueError("A transformer cannot apply to a precomputed kernel.")
        scale = False
    if not {"rbf", "poly"}.intersection(names):
        fixed, relative = [], []
    degree = check_int("degree", params["degree"], 1, HIGHEST_DEGREE)
    coef0 = check_real("coef0", params["coef0"], 0, closed="left")
    return KernelGrid(names, fixed, relative, degree, coef0, scale)


def _kernel_names(kernel: object) -> list[str]:
    options = ["rbf", "linear", "poly"]
    if isinstance(kernel, str):  # In a list, X would have to be two things at once.
        options.append("precomputed")
    listed = as_list("kernel", kernel)
    if any(isinstance(name, str) and name == "sigmoid" for name in listed):
        raise ValueError(
            "The sigmoid kernel is not positive semidefinite, so it has no feature "
            "space and the bounds do not hold."
        )
    return sorted({check_option("kernel", name, options) for name in listed})


def _gammas(gamma: object, n_features: int) -> tuple[list[float], list[float]]:
    """Return the fixed gammas, and those in units of one over the total variance."""
    if gamma is None:
        return [], _DEFAULT_GAMMAS
    fixed, relative = set(), []
    for value in as_list("gamma", gamma):
        if not isinstance(value, str):
            fixed.add(check_real("gamma", value, 0, 1e300))
        elif check_option("gamma", value, ("scale", "auto")) == "auto":
            fixed.add(1 / n_features)
        else:
            relative = [1.0]
    return sorted(fixed), relative
