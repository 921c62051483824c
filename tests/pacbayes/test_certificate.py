"""The checks that the bounds share."""

import numpy as np
import pytest

from sklip import pacbayes
from sklip.pacbayes import kl_inverse


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kl_inverse(1.5, 0.1), "q must be"),
        (lambda: kl_inverse(np.nan, 0.1), "q must be"),
        (lambda: kl_inverse(0.5, -1), "budget"),
        (lambda: pacbayes.origin_bound([0.2, 3.0]), "must be normalised"),
        (lambda: pacbayes.origin_bound([0.2, np.nan]), "NaN"),
        (lambda: pacbayes.origin_bound([]), "one number for each row"),
        (lambda: pacbayes.origin_bound([0.2], delta=1), "delta"),
        (lambda: pacbayes.origin_bound([0.2], n_candidates=0), "n_candidates"),
        (lambda: pacbayes.prior_bound([0.2], 1.5), "cosine"),
        (lambda: pacbayes.prior_bound([0.2], 0.5, eta=[]), "eta"),
        (lambda: pacbayes.tau_prior_bound([0.2], 0.5, tau=0.5), "tau"),
        (lambda: pacbayes.expectation_bound([0.2], 0.1), "below the mean margin"),
        (lambda: pacbayes.stability_bound([0.2], 1, duality_gap=-1), "duality_gap"),
        (lambda: pacbayes.holdout_bound(11, 10), "n_errors"),
        (lambda: pacbayes.gibbs_prior_bound([3, 4], 10, 1), "errors"),
        (lambda: pacbayes.finite_set_bound([0.1], 10, 1, weights=[0]), "weights"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
