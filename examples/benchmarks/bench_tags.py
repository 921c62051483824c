"""Many tags: precision, size and speed beside napkinXC, and late and unknown labels."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from _harness import Options, Table, main
from _memory import cost, in_new_process
from _multilabel_models import folds, megabytes
from scipy import sparse
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import average_precision_score

from sklip import JaccardEmbedding, MLkNN
from sklip.multilabel import top_labels

KERNEL = MLkNN(embedding=JaccardEmbedding("kernel", random_state=0))
MODELS = {"Kernel + MLkNN": KERNEL, "MLkNN": MLkNN()}
N_QUERIES = 2000
GAP_SETS = ["yeast", "scene", "enron", "medical", "bibtex"]


def generate(n_rows: int, n_labels: int) -> tuple:
    """Return TF-IDF texts of 40 words out of 5,000, half from their labels' topics."""
    rng, n_all = np.random.default_rng(0), n_rows + N_QUERIES
    topics = rng.integers(5000, size=(n_labels, 10))
    popularity = 1 / (np.arange(n_labels) + 10)
    labels = rng.choice(n_labels, (n_all, 3), p=popularity / popularity.sum())
    about = np.take_along_axis(labels, rng.integers(3, size=(n_all, 20)), axis=1)
    on_topic = topics[about, rng.integers(10, size=about.shape)]
    words = np.hstack([on_topic, rng.integers(5000, size=about.shape)])

    def indicators(columns: np.ndarray, width: int) -> sparse.csr_array:
        rows = np.arange(columns.size) // columns.shape[1]
        ones = np.ones(columns.size, dtype=bool)
        return sparse.csr_array((ones, (rows, columns.ravel())), (n_all, width))

    X, y = indicators(words, 5000), indicators(labels, n_labels)
    X = TfidfTransformer().fit(X[:n_rows]).transform(X)
    return X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:].toarray()


