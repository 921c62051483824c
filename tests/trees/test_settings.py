import numpy as np
import pytest

from sklip import SGTClassifier
from tests.trees import streams


def test_parameters_may_change_in_a_stream_unless_they_shape_the_trees():
    X, y = streams.classes(20_000)
    model = SGTClassifier(max_depth=1).partial_fit(X[:5000], y[:5000], [0, 1])
    assert model.n_nodes_ == 3
    assert model.set_params(max_depth=2).partial_fit(X, y).n_nodes_ == 7
    with pytest.raises(ValueError, match="n_estimators cannot change"):
        model.set_params(n_estimators=2).partial_fit(X, y)
    with pytest.raises(ValueError, match="n_estimators cannot change"):
        model.partial_fit(X, y)


def test_very_wide_data_gets_fewer_bins_so_that_every_class_can_split():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 1000)), np.arange(300) % 3
    X[np.arange(300), y] += 8
    model = SGTClassifier(max_memory_mb=5, max_epochs=3, random_state=0)
    assert model.fit(X[:150], y[:150]).score(X[150:], y[150:]) > 0.9


def test_a_limit_too_small_for_any_split_is_reported():
    X, y = streams.classes(1500, width=400)
    model = SGTClassifier(max_memory_mb=1, max_bins=64)
    message = r"need up to 2 MB, and max_memory_mb leaves them 0\.\d+ MB"
    with pytest.raises(MemoryError, match=message):
        model.fit(X, y)
    with pytest.warns(UserWarning, match=message):
        model.partial_fit(X, y, [0, 1])
