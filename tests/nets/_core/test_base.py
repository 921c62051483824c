"""What every net estimator gets from the base."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.discovery import sample
from tests.limits import refused
from tests.nets._core.models import NETS, X, fixed, small, y


def test_rows_of_zero_weight_do_not_reach_batch_norm():
    padded = small().fit(np.r_[X, X + 50], np.r_[y, y], np.repeat([3.0, 0.0], 200))
    assert_array_equal(padded.predict_proba(X), small().fit(X, y).predict_proba(X))


def test_a_small_chunk_after_fit_keeps_the_batch_size_of_the_fit():
    rows = np.random.default_rng(0).normal(np.tile(X, (8, 1)))
    model = small(max_epochs=1).fit(rows, np.tile(y, 8))
    fit, chunk = model.partial_fit(X, y).net_.history
    assert (fit["train_batch_count"], chunk["train_batch_count"]) == (16, 2)
    assert chunk["lr"] < fit["lr"]


@pytest.mark.parametrize("scale", [1e6, 1e-6])
def test_unscaled_features_warn(scale):
    with pytest.warns(UserWarning, match="scaling"):
        small().fit(X * scale, y)


@pytest.mark.parametrize("name", NETS)
def test_absurd_sizes_are_refused_at_once(name):
    X, y = sample(fixed(name))
    fixed(name).fit(X, y)  # Loads the kernels.
    for key, value in [
        ("hidden_layer_sizes", (10**6, 10**6)),
        ("hidden_layer_sizes", 10**30),
        ("hidden_layer_sizes", range(1, 10**9)),
        ("hidden_layer_sizes", 2 * 10**6),  # The weights fit, but a batch does not.
        ("n_estimators", 10**7),
        ("max_epochs", 10**12),
    ]:
        if hasattr(model := fixed(name, batch_size=150, **{key: value}), key):
            with refused(key):
                model.fit(X, y)
