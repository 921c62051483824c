"""How the nets' time and memory grow with the number of rows."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from _harness import Table, seconds
from _memory import IS_MEASURABLE, extra_mb

import sklip

NETS = [
    "LCCMLPClassifier",
    "MaxGainMLPClassifier",
    "SGTNetwork",
    "SVMUpdateMLPClassifier",
]


def costs(name, sizes):
    """Return the seconds and extra megabytes of one epoch at each size."""
    X = np.random.default_rng(0).standard_normal((max(sizes), 30), dtype=np.float32)
    y = X[:, 0] * X[:, 1] + X[:, 2] > 0
    model = getattr(sklip, name)(max_epochs=1, random_state=0).fit(X[:2000], y[:2000])
    cells = []
    for n in sizes:

        def fit(n=n):
            model.fit(X[:n], y[:n])

        cells.append((extra_mb(fit), seconds(fit)[0]))
    return cells


def growth(options):
    if not IS_MEASURABLE:
        return []
    sizes = (200_000, 2_000_000) if options.full else (30_000, 300_000)
    spawn, rows = multiprocessing.get_context("spawn"), []
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
        for name in NETS:
            (mb, time), (more_mb, more_time) = pool.submit(costs, name, sizes).result()
            times = [f"{t:.2f}" for t in (time, more_time, more_time / time)]
            rows.append([name, *times, f"{mb:.0f}", f"{more_mb:.0f}"])
    few, many = (f"{n:,} rows" for n in sizes)
    return Table(
        ["Net", f"{few}, s", f"{many}, s", "Ratio", f"{few}, MB", f"{many}, MB"],
        rows,
        "One epoch on 30 generated features, otherwise with default parameters; one "
        "run each. Memory is the peak above the process with its data loaded.",
    )