def _cpu_seconds(work: Callable[..., object], *args: object, repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work(*args)
        times.append(time.process_time() - start)
    return float(np.median(times))


def _precisions(y: np.ndarray, best: np.ndarray) -> list[str]:
    hits = np.take_along_axis(y, np.asarray(best), axis=1)
    return [f"{hits[:, 0].mean():.3f}", f"{hits.mean():.3f}"]


def _warm_up(model: MLkNN) -> MLkNN:
    """Load the compiled kernels, which is not timed."""
    X, y, X_test, _ = generate(3100, 20)
    top_labels(clone(model).fit(X[:, :1500], y), X_test[:5, :1500], 5)
    return clone(model)


def _label_trees(X, y, X_test) -> tuple:
    from napkinxc.models import PLT

    def narrow(rows) -> sparse.csr_matrix:
        parts = (
            rows.data.astype("f4"),
            *(a.astype("i4") for a in (rows.indices, rows.indptr)),
        )
        return sparse.csr_matrix(parts, rows.shape)

    X, X_test, y = narrow(X), narrow(X_test), sparse.lil_array(y).rows.tolist()
    with tempfile.TemporaryDirectory() as folder:
        model = PLT(folder, threads=1, seed=0)
        fit = _cpu_seconds(model.fit, X, y, repeats=3)
        best = model.predict(X_test, top_k=5)  # The first call loads the model.
        query = _cpu_seconds(model.predict, X_test, 5, repeats=5)
        size = sum(file.stat().st_size for file in Path(folder).iterdir()) / 1e6
    return best, size, fit, query


def _neighbours(model: MLkNN, X, y, X_test) -> tuple:
    fit = _cpu_seconds(model.fit, X, y, repeats=3)
    query = _cpu_seconds(top_labels, model, X_test, 5, repeats=5)
    return top_labels(model, X_test, 5), megabytes(model), fit, query


def peers(options: Options) -> Table:
    """MLkNN beside napkinXC's probabilistic label trees."""
    splits = {"Generated": generate(10_000, 1000)}
    splits |= {name: next(folds(options, name)) for name in options.select(["bibtex"])}
    models, rows = {name: _warm_up(model) for name, model in MODELS.items()}, []
    for data, (X, y, X_test, y_test) in splits.items():
        split = X, y, X_test[:N_QUERIES]
        results = {"napkinXC": _label_trees(*split)}
        results |= {name: _neighbours(one, *split) for name, one in models.items()}
        _, _, peer_fit, peer_query = results["napkinXC"]
        for name, (best, size, fit, query) in results.items():
            costs = f"{size:.1f}", f"{fit:.2f}", f"{query:.3f}"
            ratios = f"{fit / peer_fit:.1f}", f"{query / peer_query:.1f}"
            rows.append(
                [data, name, *_precisions(y_test[:N_QUERIES], best), *costs, *ratios]
            )
    return Table(
        [
            *("", "", "Precision at 1", "At 5", "Saved, MB", "Fit, s", "Top 5, s"),
            *("Fit over napkinXC's", "Top 5 over napkinXC's"),
        ],
        rows,
        "TF-IDF of 10,000 generated texts with 1,000 labels, and of 4,930 rows of "
        f"bibtex; {N_QUERIES:,} test rows each. Median CPU seconds. napkinXC's PLT has "
        "its defaults, on one thread. The kernel model's targets are twice its time to "
        "fit, three times its time for the top 5, and 17 and 6.2 MB.",
    )


def growth(options: Options) -> Table:
    """The time of a fit as the rows grow."""
    sizes, rows = (2000, 20_000, 200_000), []
    for name, model in MODELS.items():
        fit = _warm_up(model).fit
        times = np.array([_cpu_seconds(fit, *generate(n, 1000)[:2]) for n in sizes])
        ratios = (f"{ratio:.1f}" for ratio in times[1:] / times[:-1])
        rows.append([name, *(f"{one:.2f}" for one in times), *ratios])
    return Table(
        ["", *(f"{n:,} rows, s" for n in sizes), "First ratio", "Second ratio"],
        rows,
        "CPU seconds of one fit on generated texts with 1,000 labels, with the exact "
        "search. The kernel model's target is ratios of 15.",
    )


def _measure_search(n_rows: int) -> list[list[str]]:
    X, y, X_test, y_test = generate(n_rows, 10_000)
    model, rows = _warm_up(clone(KERNEL).set_params(algorithm="hnsw")), []
    start = time.process_time()
    seconds, peak, _ = cost(model.fit, X, y)
    fit = f"{time.process_time() - start:.0f}", f"{seconds:.0f}", f"{peak / 1e9:.1f}"
    for algorithm in "hnsw", "brute":
        top_labels(model.set_params(algorithm=algorithm), X_test[:1], 5)
        start = time.process_time()
        best = top_labels(model, X_test, 5)
        batched = (time.process_time() - start) / N_QUERIES
        alone = np.median(
            [_cpu_seconds(top_labels, model, X_test[[i]], 5) for i in range(50)]
        )
        times = f"{1000 * batched:.2f}", f"{1000 * alone:.1f}"
        rows.append([f"``{algorithm}``", *_precisions(y_test, best), *times, *fit])
        fit = "", "", ""
    return rows


def search(options: Options) -> Table:
    """The approximate search against the exact one; a million rows with --full."""
    n_rows = 1_000_000 if options.full else 100_000
    return Table(
        [
            *("", "Precision at 1", "At 5", "A row of a batch, ms", "A row alone, ms"),
            *("Fit, CPU s", "Fit, s", "Peak memory, GB"),
        ],
        in_new_process(_measure_search, n_rows),
        f"Kernel + MLkNN on {n_rows:,} generated texts with 10,000 labels. One model "
        f"gives the top 5 labels of {N_QUERIES:,} rows by each search, in CPU time. "
        "Memory is the whole process's, with the data. The targets for a million rows "
        "are 8 GB, a millisecond, and a precision within 0.01 of the exact search's.",
    )


def _late_label(model: MLkNN, X, y, X_test, y_test) -> list[str]:
    is_late = (np.arange(y.shape[1]) % 5 == 0) & y_test.any(axis=0)
    order, n_old, half = is_late.argsort(kind="stable"), np.sum(~is_late), len(y) // 2
    y, gaps = y[:, order], y[:, order].astype(float)
    gaps[:half, n_old:] = np.nan
    streamed = clone(model).fit(X[:half], y[:half, :n_old])
    streamed.partial_fit(X[half:], y[half:])
    late, *refits = (
        average_precision_score(
            y_test[:, is_late], one.predict_proba(X_test)[:, n_old:]
        )
        for one in (streamed, clone(model).fit(X, gaps), clone(model).fit(X, y))
    )
    return [f"{late:.3f}", *(f"{late / refit:.0%}" for refit in refits)]


def _unknown_cells(model: MLkNN, X, y, X_test, y_test) -> list[str]:
    gaps = np.where(np.random.default_rng(0).random(y.shape) < 0.4, np.nan, y)
    model = clone(model).set_params(threshold="cardinality").fit(X, gaps)
    found = model.predict(X_test), model.predict_proba(X_test)
    return [f"{one.sum() / y_test.sum():.2f}" for one in found]


def gaps(options: Options) -> list[Table]:
    """Labels that arrive halfway, and cells that nobody knows."""
    late, unknown = [], []
    for data in options.select(GAP_SETS):
        split = next(folds(options, data))
        for name, model in MODELS.items():
            late.append([data, name, *_late_label(model, *split)])
            unknown.append([data, name, *_unknown_cells(model, *split)])
    return [
        Table(
            ["", "", "Average precision", "Of a refit's", "Of a refit's on all cells"],
            late,
            "Every fifth label arrives with the second half of the rows, through "
            "``partial_fit``, and is scored on a third of the set. The first refit has "
            "the same cells, with NaN for the rest. The target is 95%.",
        ),
        Table(
            ["", "", "Predicted labels", "Sum of probabilities"],
            unknown,
            "40% of the training cells are NaN. Both figures are over the true number "
            'of labels in the test rows, with ``threshold="cardinality"``. The target '
            "is 0.9 to 1.1.",
        ),
    ]


if __name__ == "__main__":
    main("tags", [peers, growth, search, gaps])
