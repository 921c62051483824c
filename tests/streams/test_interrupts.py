"""Signals and other exceptions in the middle of a chunk, for stacks and their trees."""

import pickle
import signal

import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

from sklip._sgt.booster import Booster
from tests.streams.tools import plane, run, stack

X, y = plane("regression", 3000)
each_model = pytest.mark.parametrize(
    "model", [stack("regression"), stack("regression").trees], ids=["stack", "trees"]
)


def time_out(*_):
    raise TimeoutError


def follow_with(patch, name, action):
    """Call `action` after each call of a method of the trees."""
    method = getattr(Booster, name)
    patch.setattr(Booster, name, lambda *args: (method(*args), action())[0])


@each_model
@pytest.mark.parametrize("step", ["follow", "learn"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_handler_that_raises_leaves_a_prefix(model, step, number, monkeypatch):
    model = clone(model).set_params(random_state=0)
    expected = run(clone(model), X, y)
    model.partial_fit(X[:1100], y[:1100])
    usual = signal.signal(number, time_out)
    try:
        with monkeypatch.context() as patch:
            follow_with(patch, step, lambda: signal.raise_signal(number))
            with pytest.raises(TimeoutError):
                model.partial_fit(X[1100:], y[1100:])
    finally:
        assert signal.signal(number, usual) is time_out
    done = model._stream.champion.forest.clock + model._stream.n_pending
    assert 1100 < done < 2000
    assert_array_equal(run(model, X[done:], y[done:]), expected[done:])


@each_model
def test_any_other_exception_leaves_a_model_that_refuses_use(model, monkeypatch):
    model = clone(model).partial_fit(X[:1100], y[:1100])
    with monkeypatch.context() as patch:
        follow_with(patch, "learn", time_out)
        with pytest.raises(TimeoutError):
            model.partial_fit(X[1100:], y[1100:])
    for use in model.partial_fit, model.score, lambda *_: pickle.dumps(model):
        with pytest.raises(RuntimeError, match="TimeoutError was raised while"):
            use(X, y)
    assert model.fit(X[:500], y[:500]).score(X, y) > 0.5
