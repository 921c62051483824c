"""What a delay and several metrics cost when a stream is scored row by row."""

import time

import _harness
import numpy as np
from _harness import Options, Table
from sklearn.base import clone

import sklip
from sklip.evaluation import prequential_score

N_ROWS, CHUNK, N_LOOP = 30_000, 1000, 1000
METRICS = ["accuracy", "neg_log_loss", "f1_macro"]


def _plain_loop(model, X, y, delay):
    """Return the microseconds a row of calling `predict` and `partial_fit` on each."""
    classes, start = np.unique(y), time.process_time()
    for i in range(N_LOOP):
        model.partial_fit(X[i : i + 1], y[i : i + 1], classes=classes)
        model.predict(X[i + delay + 1 : i + delay + 2])
    return (time.process_time() - start) / N_LOOP * 1e6


def _microseconds(model, X, y, form, variants):
    """Return each variant's least time a row, over interleaved runs."""
    rows = X.select_dtypes("number").to_numpy() if form == "array" else X
    chunks = [(X[s : s + CHUNK], y[s : s + CHUNK]) for s in range(0, len(y), CHUNK)]
    data = [chunks] if form == "chunks" else [rows, y]
    least = np.full(len(variants), np.inf)
    for _ in range(3):
        for i, options in enumerate(variants):
            start = time.process_time()
            prequential_score(
                model, *data, classes=np.unique(y), chunk_size=1, **options
            )
            least[i] = min(least[i], time.process_time() - start)
    return least / len(y) * 1e6, _plain_loop(clone(model), rows, y, 100)


def delay(options: Options) -> Table:
    """Row-by-row scoring with and without a delay."""
    models = {
        "One tree": sklip.SGTClassifier(n_estimators=1, random_state=0),
        "10 trees, drift": sklip.SGTClassifier(
            n_estimators=10, drift=True, random_state=0
        ),
    }
    variants = [{}, *({"delay": d} for d in (1, 100, 10_000)), {"scoring": METRICS}]
    forms = {"electricity": ["array"], "adult": ["frame", "chunks"]}
    rows = []
    for name in options.select(list(forms)):
        X, y = (part[:N_ROWS] for part in options.load(name))
        y = np.unique(y, return_inverse=True)[1]  # Scoring text would hide the cost.
        for form in forms[name]:
            for label, model in models.items():
                (plain, *others), loop = _microseconds(model, X, y, form, variants)
                ratios = [f"{t / plain:.1f}" for t in others] + [f"{loop / plain:.0f}"]
                rows.append([f"{name}, {form}", label, f"{plain:.1f}", *ratios])
    header = ["Stream", "Model", "No delay, µs a row", "Delay 1", "Delay 100"]
    return Table(
        [*header, "Delay 10,000", "Three metrics", "Plain loop"],
        rows,
        f"prequential_score with chunk_size=1 on the first {N_ROWS:,} rows; the least "
        "CPU time of three interleaved runs. The last five columns are multiples of "
        "the time without a delay, and the target for a delay is 3. The array holds "
        f"the numeric columns, and chunks are pandas frames of {CHUNK:,} rows. The "
        f"plain loop calls predict and partial_fit on each of {N_LOOP:,} rows.",
    )


if __name__ == "__main__":
    _harness.main("evaluation", [delay])
