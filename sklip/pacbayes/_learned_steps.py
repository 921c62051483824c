"""Fitting a user's transformer without the certified rows."""

from typing import Any

import numpy as np
from scipy import sparse

from sklip._common.estimators import seeded_clone
from sklip._common.frames import whole_table
from sklip._common.inputs import take_rows
from sklip._common.params import invalid_parameter


def fit_transformer(
    transformer: Any, X: Any, y: np.ndarray, rows: np.ndarray, seed: int
) -> Any:
    """Return a clone that is fitted to `rows` alone, and seeded where it was not."""
    if not (hasattr(transformer, "fit") and hasattr(transformer, "transform")):
        raise invalid_parameter("transformer", "None or a transformer", transformer)
    model = seeded_clone(transformer, seed)
    X = X.tocsr() if sparse.issparse(X) else whole_table(X)
    return model.fit(take_rows(X, rows), y[rows])
