"""The sections of the multi-label benchmark in which the rows grow in number."""

import time
from collections.abc import Callable

import numpy as np
from _harness import Options, Table
from _memory import cost, in_new_process
from _multilabel_models import example_f1, folds, megabytes
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import make_multilabel_classification
from sklearn.feature_extraction.text import TfidfTransformer

from sklip import BRkNN, JaccardEmbedding, MLkNN


def _cpu_seconds(work: Callable[..., object], *args: object) -> float:
    start = time.process_time()
    work(*args)
    return time.process_time() - start


def _leaf_table(options: Options) -> Table:
    X, y = make_multilabel_classification(22_000, n_classes=12, random_state=0)
    splits = {"Generated": (X[:20_000], y[:20_000], X[20_000:], y[20_000:])}
    splits |= {name: next(folds(options, name)) for name in options.select(["bibtex"])}
    n_trees, rows = 100 if options.full else 10, []
    default = JaccardEmbedding(n_estimators=n_trees, random_state=0)
    for name, (X, y, X_test, y_test) in splits.items():
        row = [name, f"{len(y):,}"]
        for embedding in default, clone(default).set_params(max_leaf_nodes=None):
            model = MLkNN(embedding=embedding).fit(X, y)
            size = megabytes(model.embedding_.regressors_) * 100 / n_trees
            row += [
                f"{size:,.0f}",
                f"{example_f1(y_test, model.predict_proba(X_test)):.3f}",
            ]
        rows.append(row)
    return Table(
        ["", "Rows", "Default, MB", "Its F1", "Fully grown, MB", "Its F1"],
        rows,
        f"MLkNN on {n_trees} trees a forest; sizes are scaled to the default 100. The "
        "target is under 500 MB at 20,000 rows. The other eight sets have too few rows "
        "for a tree to reach ``max_leaf_nodes``.",
    )


def _latency_table(options: Options) -> Table:
    X, y, X_test, _ = next(folds(options, "emotions"))
    model = MLkNN(embedding=JaccardEmbedding(random_state=0)).fit(X, y)
    kernel = MLkNN(embedding=JaccardEmbedding("kernel", random_state=0)).fit(X, y)
    ways = {
        "scikit-learn's ``predict`` of the 16 forests": lambda row: [
            forest.predict(row) for forest in model.embedding_.regressors_
        ],
        "Nonlinear + MLkNN": model.predict,
        "Kernel + MLkNN": kernel.predict,
    }
    times = [[_cpu_seconds(way, [x]) for way in ways.values()] for x in X_test[:15]]
    medians = np.median(times, axis=0)
    return Table(
        ["", "One row, ms", "Times as fast"],
        [
            [name, f"{1000 * median:.1f}", f"{medians[0] / median:.0f}"]
            for name, median in zip(ways, medians, strict=True)
        ],
        "The median CPU time for 15 rows of emotions. The forests' target is 5 times "
        "as fast.",
    )


def forests(options: Options) -> list[Table]:
    """The size of the default forests, and their time for one row."""
    return [_leaf_table(options), _latency_table(options)]


def chunks(options: Options) -> Table:
    """`partial_fit` against fitting again on all rows so far."""
    X, y = make_multilabel_classification(20_000, 50, n_classes=20, random_state=0)
    X, size, rows = X + np.random.default_rng(0).random(X.shape), 500, []
    MLkNN().fit(X[:size], y[:size]).partial_fit(X[:size], y[:size])
    for window in None, 5000:
        streamed, whole = MLkNN(max_samples=window), MLkNN(max_samples=window)
        times = [
            _cpu_seconds(streamed.partial_fit, X[i : i + size], y[i : i + size])
            for i in range(0, len(X), size)
        ]
        once = _cpu_seconds(whole.fit, X, y)
        gap = abs(streamed.predict_proba(X[:1000]) - whole.predict_proba(X[:1000]))
        costs = (f"{seconds:.2f}" for seconds in (once, times[-1], sum(times)))
        rows.append([f"``max_samples={window}``", *costs, f"{gap.max():.1g}"])
    return Table(
        ["", "One fit, s", "Last chunk, s", "All chunks, s", "Largest difference"],
        rows,
        "CPU time of MLkNN on 20,000 generated rows of 50 features, in 40 chunks. The "
        "difference is between the two models' probabilities.",
    )


