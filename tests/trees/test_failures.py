"""What is left of a model after Ctrl-C, a failing loss or too little memory."""

import pickle
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sklip import SGTClassifier, SGTRegressor
from sklip._forest import forest
from sklip.trees import _stream, export_text
from tests.trees import streams
from tests.trees.test_losses import Squared


class NotBelow(Squared):
    def __init__(self, least):
        self.least = least

    def gradient(self, y, raw):
        return np.where(y < self.least, np.nan, raw - y)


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
    model = SGTRegressor(categorical_features=[3]).partial_fit(X[:1000], y[:1000])
    press_ctrl_c(monkeypatch, forest, kernel, after=20)
    with pytest.raises(KeyboardInterrupt):
        model.partial_fit(X[1000:], y[1000:])
    done = model._stream.champion.forest.clock
    prefix = SGTRegressor(categorical_features=[3]).partial_fit(X[:done], y[:done])
    assert 1000 < done < len(X)
    assert export_text(model) == export_text(prefix)
    model = pickle.loads(pickle.dumps(model)).partial_fit(X[done:], y[done:])
    prefix.partial_fit(X[done:], y[done:])
    assert_array_equal(model.predict(X), prefix.predict(X))


@pytest.mark.usefixtures("keyboard")
def test_ctrl_c_at_the_end_of_the_warm_up_keeps_the_waiting_rows(monkeypatch):
    X, y = streams.values(1500)
    model = SGTRegressor().partial_fit(X[:900], y[:900])
    before = model.predict(X)
    press_ctrl_c(monkeypatch, _stream, "block_size", after=3)
    with pytest.raises(KeyboardInterrupt):
        model.partial_fit(X[900:], y[900:])
    assert_array_equal(model.predict(X), before)


@pytest.mark.usefixtures("keyboard")
def test_ctrl_c_stops_fit_at_once_and_keeps_the_old_model(monkeypatch):
    X, y = streams.classes(2000)
    model = SGTClassifier(max_epochs=1).fit(X, y)
    before = model.predict_proba(X)
    calls = press_ctrl_c(monkeypatch, forest, "accumulate", after=5)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(max_epochs=10**6).fit(X, 1 - y)
    assert len(calls) == 5
    assert_array_equal(model.predict_proba(X), before)


@pytest.mark.parametrize("n_rows", [500, 2000])
def test_a_rejected_chunk_does_not_install_its_loss(n_rows):
    X, y = streams.values(4000)
    model = SGTRegressor(loss=(good := Squared())).partial_fit(X[:n_rows], y[:n_rows])
    before = model.predict(X)
    with pytest.raises(ValueError, match="NaN or infinity"):
        model.set_params(loss=NotBelow(np.inf)).partial_fit(X[n_rows:], y[n_rows:])
    assert_array_equal(model.predict(X), before)
    model.set_params(loss=good).partial_fit(X[n_rows:], y[n_rows:])
    expected = SGTRegressor(loss=good).partial_fit(X, y)
    assert_array_equal(model.predict(X), expected.predict(X))


def test_a_row_that_breaks_the_loss_costs_a_large_model_no_statistics():
    X, y = streams.values(14_000, width=60)
    model = SGTRegressor(loss=NotBelow(-100)).partial_fit(X[:10_000], y[:10_000])
    untouched = pickle.loads(pickle.dumps(model))
    assert model.memory_mb_ > 5
    with pytest.raises(ValueError, match="y=-999"):
        model.partial_fit(X[:1000], np.append(y[:999], -999))
    for one in model, untouched:
        one.partial_fit(X[10_000:], y[10_000:])
    assert_array_equal(model.predict(X), untouched.predict(X))


def test_a_row_without_weight_never_reaches_the_loss():
    X, y = streams.values(1500)
    model = SGTRegressor(loss=NotBelow(-100)).partial_fit(X, y)
    assert model.partial_fit(X[:2], [1, -999], [1, 0]).score(X, y) > 0.8


def test_a_limit_too_small_for_any_split_is_reported():
    X, y = streams.classes(1500, width=400)
    model = SGTClassifier(max_memory_mb=1, max_bins=64)
    message = r"need up to 2 MB, and max_memory_mb leaves them 0\.\d+ MB"
    with pytest.raises(MemoryError, match=message):
        model.fit(X, y)
    with pytest.warns(UserWarning, match=message):
        model.partial_fit(X, y, [0, 1])


def test_a_stream_may_be_learned_outside_the_main_thread():
    X, y = streams.values(2000)
    with ThreadPoolExecutor(1) as pool:
        model = pool.submit(SGTRegressor().partial_fit, X, y).result()
    assert_array_equal(model.predict(X), SGTRegressor().partial_fit(X, y).predict(X))
