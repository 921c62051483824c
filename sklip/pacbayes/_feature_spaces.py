"""The feature spaces of a search. What they learn comes from the prior's rows alone."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.preprocessing import MaxAbsScaler, StandardScaler

from sklip._base.arrays import entries
from sklip.pacbayes._kernels import (
    FAR_OFF,
    Features,
    Kernel,
    Precomputed,
    check_kernel_matrix,
    gaussian_origin,
    make_kernel,
)
from sklip.pacbayes._planning import Plan

_MOSTLY_ZERO = 0.1  # The share of entries that are not zero in counts and indicators.


@dataclass(frozen=True)
class Spaces:
    """The scaled rows, with the prior's first, and the kernels on them."""

    rows: Features
    order: np.ndarray  # The position of each of `rows` in X.
    n_prior: int
    kernels: list[Kernel]
    settings: list[dict[str, Any]]
    mean: np.ndarray
    scale: np.ndarray


def learn_spaces(
    plan: Plan, X: Any, prior_rows: np.ndarray, certified_rows: np.ndarray, n_flags: int
) -> Spaces:
    """Fit the scaling and the kernels' widths to `prior_rows`.

    The last `n_flags` columns stay 0 and 1, or a rare category would outweigh all else.
    """
    order, width = np.r_[prior_rows, certified_rows], X.shape[1]
    mean, scale, variance = np.zeros(width), np.ones(width), 1.0
    if plan.learns_scaling:
        mean, scale, variance = _learn_scaling(
            X[prior_rows], plan.scale, width - n_flags
        )
    if plan.kernel == ["rbf"] and not plan.scale:
        mean = gaussian_origin(X, order[0])
    settings = plan.kernels(width, variance)
    kernels: list[Kernel]
    if plan.is_precomputed:
        check_kernel_matrix(X)
        kernels = [table := Precomputed(X)]
        rows = table.rows(order)
    else:
        kernels = [make_kernel(setting) for setting in settings]
        rows = Features.from_scaled(X[order], mean, scale)
    return Spaces(rows, order, len(prior_rows), kernels, settings, mean, scale)


def _learn_scaling(
    X: Any, scale: str | bool, n_numbers: int
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the columns' means and scales, and the total variance after scaling."""
    X = X.astype(np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        moments = StandardScaler(with_mean=False).fit(X)
    if not np.isfinite(moments.var_).all():
        raise ValueError("X holds values so large that their squares overflow.")
    varies = moments.var_ > (1e-12 * moments.mean_) ** 2  # By more than rounding error.
    n_nonzero = np.count_nonzero(entries(X[:, :n_numbers])[0])
    mean, scales = np.zeros(X.shape[1]), np.ones(X.shape[1])
    if scale == "auto" and n_nonzero < _MOSTLY_ZERO * X.shape[0] * n_numbers:
        scales = MaxAbsScaler().fit(X).scale_  # Standardising would inflate rare words.
        # A column of times, say, would become a constant.
        is_far = varies & (np.abs(moments.mean_) > FAR_OFF * np.sqrt(moments.var_))
        mean[is_far], scales[is_far] = moments.mean_[is_far], moments.scale_[is_far]
    elif scale:
        mean, scales = moments.mean_.copy(), moments.scale_
    mean[n_numbers:], scales[n_numbers:] = 0, 1
    variance = float((moments.var_ / scales**2).sum())
    return mean, scales, variance if varies.any() else 1.0  # Equal rows take any width.
