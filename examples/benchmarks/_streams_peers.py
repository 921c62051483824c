"""The peers of `bench_streams.py`. With --cache, each runs once on each stream."""

import functools
import time

import _streams_data as data
import _streams_moa as moa
import numpy as np
import pandas as pd
from joblib import Memory

RIVER_ROWS = 2000
WINDOW = 5000


def _cached(run):
    @functools.wraps(run)
    def cached(*arguments, options):
        memory = Memory(options.extra.cache, verbose=0)
        return memory.cache(run, ignore=["options"])(*arguments, options=options)

    return cached


@_cached
def moa_learner(learner, stream, seed, options):
    """Return the error in % or the absolute error, and the CPU seconds a row."""
    return moa.test_then_train(learner, *data.load(stream, seed, options))


@_cached
def river_seconds(stream, seed, options):
    """Return the CPU seconds a row of river's forest, while its trees are small."""
    from river.forest import ARFClassifier

    X, y = data.load(stream, seed, options)
    X, y = X.iloc[:RIVER_ROWS], y[:RIVER_ROWS].tolist()
    nominal = [j for j, kind in enumerate(X.dtypes) if kind == "category"]
    codes = X.apply(lambda c: c.cat.codes if c.dtype == "category" else c)
    # Integer keys and plain floats are river's fastest form.
    rows = [dict(enumerate(row)) for row in codes.to_numpy(float).tolist()]
    forest = ARFClassifier(moa.MEMBERS, nominal_attributes=nominal, seed=seed)
    start = time.process_time()
    for row, label in zip(rows, y, strict=True):
        forest.predict_one(row)
        forest.learn_one(row, label)
    return (time.process_time() - start) / len(y)


@_cached
def lightgbm_on_window(stream, seed, size, window, options):
    """Return the classes predicted for each chunk but the first, from earlier rows."""
    from lightgbm import LGBMClassifier

    X, y = data.load(stream, seed, options)
    X, predicted = pd.DataFrame(X).set_axis(range(X.shape[1]), axis=1), []
    for start in range(size, len(y), size):
        recent = slice(max(start - window, 0), start)
        model = LGBMClassifier(n_jobs=1, verbose=-1, random_state=seed)
        model.fit(X.iloc[recent], y[recent])
        predicted.append(model.predict(X.iloc[start : start + size]))
    return np.concatenate(predicted)
