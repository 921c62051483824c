"""Sizes and settings past what a machine can do."""

import numpy as np
import pytest

from tests.discovery import NEIGHBOURS
from tests.hard_inputs.tools import each, setup


@each(NEIGHBOURS)
def test_more_neighbours_than_rows(name):
    model, X, y = setup(name, 12, n_neighbors=50)
    with pytest.warns(UserWarning, match="50.*1[12]|1[12].*50"):
        model.fit(X, y)
    assert np.isfinite(model.predict_proba(X)).all()
