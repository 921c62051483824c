import gc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sklip import SGTClassifier
from sklip._base import locks
from tests.trees import streams


class Shared:
    @locks.reads
    def read(self, task):
        return task()

    @locks.writes
    def write(self, task):
        return task()


def test_readers_run_together_and_a_writer_waits_for_them():
    shared, inside, leave = Shared(), threading.Barrier(3), threading.Event()
    with ThreadPoolExecutor(3) as pool:
        for _ in range(2):
            pool.submit(shared.read, lambda: (inside.wait(10), leave.wait(10)))
        inside.wait(10)
        writer = pool.submit(shared.write, partial(shared.read, leave.is_set))
        with pytest.raises(TimeoutError):
            writer.result(0.05)
        leave.set()
        assert writer.result(10)
    key = id(shared)
    del shared
    gc.collect()
    assert key not in locks._LOCKS


def test_predictions_beside_learning_are_those_of_whole_chunks():
    X, y = streams.classes(6000, n_classes=3)
    y[:3000] %= 2

    def learn(model):
        for first in range(0, len(y), 300):
            rows = slice(first, first + 300)
            yield model.partial_fit(X[rows], y[rows], np.unique(y[: first + 300]))

    params = {"n_estimators": 3, "drift": True, "random_state": 0}
    serial = [one.predict_proba(X[:200]) for one in learn(SGTClassifier(**params))]
    steps, seen = learn(model := SGTClassifier(**params)), []
    next(steps)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(1) as pool:
            learning = pool.submit(list, steps)
            while not learning.done():
                seen.append(model.predict_proba(X[:200]).tobytes())
    finally:
        sys.setswitchinterval(interval)
    learning.result()
    assert set(seen) <= {one.tobytes() for one in serial}
    assert_array_equal(model.predict_proba(X[:200]), serial[-1])
