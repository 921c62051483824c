"""Saved state: plain, versioned, and enough to continue a stream."""

import copy
import io
import pickle

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import sklip
from sklip._base.saving import FORMAT_VERSION
from tests.discovery import (
    ESTIMATORS,
    MODULES,
    STREAMING,
    feed,
    quick,
    response,
    sample,
)


class Recorder(pickle.Unpickler):
    """Lists the classes and functions that a pickle names."""

    def __init__(self, data):
        super().__init__(io.BytesIO(data))
        self.named = set()

    def find_class(self, module, name):
        self.named.add((module, name))
        return super().find_class(module, name)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_pickle_names_only_public_parts_of_sklip_and_nothing_of_torch(name):
    model = quick(name)
    X, y = sample(model)
    recorder = Recorder(pickle.dumps(model.fit(X, y)))
    assert_array_equal(response(recorder.load(), X), response(model, X))
    assert ("sklip", name) in recorder.named
    for module, attribute in recorder.named:
        assert not module.startswith(("skorch", "numba", "torch"))
        if module.startswith("sklip"):
            assert module in MODULES
            assert not attribute.startswith("_")


@pytest.mark.parametrize("name", ESTIMATORS)
def test_skops_saves_a_model_without_pickle(name):
    import skops.io

    model = quick(name)
    X, y = sample(model)
    saved = skops.io.dumps(model.fit(X, y))
    trusted = skops.io.get_untrusted_types(data=saved)
    assert {one.partition(".")[0] for one in trusted} <= {"scipy", "sklearn", "sklip"}
    loaded = skops.io.loads(saved, trusted=trusted)
    assert_array_equal(response(loaded, X), response(model, X))


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_model_loads_from_a_read_only_map(name, tmp_path):
    model = quick(name)
    X, y = sample(model)
    joblib.dump(model.fit(X, y), tmp_path / "model")
    loaded = joblib.load(tmp_path / "model", mmap_mode="r")
    assert_array_equal(response(loaded, X), response(model, X))
    if name in STREAMING:
        assert_array_equal(
            response(feed(loaded, X, y), X), response(feed(model, X, y), X)
        )


@pytest.mark.parametrize("name", STREAMING)
@pytest.mark.parametrize("seed", range(2))
def test_saving_in_mid_stream_changes_nothing(name, seed):
    steady, saved = (quick(name, dropout=0.1, norm=2) for _ in range(2))
    X, y = sample(steady, 2500, seed)
    cuts = np.sort(np.random.default_rng(seed).choice(np.arange(1, 2500), 4, False))
    for rows in np.split(np.arange(2500), cuts):
        feed(steady, X[rows], y[rows])
        saved = pickle.loads(pickle.dumps(feed(saved, X[rows], y[rows])))
    assert_array_equal(response(saved, X), response(steady, X))


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_newer_format_is_refused(name, monkeypatch):
    model = quick(name)
    model.fit(*sample(model))
    with monkeypatch.context() as patch:
        patch.setattr("sklip._base.saving.FORMAT_VERSION", FORMAT_VERSION + 1)
        data = pickle.dumps(model)
    with pytest.raises(ValueError, match="newer sklip"):
        pickle.loads(data)


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("is_fitted", [False, True])
def test_a_state_that_lacks_a_parameter_is_refused(name, is_fitted):
    model = quick(name)
    state = (model.fit(*sample(model)) if is_fitted else model).__getstate__()
    for key in model.get_params(deep=False):
        short = {k: v for k, v in state.items() if k != key}
        with pytest.raises(ValueError, match=f"truncated or damaged: it lacks '{key}'"):
            object.__new__(type(model)).__setstate__(short)


class Extended(sklip.MLkNN):
    def __init__(self, n_neighbors=3, extra=None):
        self.n_neighbors, self.extra = n_neighbors, extra


class WithProperty(sklip.MLkNN):
    @property
    def n_jobs(self):
        return self._threads

    @n_jobs.setter
    def n_jobs(self, value):
        self._threads = value


class SavedWithoutItsCache(sklip.MLkNN):
    def __getstate__(self):
        return {k: v for k, v in super().__getstate__().items() if k != "memory"}

    def __setstate__(self, state):
        super().__setstate__(state)
        self.memory = None


def test_a_subclass_needs_only_the_parameters_that_it_takes_from_sklip():
    older = Extended()
    del older.extra
    assert vars(copy.copy(older)) == {"n_neighbors": 3}
    del older.n_neighbors
    with pytest.raises(ValueError, match="it lacks 'n_neighbors'"):
        copy.copy(older)
    assert copy.copy(WithProperty(n_jobs=2)).n_jobs == 2
    assert copy.copy(SavedWithoutItsCache(memory="cache")).memory is None
