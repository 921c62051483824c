import pytest
from joblib import cpu_count, parallel_config
from joblib.parallel import ThreadingBackend
from numpy.testing import assert_array_equal

from sklip import SGTClassifier
from sklip._sgt.forest.threads import Threads
from tests.trees import streams


def test_threads_give_the_same_model():
    X, y = streams.classes(20_000, n_classes=4)
    one, three = (
        SGTClassifier(n_estimators=10, n_jobs=n_jobs, random_state=0, max_memory_mb=8)
        .partial_fit(X, y, range(4))
        .predict_proba(X)
        for n_jobs in (1, 3)
    )
    assert_array_equal(one, three)


@pytest.mark.parametrize("n_jobs", [None, 2, -1, -(10**6)])
def test_threads_ignore_the_backend_of_joblib(n_jobs):
    class Cluster(ThreadingBackend):
        def effective_n_jobs(self, n_jobs):
            raise AssertionError("The scheduler was asked.")

    with (
        parallel_config(Cluster(nesting_level=0), n_jobs=64),
        Threads(n_jobs) as threads,
    ):
        ranges = threads.map(range, 1000, 10**6)
    assert len(ranges) == {2: 2, -1: cpu_count()}.get(n_jobs, 1)
