"""The sections of the multi-label benchmark in which the rows grow in number."""

import time
from collections.abc import Callable

import numpy as np
from _harness import Options, Table
from _multilabel_models import example_f1, folds, megabytes
from sklearn.base import clone
from sklearn.datasets import make_multilabel_classification

from sklip import JaccardEmbedding, MLkNN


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
