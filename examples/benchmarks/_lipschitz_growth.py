"""How the nets' time and memory grow with the number of rows."""

import numpy as np
from _harness import Table
from _memory import cost, in_new_process

import sklip

NETS = [
    "LCCMLPClassifier",
    "MaxGainMLPClassifier",
    "SGTNetwork",
    "SVMUpdateMLPClassifier",
]


def costs(name, sizes):
    """Return the cost of one epoch at each size."""
    X = np.random.default_rng(0).standard_normal((max(sizes), 30), dtype=np.float32)
    y = X[:, 0] * X[:, 1] + X[:, 2] > 0
    model = getattr(sklip, name)(max_epochs=1, random_state=0).fit(X[:2000], y[:2000])
    return [cost(model.fit, X[:n], y[:n]) for n in sizes]


def growth(options):
    sizes = (200_000, 2_000_000) if options.full else (30_000, 300_000)
    rows = []
    for name in NETS:
        small, large = in_new_process(costs, name, sizes)
        times = small.seconds, large.seconds, large.seconds / small.seconds
        extras = [f"{each.extra / 2**20:.0f}" for each in (small, large)]
        rows.append([name, *(f"{t:.2f}" for t in times), *extras])
    few, many = (f"{n:,} rows" for n in sizes)
    return Table(
        ["Net", f"{few}, s", f"{many}, s", "Ratio", f"{few}, MB", f"{many}, MB"],
        rows,
        "One epoch on 30 generated features, otherwise with default parameters; one "
        "run each. Memory is the peak above the process with its data loaded.",
    )
