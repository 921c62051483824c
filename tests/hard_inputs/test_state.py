"""Seeds, threads, parameters and failed calls: nothing is ignored or leaks."""

import pickle
import random
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from sklearn.base import clone
from skorch.callbacks import Callback

from tests.discovery import NAMES, NETS, STREAMING, feed, quick, response, taking
from tests.hard_inputs.tools import OLD_SOLVER_OPTIONS, also, each, setup


@each(NAMES)
def test_a_seed_gives_one_model_and_globals_are_left_alone(name):
    def global_state():
        numpy_state = np.random.get_state()[1:3]  # noqa: NPY002
        torch_state = torch.get_rng_state().tolist(), torch.get_num_threads()
        return random.getstate(), numpy_state[0].tolist(), numpy_state[1], torch_state

    model, X, y = setup(name, dropout=0.2)
    before = global_state()
    expected = response(model.fit(X, y), X)
    quick(name, random_state=None).fit(X, y)
    assert global_state() == before

    def fit_and_predict(n_jobs):
        own = quick(name, dropout=0.2, n_jobs=n_jobs).fit(X, y)
        return response(own, X), response(model, X)

    with ThreadPoolExecutor(3) as threads:
        for outputs in threads.map(fit_and_predict, [None, 2, 2]):
            assert_array_equal(outputs, [expected, expected])


@each(NAMES)
def test_fitting_is_silent_unless_verbose(name, capsys):
    model, X, y = setup(name, 101, batch_size=100, max_epochs=20)
    X[:, 4] = 3
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", OLD_SOLVER_OPTIONS)
        assert np.isfinite(response(model.fit(X, y), X)).all()
    assert capsys.readouterr() == ("", "")
    if "verbose" in model.get_params():
        model.set_params(verbose=True).fit(X, y)
        assert "|" in capsys.readouterr().err


@each(NAMES)
def test_a_failed_fit_leaves_the_model_as_it_was(name):
    model, X, y = setup(name)
    before = response(model.fit(X, y), X)
    for bad_X, bad_y, cause in [
        (np.full((150, 3), np.inf), y, "inf"),
        (X[:, :3], y[1:], "inconsistent"),
        (X[:, :3], np.full(150, np.nan), "NaN"),
    ]:
        with pytest.raises(ValueError, match=cause):
            model.fit(bad_X, bad_y)
        assert_array_equal(response(model, X), before)


@each(NAMES)
def test_every_parameter_is_checked_and_named(name):
    model, X, y = setup(name)
    for parameter in model.get_params(deep=False):
        with pytest.raises((ValueError, TypeError), match=parameter):
            clone(model).set_params(**{parameter: 1j}).fit(X, y)


@each(NETS)
@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_without_a_gpu(name):
    model, X, y = setup(name, device="cuda")
    with pytest.raises((ValueError, RuntimeError), match="GPU"):
        model.fit(X, y)


@each(STREAMING)
def test_predicting_in_another_thread_does_not_change_what_is_learned(name):
    model, X, y = setup(name, 1500, dropout=0.2)
    serial, done = clone(model), threading.Event()
    first, *later = np.split(np.arange(1500), 5)
    for rows in (first, *later):
        feed(serial, X[rows], y[rows])
    feed(model, X[first], y[first])

    def keep_predicting():
        while not done.is_set():
            assert np.isfinite(response(model, X[:20])).all()

    with ThreadPoolExecutor(1) as thread:
        predicting = thread.submit(keep_predicting)
        try:
            for rows in later:
                feed(model, X[rows], y[rows])
        finally:
            done.set()
        predicting.result()
    assert_array_equal(response(model, X), response(serial, X))


@each(also(NETS, STREAMING))
@pytest.mark.filterwarnings("ignore:.*[Ff]rozen")
def test_frozen_weights_stay_frozen_also_after_saving(name):
    def matrices(model):
        return [p for p in model.module_.parameters() if p.ndim == 2]

    model, X, y = setup(name, max_norm=0.5, max_gain=0.5)
    first = matrices(feed(model, X, y))[0].requires_grad_(False).mul_(3)
    before = [weight.detach().clone() for weight in matrices(model)]
    for each_model in (pickle.loads(pickle.dumps(model)), model):
        after = matrices(feed(each_model, X, y))
        assert torch.equal(after[0], before[0])
        assert not torch.equal(after[-1], before[-1])
    assert first is after[0]


@each(also(NETS, STREAMING))
def test_callbacks_that_are_set_between_chunks_run(name):
    class Stop(Callback):
        def on_epoch_begin(self, net, **kwargs):
            raise LookupError("the callback ran")

    model, X, y = setup(name)
    with pytest.raises(LookupError, match="the callback ran"):
        feed(feed(model, X, y).set_params(callbacks=[Stop()]), X, y)


@each(also(taking("n_jobs"), STREAMING))
@pytest.mark.parametrize("n_jobs", [None, 2])
def test_a_clusters_backend_is_not_asked_again_and_again(name, n_jobs):
    asked = []

    class Cluster(joblib.parallel.ThreadingBackend):
        default_n_jobs = -1

        def effective_n_jobs(self, n_jobs):
            asked.append(n_jobs)
            return 2

    model, X, y = setup(name, 3000, n_jobs=n_jobs, n_estimators=4, max_epochs=1)
    with joblib.parallel_config(backend=Cluster()):
        model.fit(X, y)
    assert len(asked) < 20
