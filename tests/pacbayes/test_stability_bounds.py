"""The stability bounds, against their theorems."""

import numpy as np
import pytest

from sklip import pacbayes
from tests.pacbayes.reference import (
    DELTA,
    MARGINS,
    OPTIONS,
    N,
    gibbs_risk,
    theorem,
)


def test_stability_bound_spends_delta_once_and_pays_for_the_gap():
    C, gap, m = 0.002, 0.003, 800
    rho = 2 * C * np.sqrt(m) * (1 + np.sqrt(np.log(2 * N / DELTA) / 2)) + np.sqrt(
        2 * gap
    )
    expected = min(
        theorem(gibbs_risk(MARGINS, 1 / s), rho**2 / (2 * s**2), m, DELTA / (42 * N))
        for s in np.geomspace(1e-3, 100, 21)
    )
    found = pacbayes.stability_bound(MARGINS, C, duality_gap=gap, **OPTIONS)
    assert found.gibbs_bound == pytest.approx(expected)
    assert expected < 0.5


def test_bousquet_elisseeff_uses_the_clipped_hinge_and_is_not_doubled():
    margins, m, lam = np.repeat([2, 0.5, -3], [9000, 600, 400]), 10_000, 0.5
    deviation = (1 + 4 / lam) * np.sqrt(np.log(N / DELTA) / (2 * m))
    expected = 0.07 + 2 / (lam * m) + deviation
    found = pacbayes.bousquet_elisseeff_bound(margins, 1 / (lam * m), **OPTIONS)
    assert found.risk_bound == found.gibbs_bound == pytest.approx(expected)
    inexact = pacbayes.bousquet_elisseeff_bound(
        margins, 1 / (lam * m), duality_gap=0.005, **OPTIONS
    )
    assert inexact.risk_bound == pytest.approx(expected + 0.2)
