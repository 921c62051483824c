from numpy.testing import assert_array_equal

from sklip import SGTClassifier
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
