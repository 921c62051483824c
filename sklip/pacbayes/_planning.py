"""The choices of a search that are fixed before the rows are seen."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sklip._base.params import Int, check_param
from sklip._input.folds import hold_out

LEARNED_BOUNDS = ("prior", "tau_prior")
_DEFAULT_BOUND = {"eta": "tau_prior", "fixed": "prior", "origin": "origin"}
# exp(-|x - z|^2 / (2 sigma^2)) for sigma = 2, 1 and 0.5 times the spread of the rows.
_DEFAULT_GAMMAS = [0.125, 0.5, 2.0]
# One class against many needs a more intricate boundary than one against another.
_DEFAULT_COSTS = [(0.1, 1.0, 10.0), (0.1, 1.0, 10.0, 100.0)]
# Where the second stage puts its prior, in lengths of the SVM that gave the direction.
_PRIOR_DISTANCES = {"origin": (), "eta": (0.0,), "fixed": (1.0, 3.0)}
_MOST_SCALING_ROWS = 500


@dataclass(frozen=True)
class Plan:
    """The parameters of `PACBayesSVC`, with lists sorted and defaults resolved."""

    kernel: list[str]
    gamma: list[Any]  # Numbers, and perhaps "auto".
    relative_gamma: list[float]  # In units of one over the total variance.
    C: np.ndarray
    posterior_C: np.ndarray
    bias: np.ndarray
    prior: str
    prior_distances: tuple[float, ...]
    bound: str
    scale: bool | str
    delta: float
    tau: float
    prior_size: float | None
    transformer: Any
    degree: int
    coef0: float
    tol: float
    max_iter: int
    cache_bytes: float  # For each job.
    n_jobs: int | None
    verbose: bool
    n_problems: int

    @property
    def is_precomputed(self) -> bool:
        """Whether `X` is a kernel matrix."""
        return self.kernel == ["precomputed"]

    @property
    def learns_scaling(self) -> bool:
        """Whether any rows must be set aside for the scaling or for gamma."""
        return bool(self.scale or self.relative_gamma)

    @property
    def n_priors(self) -> int:
        """Count the priors of each kernel, among which `delta` is shared.

        C counts where it moves the prior: when it trains the prior's direction, or the
        prior is the expected SVM. Otherwise it moves the posterior alone, for free.
        """
        c_moves_prior = self.bound in (*LEARNED_BOUNDS, "stability")
        return len(self.bias) * (len(self.C) if c_moves_prior else 1)

    @property
    def n_svms(self) -> int:
        """Count the SVMs that are trained with each kernel."""
        n_stages = 1 + len(self.prior_distances) * len(self.posterior_C)
        return self.n_problems * len(self.bias) * len(self.C) * n_stages

    def kernels(self, n_features: int, variance: float = 1.0) -> list[dict[str, Any]]:
        """List the kernels, given the total variance of the scaled features."""
        gammas = sorted({1 / n_features if g == "auto" else g for g in self.gamma})
        gammas += [g / variance for g in self.relative_gamma]
        shape = {"degree": self.degree, "coef0": self.coef0}
        settings = {
            "rbf": [{"gamma": g} for g in gammas],
            "poly": [{"gamma": g, **shape} for g in gammas],
        }
        return [{"kernel": k, **s} for k in self.kernel for s in settings.get(k, [{}])]

    def split(
        self, n_rows: int, groups: np.ndarray | None, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the prior's rows and the certified rows.

        The prior must be independent of the certified rows, so the split sees neither
        the rows, nor their classes, nor the sizes of their groups.
        """
        if groups is not None:
            if (n_groups := int(groups.max()) + 1) < 2:
                raise ValueError(
                    "A bound on new groups needs at least 2 groups; got 1."
                )
            is_prior = np.isin(groups, self.split(n_groups, None, rng)[0])
            return np.flatnonzero(is_prior), np.flatnonzero(~is_prior)
        if isinstance(self.prior_size, int):
            n_prior = check_param("prior_size", self.prior_size, Int(1, n_rows - 1))
        elif self.prior_size is not None:
            n_prior = max(1, int(self.prior_size * n_rows))
        elif self.bound in LEARNED_BOUNDS or self.transformer is not None:
            n_prior = n_rows // 2
        elif self.learns_scaling:
            n_prior = min(max(n_rows // 10, 2), _MOST_SCALING_ROWS, n_rows - 1)
        else:
            return np.arange(0), np.arange(n_rows)
        return hold_out(n_rows, 1 - n_prior / n_rows, rng)


def make_plan(params: dict[str, Any], n_problems: int) -> Plan:
    """Resolve the checked parameters, and refuse those that do not go together."""
    p: dict[str, Any] = params | {"n_problems": n_problems}
    del p["random_state"], p["categorical_features"]
    if p["bound"] == "auto":
        # The joint weights stay at their prior, so a stretched one would be wasted.
        is_joint = p["prior"] == "eta" and n_problems > 1
        p["bound"] = "prior" if is_joint else _DEFAULT_BOUND[p["prior"]]
    if p["prior"] != "origin" and p["bound"] not in LEARNED_BOUNDS:
        raise ValueError(
            f"bound={p['bound']!r} is for the plain SVM, prior='origin'. With "
            f"prior={p['prior']!r}, use bound='prior' or bound='tau_prior'."
        )
    if p["kernel"] == "precomputed":
        if p["scale"] is True:
            raise ValueError("scale=True cannot apply to a precomputed kernel.")
        if p["transformer"] is not None:
            raise ValueError("A transformer cannot apply to a precomputed kernel.")
        p["kernel"], p["scale"] = ["precomputed"], False
    p["kernel"] = sorted(set(p["kernel"]))
    gammas = p["gamma"] if {"rbf", "poly"}.intersection(p["kernel"]) else ()
    p["gamma"] = [g for g in gammas or () if g != "scale"]
    p["relative_gamma"] = (
        _DEFAULT_GAMMAS if gammas is None else [1.0] * ("scale" in gammas)
    )
    p["prior_distances"] = _PRIOR_DISTANCES[p["prior"]]
    p["C"] = p["C"] or _DEFAULT_COSTS[n_problems > 1]
    p |= {name: np.unique(p[name]) for name in ("C", "posterior_C", "bias")}
    p["cache_bytes"] = min(p.pop("cache_size"), 2**40) * 2**20
    return Plan(**p)
