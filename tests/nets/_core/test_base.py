"""What every net estimator gets from the base."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.nets._core.models import X, small, y


def test_rows_of_zero_weight_do_not_reach_batch_norm():
    padded = small().fit(np.r_[X, X + 50], np.r_[y, y], np.repeat([3.0, 0.0], 200))
    assert_array_equal(padded.predict_proba(X), small().fit(X, y).predict_proba(X))


def test_a_small_chunk_after_fit_keeps_the_batch_size_of_the_fit():
    model = small(max_epochs=1).fit(np.tile(X, (8, 1)), np.tile(y, 8))
    fit, chunk = model.partial_fit(X, y).net_.history
    assert (fit["train_batch_count"], chunk["train_batch_count"]) == (16, 2)
    assert chunk["lr"] < fit["lr"]


@pytest.mark.parametrize("scale", [1e6, 1e-6])
def test_unscaled_features_warn(scale):
    with pytest.warns(UserWarning, match="scaling"):
        small().fit(X * scale, y)


def test_a_net_too_large_for_memory_is_refused_at_once():
    with pytest.raises(MemoryError, match="GiB.*hidden_layer_sizes"):
        small(hidden_layer_sizes=(10**7, 10**7)).fit(X, y)
