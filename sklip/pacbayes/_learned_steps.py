"""Fitting a user's transformer without the certified rows."""

from typing import Any

import numpy as np
from scipy import sparse

from sklip._base.estimator import seeded_clone
from sklip._base.params import invalid_parameter
from sklip._input.frames import whole_table
from sklip._input.inputs import take_rows


def fit_transformer(
    transformer: Any, X: Any, y: np.ndarray, rows: np.ndarray, seed: int
) -> Any:
    """Return a clone that is fitted to `rows` alone, and seeded where it was not."""
    if not (hasattr(transformer, "fit") and hasattr(transformer, "transform")):
        raise invalid_parameter("transformer", "None or a transformer", transformer)
    model = seeded_clone(transformer, seed)
    X = X.tocsr() if sparse.issparse(X) else whole_table(X)
    return model.fit(take_rows(X, rows), y[rows])
