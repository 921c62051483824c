"""Seeds, threads, parameters and failed calls: nothing is ignored or leaks."""

import random
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from sklearn.base import clone

from tests.discovery import NAMES, NETS, quick, response
from tests.hard_inputs.tools import OLD_SOLVER_OPTIONS, each, setup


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
