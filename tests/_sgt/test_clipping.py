import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sklip import SGTRegressor
from tests.trees import streams

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("loss", streams.LOSSES)
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_one_wild_target_does_no_harm(method, loss):
    X, y = streams.values(6000)
    y, model = np.abs(y), SGTRegressor(loss=loss, max_epochs=3, random_state=0)
    model.set_params(n_estimators=5, n_bags=2)
    clean = getattr(model, method)(X, y).score(X, y)
    for row, value in (0, 1e300), (500, 1e12), (3000, 1e4):
        dirty = np.where(np.arange(len(y)) == row, value, y)
        model = SGTRegressor(**model.get_params())
        assert getattr(model, method)(X, dirty).score(X, y) > clean - 0.01


@pytest.mark.parametrize("row", [0, 999, 3000])
def test_a_wild_target_spares_offsets_in_any_chunks_and_the_other_target(row):
    X, y = streams.values(4000)
    Y = np.column_stack([y, X[:, 2]])
    dirty, model = Y.copy(), SGTRegressor(random_state=0, drift=True)
    dirty[row, 0] = -1e300
    error = np.abs(model.test_then_train(X, dirty) - Y)
    assert (error[3001:].mean(axis=0) < [0.4, 0.05]).all()
    assert error[20:].max() < 10
    pieces = streams.feed(
        SGTRegressor(random_state=0, drift=True), X, dirty, [1, 2, 999, 1000, 3001]
    )
    assert_array_equal(pickle.loads(pickle.dumps(pieces)).predict(X), model.predict(X))


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_rare_large_targets_are_learned(method):
    X, y = streams.values(20_000)
    y = np.where(X[:, 2] > 0.97, 1e6 + 1e4 * y, 0)
    model = getattr(SGTRegressor(max_epochs=3, random_state=0), method)(X, y)
    assert model.score(X, y) > 0.7


@pytest.mark.parametrize("loss", ["absolute_error", "huber"])
def test_robust_losses_take_many_huge_targets(loss):
    X, y = streams.values(10_000)
    dirty = np.where(np.arange(len(y)) % 50 == 3, 1e12, y)
    assert (
        SGTRegressor(random_state=0, loss=loss).partial_fit(X, dirty).score(X, y) > 0.9
    )


def test_targets_beyond_the_limit_are_refused_unless_one_stands_alone():
    X, y = streams.values(100)
    for model, rows in (
        (SGTRegressor(random_state=0), 5),
        (SGTRegressor(random_state=0, loss=streams.Squared()), 100),
    ):
        with pytest.raises(ValueError, match=r"limit is 1e\+70"):
            model.fit(X[:rows], np.append(y[: rows - 1], 1e80))
    model = SGTRegressor(random_state=0).partial_fit(X[:1], [1e80])
    for rows in 1, 100:
        with pytest.raises(ValueError, match=r"limit is 1e\+70"):
            model.partial_fit(X[:rows], 1e80 * y[:rows])
