"""Fitting a user's transformer without the certified rows."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone

from sklip._common.frames import whole_table
from sklip._common.inputs import take_rows
from sklip._common.params import invalid_parameter


def fit_transformer(
    transformer: Any, X: Any, y: np.ndarray, rows: np.ndarray, seed: int
) -> Any:
    """Return a clone that is fitted to `rows` alone, and seeded where it was not."""
    if not (hasattr(transformer, "fit") and hasattr(transformer, "transform")):
        raise invalid_parameter("transformer", "None or a transformer", transformer)
    model = clone(transformer)
    params = model.get_params()
    unseeded = [k for k in params if k.endswith("random_state") and params[k] is None]
    # A frozen step lists no parameters of its own, and so is left alone.
    if unseeded:
        model.set_params(**dict.fromkeys(unseeded, seed))
    X = X.tocsr() if sparse.issparse(X) else whole_table(X)
    return model.fit(take_rows(X, rows), y[rows])
