"""Exported graphs in ONNX Runtime, in a process without sklip, beside their models."""

import pickle
import subprocess
import sys
import timeit

import _tables
import numpy as np
from _harness import Table, main
from threadpoolctl import threadpool_limits

import sklip

N_ROWS = 10_000
SERVER = """
import pickle, sys, time, timeit
sys.modules["sklip"] = sys.modules["torch"] = None
import onnxruntime
graph, columns = pickle.load(sys.stdin.buffer)
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
start = time.perf_counter()
session = onnxruntime.InferenceSession(graph, options)
print(time.perf_counter() - start)
for feeds, n in ({k: v[:1] for k, v in columns.items()}, 100), (columns, 1):
    run = lambda: session.run(["probabilities"], feeds)
    print(min(timeit.repeat(run, number=n, repeat=5)) / n)
"""


def _seconds(model, X, n):
    return min(timeit.repeat(lambda: model.predict_proba(X), number=n, repeat=5)) / n


def speed(options):
    """Time one row and many of a table with numbers, categories and gaps."""
    data, rows = _tables.split("adult", options.data, N_ROWS), []
    X, text = data.X, data.X.select_dtypes("category").columns
    columns = {k: X[k].to_numpy(float) for k in X.columns.difference(text)}
    columns |= {k: X[k].astype(object).fillna("").to_numpy(object) for k in text}
    for name in "SGTClassifier", "LCCMLPClassifier", "SGTNetwork":
        with threadpool_limits(1):
            model = getattr(sklip, name)(random_state=0).fit(X, data.y)
            event = X[:1].to_dict("records")
            own = _seconds(model, event, 100), _seconds(model, X, 1)
        graph = sklip.to_onnx(model, data.X_test).SerializeToString()
        command, given = [sys.executable, "-c", SERVER], pickle.dumps((graph, columns))
        load, *served = map(
            float, subprocess.check_output(command, input=given).split()
        )
        times = np.array([own, served]).T * [[1e6], [1e3]]
        cells = (f"{one:,.0f}" for one in times.ravel())
        rows.append([name, *cells, f"{len(graph) / 1e6:.1f}", f"{load:.2f}"])
    header = [
        *("Model", "One row, µs: sklip", "One row, µs: ONNX"),
        *(f"{N_ROWS:,} rows, ms: sklip", f"{N_ROWS:,} rows, ms: ONNX"),
        *("File, MB", "Loading, s"),
    ]
    method = (
        f"Default models of {N_ROWS:,} rows of adult, with {X.shape[1]} columns. The "
        "best of five runs on one thread. sklip gets one row as a dict, and many as a "
        "frame. ONNX Runtime gets an array for each column, with categories as strings."
    )
    return Table(header, rows, method)


if __name__ == "__main__":
    main("serving", [speed])
