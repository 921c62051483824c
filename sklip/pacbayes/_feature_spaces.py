"""The feature spaces of a search. What they learn comes from the prior's rows alone."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.preprocessing import MaxAbsScaler, StandardScaler

from sklip.pacbayes._kernels import (
    FAR_OFF,
    Features,
    Kernel,
    Precomputed,
    check_kernel_matrix,
    gaussian_origin,
    make_kernel,
)

_MOSTLY_ZERO = 0.1  # The share of entries that are not zero in counts and indicators.


@dataclass(frozen=True)
class KernelGrid:
    """The kernels to try, as listed before the rows are seen."""

    names: list[str]
    fixed_gammas: list[float]
    relative_gammas: list[float]  # In units of one over the total variance.
    degree: int
    coef0: float
    scale: bool | str

    @property
    def learns(self) -> bool:
        """Whether any rows must be set aside for the scaling or for gamma."""
        return bool(self.scale or self.relative_gammas)

    @property
    def size(self) -> int:
        """The number of kernels."""
        return len(self.settings(1.0))

    def settings(self, variance: float) -> list[dict[str, Any]]:
        """List the kernels, given the total variance of the scaled features."""
        gammas = self.fixed_gammas + [g / variance for g in self.relative_gammas]
        shape = {"degree": self.degree, "coef0": self.coef0}
        listed: list[dict[str, Any]] = []
        for name in self.names:
            if name == "rbf":
                listed += [{"kernel": name, "gamma": g} for g in gammas]
            elif name == "poly":
                listed += [{"kernel": name, "gamma": g, **shape} for g in gammas]
            else:
                listed.append({"kernel": name})
        return listed


@dataclass(frozen=True)
class Spaces:
    """The shuffled, scaled rows and the kernels on them."""

    rows: Features
    kernels: list[Kernel]
    settings: list[dict[str, Any]]
    mean: np.ndarray
    scale: np.ndarray


def learn_spaces(grid: KernelGrid, X: Any, order: np.ndarray, n_prior: int) -> Spaces:
    """Put the rows in `order`, and fit the kernels to the first `n_prior` of them."""
    mean, scale, variance = np.zeros(X.shape[1]), np.ones(X.shape[1]), 1.0
    if grid.names == ["precomputed"]:
        check_kernel_matrix(X)
        table = Precomputed(X)
        return Spaces(table.rows(order), [table], grid.settings(variance), mean, scale)
    if grid.learns:
        mean, scale, variance = _learn_scaling(X[order[:n_prior]], grid.scale)
    if grid.names == ["rbf"] and not grid.scale:
        mean = gaussian_origin(X, order[0])
    settings = grid.settings(variance)
    kernels = [make_kernel(setting) for setting in settings]
    rows = Features.from_scaled(X[order], mean, scale)
    return Spaces(rows, kernels, settings, mean, scale)


def _learn_scaling(X: Any, scale: str | bool) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the columns' means and scales, and the total variance after scaling."""
    X = X.astype(np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        moments = StandardScaler(with_mean=False).fit(X)
    if not np.isfinite(moments.var_).all():
        raise ValueError("X holds values so large that their squares overflow.")
    n_nonzero = X.count_nonzero() if sparse.issparse(X) else np.count_nonzero(X)
    mean, scales = np.zeros(X.shape[1]), np.ones(X.shape[1])
    if scale == "auto" and n_nonzero < _MOSTLY_ZERO * X.shape[0] * X.shape[1]:
        scales = MaxAbsScaler().fit(X).scale_  # Standardising would inflate rare words.
        # A column of times, say, would become a constant.
        is_far = np.abs(moments.mean_) > FAR_OFF * np.sqrt(moments.var_)
        is_far &= moments.var_ > (1e-12 * moments.mean_) ** 2
        mean[is_far], scales[is_far] = moments.mean_[is_far], moments.scale_[is_far]
    elif scale:
        mean, scales = moments.mean_, moments.scale_
    variance = float((moments.var_ / scales**2).sum())
    # Identical rows have no variance but rounding error, and any width will do.
    varies = np.any(moments.var_ > (1e-12 * moments.mean_) ** 2)
    return mean, scales, variance if varies else 1.0
