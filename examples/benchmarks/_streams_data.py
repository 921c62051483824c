"""The streams of `bench_streams.py`: MOA's generators, and real tables."""

import itertools

import _streams_moa as moa
import numpy as np
import pandas as pd

N_ROWS = 20_000


def _changing(concepts, n_rows, width):
    """Return a MOA command in which `concepts` take turns, changing over `width`."""
    command = concepts[-1]
    for concept in reversed(concepts[:-1]):
        turn = f"-p {n_rows // len(concepts)} -w {width}"
        command = f"ConceptDriftStream -s ({concept}) -d ({command}) {turn}"
    return command, n_rows


def _commands(seed):
    """Return MOA's command and the length of each generated stream."""

    def concepts(generator, values):
        numbered = enumerate(values, 10 * seed)
        return [f"generators.{generator} {value} -i {i}" for i, value in numbered]

    agrawal = concepts("AgrawalGenerator -p 0.05 -f", [1, 2, 3, 4])
    led = concepts("LEDGeneratorDrift -n 10 -d", [1, 3, 5, 7])
    sea = concepts("SEAGenerator -n 10 -f", [1, 2, 3, 4])
    seeds = f"-r {seed} -i {seed + 100}"
    rbf = f"generators.RandomRBFGeneratorDrift {seeds} -c 5 -a 10 -n 50 -k 50 -s"
    plane = f"generators.HyperplaneGenerator -i {seed} -a 10 -k 10 -t 0.001 -n 5"
    return {
        "agrawal_abrupt": _changing(agrawal, 30_000, 50),
        "agrawal_gradual": _changing(agrawal, N_ROWS, 1000),
        "led": _changing(led, N_ROWS, 50),
        "sea": _changing(sea, N_ROWS, 50),
        "rbf_slow": (f"{rbf} 0.0001", N_ROWS),
        "rbf_fast": (f"{rbf} 0.001", N_ROWS),
        "hyperplane": (plane, N_ROWS),
        "random_tree": (f"generators.RandomTreeGenerator {seeds}", N_ROWS),
    }


GENERATED = list(_commands(0))
# A real stream's table, the rows taken from it, and whether it is shuffled first.
REAL = {
    "electricity": ("electricity", None, False),
    "covertype": ("covertype", 30_000, False),
    "covertype_shuffled": ("covertype", N_ROWS, True),
    "segment_shuffled": ("segment", 2000, True),
    "bike_sharing": ("bike_sharing", None, False),
    "california_shuffled": ("california_housing", None, True),
}
REGRESSION = ["friedman", "bike_sharing", "california_shuffled"]
CLASSIFICATION = [name for name in [*GENERATED, *REAL] if name not in REGRESSION]


def load(name, seed, options):
    """Return a stream as a frame, and class codes or real targets."""
    if name in GENERATED:
        return moa.generate(*_commands(seed)[name])
    if name == "friedman":
        return _friedman(seed)
    table, n_rows, is_shuffled = REAL[name]
    X, y = options.load(table)
    rows = np.arange(len(y))
    rows = np.random.default_rng(seed).permutation(rows) if is_shuffled else rows
    return X.iloc[rows[:n_rows]].reset_index(drop=True), y[rows[:n_rows]]


def _friedman(seed):
    from river.datasets.synth import FriedmanDrift

    stream = FriedmanDrift("gra", position=(7000, 14_000), seed=seed)
    X, y = zip(*itertools.islice(stream, N_ROWS), strict=True)
    return pd.DataFrame(X).add_prefix("x"), np.array(y)
