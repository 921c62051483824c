"""What a search will cost, said before it starts."""

from typing import Any

from sklip._base.memory import check_memory
from sklip._base.warning import warn_user
from sklip.pacbayes._planning import Plan

_MOST_SVMS = 10**6
_LONG_SECONDS = 300


def check_cost(plan: Plan, X: Any, n_prior: int) -> None:
    """Refuse a search that cannot fit in memory, and warn of one that takes long."""
    n, n_spaces = X.shape[0], len(plan.kernels(X.shape[1]))
    n_svms = n_spaces * plan.n_svms
    advice = "List fewer settings."
    if plan.n_problems > 100:
        advice += f" Also check y, which has {plan.n_problems:,} classes."
    if n_svms > _MOST_SVMS:
        raise ValueError(
            f"The search would train {n_svms:,} SVMs, and the limit is "
            f"{_MOST_SVMS:,}. {advice}"
        )
    n_kernels = n_spaces - ("linear" in plan.kernel)
    if n_kernels:
        needed = min(plan.cache_bytes, 4 * n**2)
        check_memory(needed, "The kernel cache", "Lower cache_size.")
    # Each has coefficients and outputs, which are stacked once more to evaluate them.
    what = f"The coefficients of {plan.n_svms:,} SVMs"
    check_memory(32 * plan.n_svms * n, what, advice)
    # The time to a factor of about three; noisy classes take longest.
    seconds = n_svms * (4e-3 + n * 1.5e-6) + n_kernels * _seconds(plan, X, n_prior)
    if seconds > _LONG_SECONDS:
        cheaper = ["a sample of the rows"]
        if n_kernels > 1:
            cheaper.insert(0, "one kernel, as with gamma='scale'")
        if n_kernels:
            cheaper.insert(0, "kernel='linear', alone or with transformer=Nystroem()")
        if plan.n_svms > 4 * plan.n_problems:
            cheaper.append("one value each for C, bias and posterior_C")
        warn_user(
            f"PACBayesSVC will train {n_svms:,} SVMs on {n:,} rows, which takes "
            f"roughly {seconds / 60:,.0f} minutes of one core"
            f"{', growing with the square of the rows' * bool(n_kernels)}. "
            f"Cheaper: {'; '.join(cheaper)}."
        )


def _seconds(plan: Plan, X: Any, n_prior: int) -> float:
    """Estimate the time that computing and reading one kernel matrix takes."""
    n = X.shape[0]
    width = 0 if plan.is_precomputed else X.size / n  # A sparse size counts entries.
    n_solved = n if plan.prior == "origin" else max(n_prior, n - n_prior)
    # Once the kernel matrix outgrows the cache, each SVM computes much of it again.
    missed = max(0.0, 1 - plan.cache_bytes / (4 * n_solved**2))
    n_passes = 1 + missed * plan.n_svms / 12
    degree = plan.degree * ("poly" in plan.kernel)
    by_pair = n_passes * (6e-9 + 4e-11 * width + 5e-10 * degree) + 4e-11 * plan.n_svms
    return by_pair * n**2
