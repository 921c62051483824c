from contextlib import nullcontext

import numpy as np
import pytest

from sklip import SGTClassifier, SGTRegressor
from tests.limits import refused
from tests.trees import streams


def test_parameters_may_change_in_a_stream_unless_they_shape_the_trees():
    X, y = streams.classes(20_000)
    model = SGTClassifier(n_estimators=1, max_depth=1).partial_fit(
        X[:5000], y[:5000], [0, 1]
    )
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
    model = SGTClassifier(n_estimators=1, max_memory_mb=5, max_epochs=3, random_state=0)
    assert model.fit(X[:150], y[:150]).score(X[150:], y[150:]) > 0.9


def test_a_limit_too_small_for_any_split_is_reported():
    X, y = streams.classes(1500, width=400)
    model = SGTClassifier(n_estimators=1, max_memory_mb=1, max_bins=64)
    message = r"need up to 2 MB, and max_memory_mb leaves them 0\.\d+ MB"
    with pytest.raises(MemoryError, match=message):
        model.fit(X, y)
    with pytest.warns(UserWarning, match=message):
        model.partial_fit(X, y, [0, 1])


def test_a_changed_seed_is_refused_in_a_stream():
    X, y = streams.classes(100)
    model = SGTClassifier(random_state=0).partial_fit(X, y, [0, 1])
    with pytest.raises(ValueError, match="random_state cannot change"):
        model.set_params(random_state=1).partial_fit(X, y)


@pytest.mark.parametrize(
    ("params", "width"),
    [
        ({"n_estimators": 10**7}, 4),
        ({"n_estimators": 10**30, "max_memory_mb": None}, 4),
        ({"n_estimators": 10**6}, 4),
        ({"n_estimators": 10**6, "max_memory_mb": None}, 4),
        ({"n_estimators": 20_000}, 20_000),
    ],
)
def test_too_many_trees_are_refused_at_once(params, width):
    X, y = streams.classes(20, width=width)
    with refused("n_estimators"):
        SGTClassifier(**params).fit(X, y)
    with refused("n_estimators"):
        SGTClassifier(**params).partial_fit(X, y, [0, 1])


def test_too_many_classes_and_predictions_are_refused():
    X, y = streams.classes(20)
    model = SGTClassifier().partial_fit(X, y, range(2000))
    model.predict(X)
    with refused("fewer rows"):
        model.predict(np.zeros((200_000, 4)))
    with refused("fewer classes"):
        model.partial_fit(X, y, np.arange(10**6 + 1))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["learning_rate", "l2_regularization", "split_cost"])
@pytest.mark.parametrize("estimator", [SGTClassifier, SGTRegressor])
def test_a_huge_factor_is_refused_or_harmless(estimator, name):
    X, y = streams.classes(1500)
    with (
        pytest.raises(ValueError, match=name)
        if name == "learning_rate"
        else nullcontext()
    ):
        model = estimator(n_estimators=2, max_epochs=1, **{name: 1e308}).fit(X, y)
        assert model.n_nodes_ == 2
        assert np.isfinite(model.predict(X)).all()


@pytest.mark.parametrize(
    ("value", "count"), [(1, 1), (3, 3), (99, 7), (1.0, 7), (0.5, 4)]
)
def test_an_integer_max_features_is_a_count_and_a_float_a_share(value, count):
    X, y = streams.values(100, width=7)
    model = SGTRegressor(n_estimators=3, max_features=value).partial_fit(X, y)
    used = np.unpackbits(model._stream.booster.forest.subsets, axis=1)
    assert used.sum(axis=1).tolist() == [count] * 3


def test_one_feature_cannot_become_all_in_a_stream():
    X, y = streams.values(100)
    model = (
        SGTRegressor(n_estimators=1, max_features=1).partial_fit(X, y).partial_fit(X, y)
    )
    with pytest.raises(ValueError, match="max_features cannot change"):
        model.set_params(max_features=1.0).partial_fit(X, y)