def _generate(n_rows: int, n_labels: int) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Return texts of 40 words out of 5,000, half of them from their labels' topics."""
    rng = np.random.default_rng(0)
    topics = rng.integers(5000, size=(n_labels, 10))
    popularity = 1 / (np.arange(n_labels) + 10)
    labels = rng.choice(n_labels, (n_rows, 3), p=popularity / popularity.sum())
    about = np.take_along_axis(labels, rng.integers(3, size=(n_rows, 20)), axis=1)
    on_topic = topics[about, rng.integers(10, size=about.shape)]
    words = np.hstack([on_topic, rng.integers(5000, size=about.shape)])

    def indicators(columns: np.ndarray, width: int) -> sparse.csr_array:
        rows = np.arange(columns.size) // columns.shape[1]
        ones = np.ones(columns.size, dtype=bool)
        return sparse.csr_array((ones, (rows, columns.ravel())), (n_rows, width))

    return indicators(words, 5000), indicators(labels, n_labels)


class TimedEmbedding(JaccardEmbedding):
    """Records the CPU time of its fit."""

    def fit(self, X, y):
        self.seconds_ = _cpu_seconds(super().fit, X, y)
        return self


def _measure(model, n_rows: int, n_labels: int) -> list[str]:
    X, y = _generate(n_rows + 1000, n_labels)
    X = TfidfTransformer().fit(X[:n_rows]).transform(X)
    model.fit(X[:300], y[:300])
    start = time.process_time()
    peak = cost(model.fit, X[:n_rows], y[:n_rows]).peak
    total, probas = time.process_time() - start, []
    peak = max(peak, cost(lambda: probas.append(model.predict_proba(X[n_rows:]))).peak)
    embedding = f"{model.embedding_.seconds_:.1f}" if model.embedding_ else ""
    f1 = example_f1(y[n_rows:].toarray(), probas[0])
    return [embedding, f"{total:.1f}", f"{peak / 1e9:.2f}", f"{f1:.3f}"]


def scale(options: Options) -> Table:
    """Time and memory on generated sparse data."""
    kernel = MLkNN(embedding=TimedEmbedding("kernel", random_state=0))
    linear = MLkNN(embedding=TimedEmbedding("linear", random_state=0))
    cases = [
        ("Kernel + MLkNN", kernel, 10_000, 1000),
        ("Kernel + MLkNN", kernel, 100_000, 1000),
        ("MLkNN", MLkNN(), 10_000, 1000),
        ("BRkNN", BRkNN(), 100_000, 1000),
        ("BRkNN", BRkNN(), 100_000, 10_000),
    ]
    if options.full:
        cases.append(("MLkNN", MLkNN(), 100_000, 10_000))
        cases.append(("Linear + MLkNN", linear, 100_000, 1000))
    rows = []
    for name, model, n_rows, n_labels in cases:
        model.set_params(n_jobs=options.n_jobs)
        figures = in_new_process(_measure, model, n_rows, n_labels)
        rows.append([name, f"{n_rows:,}", f"{n_labels:,}", *figures])
    return Table(
        ["", "Rows", "Labels", "Embedding, s", "Whole fit, s", "Peak memory, GB", "F1"],
        rows,
        "TF-IDF of generated texts of 40 words out of 5,000, with up to 3 labels; both "
        "matrices are sparse. CPU seconds of one run each. Memory is the whole "
        "process's, and includes predicting 1,000 new rows. The kernel's targets are "
        "2 GB, and an embedding that takes at most 12 times as long for ten times the "
        "rows.",
    )
