"""Print the kernels that a service compiles or loads only after its first calls."""

import gc
import pickle
import sys

import numpy as np
from numba.core.dispatcher import Dispatcher
from sklearn.base import is_classifier

from sklip import (
    SGTClassifier,
    SGTRegressor,
    StreamStackingClassifier,
    StreamStackingRegressor,
)

# The simplest come first, so that none gets its kernels from one before it.
MODELS = [
    SGTClassifier(n_estimators=1),
    SGTRegressor(n_estimators=5, loss="poisson", drift=True),
    SGTClassifier(n_estimators=5, drift=True),
    StreamStackingClassifier(),
    StreamStackingRegressor(),
]
KERNELS = [one for one in gc.get_objects() if issubclass(type(one), Dispatcher)]


def signatures():
    return {(one.__name__, str(types)) for one in KERNELS for types in one.signatures}


def serve(model):
    """Go through a late category, field and class, a drift and a checkpoint."""
    rng, first, at = np.random.default_rng(0), None, 0
    model.set_params(random_state=0)
    for size in [1, 1, 3, 40, 1000, 1, 2000, 1, 700, 2, 1500, 1, 900, 5, 1]:
        x, at = rng.normal(size=size), at + size
        events = [{"x": value, "time": at} for value in x.tolist()]
        for event in events if at > 1100 else ():
            event |= {"shop": f"s{rng.integers(300)}", "flag": rng.random() < 0.01}
        y = np.where((x > 1.5) & (at > 5000), 2, (x > 0) ^ (at > 3100))
        params = {"classes": range(2 + (at > 5000))} if is_classifier(model) else {}
        if size > 1:
            weight = np.arange(size) % 5 > 0
            model.test_then_train(events, y, sample_weight=weight, **params)
        else:
            model.partial_fit(events, y, **params)
        model.predict(events)
        first = first or signatures()
        (model.predict_proba if is_classifier(model) else model.predict_interval)(
            events
        )
        model = pickle.loads(pickle.dumps(model))
    assert len(model.drift_points_) or not getattr(model, "drift", True)
    return signatures() - first


if __name__ == "__main__":
    for number in sys.argv[1:] or range(len(MODELS)):
        print(sorted(serve(MODELS[int(number)])))
