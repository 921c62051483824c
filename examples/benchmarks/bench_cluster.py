"""Trees on Dask tables: sorted partitions, a second worker, and memory."""

import contextlib
import logging
import os
import tempfile
import time

import _data
import _harness
import _memory
import dask.dataframe as dd
import numpy as np
import pandas as pd
from _harness import Options, Table
from distributed import Client, LocalCluster
from sklearn.base import clone
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error
from sklearn.model_selection import train_test_split

from sklip import SGTClassifier, SGTRegressor

N_PARTITIONS, N_SEEDS = 16, 3
FILE_ROWS, N_COLUMNS, TIMED_ROWS, CAP = 250_000, 8, 1_000_000, 1.3e9


def _in_memory(model, X, y):
    return model.fit(X, y)


def _on_dask(model, X, y):
    X, y = X.reset_index(drop=True), y.reset_index(drop=True)
    return model.fit(dd.from_pandas(X, N_PARTITIONS), dd.from_pandas(y, N_PARTITIONS))


def _in_chunks(model, X, y):
    options = {"classes": [False, True]} if y.dtype == bool else {}
    for at in np.array_split(np.arange(len(y)), N_PARTITIONS):
        model.partial_fit(X.iloc[at], y.iloc[at], **options)
    return model


def order(options: Options) -> Table:
    """Sorted partitions against `fit` in memory."""
    frame = _data.read_frame("flights", options.data).dropna(subset="arr_delay")
    X, delay = frame.drop(columns=["arr_delay", "dep_delay"]), frame["arr_delay"]
    X, X_test, delay, truth = train_test_split(X, delay, random_state=0)
    orders = {
        "shuffled": np.arange(len(X)),
        "by time": np.argsort(X["departure"].to_numpy(), kind="stable"),
        "by target": np.argsort(delay.to_numpy(), kind="stable"),
    }

    def scores(learn, at, seed):
        X_sorted, y = X.iloc[at], delay.iloc[at]
        late = learn(SGTClassifier(random_state=seed), X_sorted, y > 15)
        p = late.predict_proba(X_test)[:, 1]
        minutes = learn(SGTRegressor(random_state=seed), X_sorted, y).predict(X_test)
        error = root_mean_squared_error(truth, minutes)
        return roc_auc_score(truth > 15, p), log_loss(truth > 15, p), error

    rows, base = [], None
    for name, learn, key in [
        ("``fit`` in memory", _in_memory, "shuffled"),
        ("``fit`` on Dask", _on_dask, "by time"),
        ("``fit`` on Dask", _on_dask, "by target"),
        ("``partial_fit``", _in_chunks, "by time"),
        ("``partial_fit``", _in_chunks, "by target"),
    ]:
        found = np.array([scores(learn, orders[key], seed) for seed in range(N_SEEDS)])
        base = found.mean(axis=0) if base is None else base
        cells = map(_harness.spread, found.T, (3, 4, 2))
        ratios = (f"{ratio:.3f}" for ratio in (found.mean(axis=0) / base)[1:])
        rows.append([name, key, *cells, *ratios])
    return Table(
        ["Method", "Rows", "AUC", "Log loss", "RMSE", "Log loss ratio", "RMSE ratio"],
        rows,
        f"The default trees learn whether {len(X):,} flights are over 15 minutes late, "
        f"and by how many minutes, from {N_PARTITIONS} partitions of the raw frame "
        f"without dep_delay. They are scored on a random quarter of the flights, with "
        f"{N_SEEDS} seeds. Ratios are to the first row; the target is at most 1.02.",
    )


