"""Values far from the rest, or far from 1."""

import warnings

import numpy as np

from tests.discovery import NAMES, response
from tests.hard_inputs.tools import OLD_SOLVER_OPTIONS, each, setup


@each(NAMES)
def test_huge_features_never_give_silent_nan(name):
    model, X, y = setup(name)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.filterwarnings("ignore", OLD_SOLVER_OPTIONS)
        scores = response(model.fit(1e6 * (X + 3), y), 1e6 * (X + 3))
    assert np.isfinite(scores).all()
    assert all("scal" in str(warning.message).lower() for warning in caught)
