"""Small SGT networks, and a raw frame for them."""

import numpy as np
import pandas as pd

from sklip import SGTNetwork


def small(kind=SGTNetwork, **params):
    defaults = {"n_estimators": 12, "hidden_layer_sizes": (16,), "max_epochs": 8}
    return kind(**defaults | {"n_bags": 1, "random_state": 0} | params)


def frame(n_rows, seed=0):
    """Return a raw frame, and classes that depend on a word, a size and its absence."""
    rng = np.random.default_rng(seed)
    word, size = rng.choice(list("abcdefgh"), n_rows), rng.lognormal(14, 1, n_rows)
    size[rng.random(n_rows) < 0.2] = np.nan
    y = np.isin(word, list("adg")) | np.isnan(size) | (size > np.exp(15))
    return pd.DataFrame({"word": word, "size": size, "noise": rng.random(n_rows)}), y
