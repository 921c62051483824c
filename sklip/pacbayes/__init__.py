"""Generalisation bounds, and support vector machines that certify themselves."""

from sklip.pacbayes._certificate import Certificate
from sklip.pacbayes._certify import certify
from sklip.pacbayes._finite_bounds import (
    finite_set_bound,
    gibbs_prior_bound,
    holdout_bound,
)
from sklip.pacbayes._kl import kl_inverse
from sklip.pacbayes._margin_bounds import (
    expectation_bound,
    origin_bound,
    prior_bound,
    tau_expectation_bound,
    tau_prior_bound,
)
from sklip.pacbayes._stability_bounds import bousquet_elisseeff_bound, stability_bound
from sklip.pacbayes._svc import PACBayesSVC

__all__ = [
    "Certificate",
    "PACBayesSVC",
    "bousquet_elisseeff_bound",
    "certify",
    "expectation_bound",
    "finite_set_bound",
    "gibbs_prior_bound",
    "holdout_bound",
    "kl_inverse",
    "origin_bound",
    "prior_bound",
    "stability_bound",
    "tau_expectation_bound",
    "tau_prior_bound",
]