def _rows(seed, n_rows=FILE_ROWS):
    """Return normal columns, and a class that depends on six of them."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(N_COLUMNS, n_rows))
    signal = x[0] + x[1] * x[2] + np.sin(2 * x[3]) + np.abs(x[4]) - np.abs(x[5])
    frame = pd.DataFrame(x.T).add_prefix("x")
    return frame.assign(target=(signal > rng.logistic(size=n_rows)).astype(int))


@contextlib.contextmanager
def _parquet(n_rows):
    """Yield the features and classes of a temporary folder of files."""
    with tempfile.TemporaryDirectory() as folder:
        for k in range(n_rows // FILE_ROWS):
            _rows(k).to_parquet(f"{folder}/{k:03}.parquet", use_dictionary=False)
        table = dd.read_parquet(folder)
        yield table.drop(columns="target"), table["target"]


def _load_kernels():
    rows = _rows(0, 20_000)
    SGTClassifier(max_epochs=1).fit(rows.iloc[:, :-1], rows["target"])


@contextlib.contextmanager
def _client(n_workers, **options):
    """Yield the client of warm workers on this machine, with one thread each."""
    _load_kernels()
    local = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    options |= local | {"n_workers": n_workers, "silence_logs": logging.ERROR}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        client.run(_load_kernels)
        yield client


def _timed(n_workers, X, y):
    """Return the model, and the seconds that it takes to fit and to predict."""
    model = SGTClassifier(random_state=0)
    with _client(n_workers):
        (fit,) = _harness.seconds(lambda: model.fit(X, y))
        (predict,) = _harness.seconds(lambda: model.predict_proba(X).mean().compute())
    return model, np.array([fit, predict])


def workers(options: Options) -> Table:
    """Two workers against one."""
    n_rows, test = TIMED_ROWS * (4 if options.full else 1), _rows(999).iloc[:, :-1]
    with _parquet(n_rows) as (X, y):
        (first, one), (second, two) = (_timed(n, X, y) for n in (1, 2))
    gap = np.abs(first.predict_proba(test) - second.predict_proba(test)).max()
    return Table(
        ["Step", "One worker, s", "Two workers, s", "Speed-up"],
        [
            [f"``{name}``", f"{a:.1f}", f"{b:.1f}", f"{a / b:.2f}"]
            for name, a, b in zip(["fit", "predict_proba"], one, two, strict=True)
        ],
        f"The default classifier on {n_rows:,} generated rows of {N_COLUMNS} numbers "
        f"in Parquet files, with reading and shuffling. Its two bags make "
        f"{first.n_iter_} passes. Workers have one thread, and share the machine with "
        f"the scheduler and the client. The models' probabilities differ by {gap:g}. "
        "The target for ``fit`` is 1.6.",
    )


def _under_a_cap(model, n_rows):
    with _parquet(n_rows) as (X, y), _client(2, memory_limit=CAP) as client:
        pids, start = client.run(os.getpid), client.run(time.process_time)
        own = _memory.cost(model.fit, X, y)
        if client.run(os.getpid) != pids:
            raise MemoryError("A worker went over its cap, and was restarted.")
        busy = sum(client.run(time.process_time).values()) - sum(start.values())
        peaks = client.run(_memory.peak_bytes).values()
    test = _rows(999)
    loss = log_loss(test["target"], model.predict_proba(test.iloc[:, :-1]))
    sizes = 8 * (N_COLUMNS + 1) * n_rows, *sorted(peaks), own.peak
    cells = (f"{size / 1e6:,.0f}" for size in sizes)
    return [f"{n_rows:,}", *cells, f"{busy:.0f}", f"{loss:.4f}"]


def memory(options: Options) -> Table:
    """The peak memory of each process, at ten times the rows."""
    model = SGTClassifier(n_bags=2, n_estimators=5, max_epochs=1, random_state=0)
    sizes = 2_000_000, 20_000_000
    held = (f"{name}, MB" for name in ("Table", "Worker 1", "Worker 2", "Client"))
    return Table(
        ["Rows", *held, "Workers' CPU, s", "Log loss"],
        [_memory.in_new_process(_under_a_cap, clone(model), n) for n in sizes],
        f"Peak resident memory while two bags of 5 trees make one pass over generated "
        f"rows of {N_COLUMNS} numbers and a class, in Parquet files of {FILE_ROWS:,} "
        f"rows. Two workers have a memory_limit of {CAP / 1e6:.0f} MB each, and none "
        "was restarted. The client's process also holds the scheduler.",
    )


if __name__ == "__main__":
    _harness.main("cluster", [order, workers, memory])
