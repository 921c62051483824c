"""Predicting and saving in one thread while another learns."""

import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.discovery import feed, response, sample
from tests.nets._core.models import NETS, fixed


@pytest.fixture
def _frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.usefixtures("_frequent_switches")
@pytest.mark.parametrize("name", [n for n in NETS if not n.endswith("CV")])
def test_other_threads_see_only_the_models_of_a_serial_run(name):
    model, serial = (fixed(name, dropout=0.2, batch_norm=True) for _ in range(2))
    X, y = sample(model)
    expected = [response(feed(serial, X, y), X) for _ in range(5)]
    done, seen = threading.Event(), []

    def watch(get_model):
        while not (seen and done.is_set()):
            seen.append(response(get_model(), X))

    feed(model, X, y)
    with ThreadPoolExecutor(2) as pool:
        getters = (lambda: model, lambda: pickle.loads(pickle.dumps(model)))
        watchers = [pool.submit(watch, getter) for getter in getters]
        try:
            for _ in range(4):
                feed(model, X, y)
        finally:
            done.set()
    assert [one.exception() for one in watchers] == [None, None]
    assert_array_equal(response(model, X), expected[-1])
    assert seen
    assert all(any(np.array_equal(a, b) for b in expected) for a in seen)
