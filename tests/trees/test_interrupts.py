import pickle
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sklip import SGTClassifier, SGTRegressor
from sklip._sgt.booster import Booster
from sklip._sgt.forest import forest
from sklip.trees import export_text
from tests.trees import streams


def press_ctrl_c(monkeypatch, module, name, after):
    """Send the signal as a function returns for the `after`-th time."""
    function, calls = getattr(module, name), []

    def pressed(*args):
        result = function(*args)
        calls.append(None)
        if len(calls) == after:
            signal.raise_signal(signal.SIGINT)
        return result

    monkeypatch.setattr(module, name, pressed)
    return calls


@pytest.fixture
def keyboard():
    """Give Ctrl-C its usual meaning, which a background job lacks."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


@pytest.mark.usefixtures("keyboard")
@pytest.mark.parametrize("kernel", ["accumulate", "apply_changes"])
def test_ctrl_c_in_a_stream_leaves_the_model_of_a_prefix(monkeypatch, kernel):
    X, y = streams.values(6000)
    X[:, 3] = np.arange(len(X)) // 1100 + (y > 3)
    model = SGTRegressor(n_estimators=1, categorical_features=[3]).partial_fit(
        X[:1000], y[:1000]
    )
    press_ctrl_c(monkeypatch, forest, kernel, after=5)
    with pytest.raises(KeyboardInterrupt):
        model.partial_fit(X[1000:], y[1000:])
    done = model._stream.champion.forest.clock
    prefix = SGTRegressor(n_estimators=1, categorical_features=[3]).partial_fit(
        X[:done], y[:done]
    )
    assert 1000 < done < len(X)
    assert export_text(model) == export_text(prefix)
    model = pickle.loads(pickle.dumps(model)).partial_fit(X[done:], y[done:])
    prefix.partial_fit(X[done:], y[done:])
    assert_array_equal(model.predict(X), prefix.predict(X))


@pytest.mark.usefixtures("keyboard")
def test_ctrl_c_at_the_end_of_the_warm_up_keeps_the_waiting_rows(monkeypatch):
    X, y = streams.values(1500)
    model = SGTRegressor(n_estimators=1).partial_fit(X[:900], y[:900])
    expected = SGTRegressor(n_estimators=1).partial_fit(X[:1000], y[:1000]).predict(X)
    press_ctrl_c(monkeypatch, Booster, "learn", after=3)
    with pytest.raises(KeyboardInterrupt):
        model.partial_fit(X[900:], y[900:])
    assert_array_equal(model.predict(X), expected)


@pytest.mark.usefixtures("keyboard")
def test_ctrl_c_stops_fit_at_once_and_keeps_the_old_model(monkeypatch):
    X, y = streams.classes(2000)
    model = SGTClassifier(n_estimators=1, max_epochs=1).fit(X, y)
    before = model.predict_proba(X)
    calls = press_ctrl_c(monkeypatch, forest, "accumulate", after=5)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(max_epochs=10**6).fit(X, 1 - y)
    assert len(calls) == 5
    assert_array_equal(model.predict_proba(X), before)


def test_a_stream_may_be_learned_outside_the_main_thread():
    X, y = streams.values(2000)
    with ThreadPoolExecutor(1) as pool:
        model = pool.submit(SGTRegressor(n_estimators=1).partial_fit, X, y).result()
    assert_array_equal(
        model.predict(X), SGTRegressor(n_estimators=1).partial_fit(X, y).predict(X)
    )


@pytest.mark.usefixtures("keyboard")
def test_a_handler_that_does_not_raise_is_called_once_and_learning_goes_on(monkeypatch):
    X, y = streams.values(5000)
    expected, calls = SGTRegressor(n_estimators=1).partial_fit(X, y).predict(X), []
    usual = signal.signal(signal.SIGINT, lambda *args: calls.append(args))
    press_ctrl_c(monkeypatch, forest, "accumulate", after=40)
    try:
        assert_array_equal(
            SGTRegressor(n_estimators=1).partial_fit(X, y).predict(X), expected
        )
    finally:
        signal.signal(signal.SIGINT, usual)
    assert len(calls) == 1
