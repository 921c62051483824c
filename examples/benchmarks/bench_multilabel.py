"""Multi-label neighbours and Jaccard embeddings: accuracy, speed and scale."""

import numpy as np
from _harness import Options, Table, compile_seconds, main, seconds, spread
from _memory import cost, in_new_process
from _multilabel_accuracy import accuracy, load
from scipy import sparse
from sklearn.metrics import f1_score
from sklearn.model_selection import train_test_split
from sklearn.multioutput import ClassifierChain
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import MinMaxScaler

from sklip import BRkNN, ECCkNN, JaccardEmbedding, MLkNN

MULAN_CUT = 0.37959970269175203


def mulan(options: Options) -> Table:
    """MLkNN's probabilities against a figure from Mulan."""
    X, y = load(options, "scene")
    scaler = MinMaxScaler().fit(X[:1211])
    model = MLkNN().fit(scaler.transform(X[:1211]), y[:1211])
    proba = model.predict_proba(scaler.transform(X[1211:]))
    count = round(y[:1211].sum(axis=1).mean() * len(proba))
    cut = np.sort(proba, axis=None)[::-1][count - 1 : count + 1].mean()
    return Table(
        ["sklip", "Mulan", "Difference"],
        [[f"{cut:.12f}", f"{MULAN_CUT:.12f}", f"{abs(cut - MULAN_CUT):.1e}"]],
        "MLkNN on scene's published split, with features scaled to [0, 1]: the cut at "
        "which the test rows get the training rows' mean number of labels.",
    )


def _split(options: Options, name: str) -> tuple:
    """Return training rows and labels, and test rows. Word indicators are sparse."""
    X, y = load(options, name)
    X = MinMaxScaler().fit_transform(X)
    X = sparse.csr_matrix(X) if np.mean(X != 0) < 0.1 else X
    X, X_test, y, _ = train_test_split(
        X, y.astype(int), test_size=1 / 3, random_state=0
    )
    return X, y, X_test


def _time(model, split: tuple, repeats: int) -> np.ndarray:
    X, y, X_test = split
    model.fit(X[:200], y[:200]).predict(X_test[:5])
    return seconds(lambda: model.fit(X, y).predict(X_test), repeats)


def _ratio(slow: np.ndarray, fast: np.ndarray) -> str:
    return f"{np.median(slow) / np.median(fast):,.0f}"


def speed(options: Options) -> Table:
    """MLkNN against scikit-multilearn-ng."""
    from skmultilearn.adapt import MLkNN as PeerMLkNN

    rows = []
    for name in options.select(["yeast", "bibtex"]):
        split = _split(options, name)
        ours = _time(MLkNN(), split, 9)
        peer = _time(
            PeerMLkNN(k=10), split, 3 if options.full or name == "yeast" else 1
        )
        rows.append([name, spread(ours, 3), spread(peer), _ratio(peer, ours)])
    return Table(
        ["", "sklip, s", "scikit-multilearn-ng, s", "Times as fast"],
        rows,
        "MLkNN with 10 neighbours, fitted on two thirds of the rows and predicting the "
        "rest. Ratios are of medians over repeats, after compilation.",
    )


def _time_chain(split: tuple, seed: int) -> float:
    X, y, X_test = split
    chain = ClassifierChain(KNeighborsClassifier(10), order="random", random_state=seed)
    return seconds(lambda: chain.fit(X, y).predict(X_test))[0]


def chains(options: Options) -> Table:
    """ECCkNN against MLkNN, and against scikit-learn's chains."""
    n_timed = 50 if options.full else 3
    rows = []
    for name in options.select(["yeast", "enron"]):
        X, y, X_test = split = _split(options, name)
        base, ours = _time(MLkNN(), split, 9), _time(ECCkNN(random_state=0), split, 3)
        layouts = [split]
        if sparse.issparse(X):
            layouts.append((X.toarray(), y, X_test.toarray()))
        fastest = min(layouts, key=lambda layout: _time_chain(layout, 0))
        peer = 50 * np.array([_time_chain(fastest, seed) for seed in range(n_timed)])
        rows.append(
            [
                name,
                spread(ours),
                _ratio(ours, base),
                spread(peer, 1),
                _ratio(peer, ours),
            ]
        )
    return Table(
        ["", "ECCkNN, s", "Times MLkNN's time", "ClassifierChain, s", "Times as fast"],
        rows,
        "50 chains, fitted on two thirds of the rows and predicting the rest. "
        f"scikit-learn's figure is 50 times the mean of {n_timed} chains, on dense "
        "or sparse rows, whichever is faster.",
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


def _measure(model, n_rows: int, n_labels: int) -> list[str]:
    X, y = _generate(n_rows + 1000, n_labels)
    model.fit(X[:300], y[:300])
    fit = cost(model.fit, X[:n_rows], y[:n_rows])
    peak, f1 = fit.peak, ""
    if hasattr(model, "predict"):
        peak = max(peak, cost(model.predict, X[n_rows:]).peak)
        predicted = sparse.csr_array(model.predict(X[n_rows:]))
        f1 = f"{f1_score(y[n_rows:], predicted, average='samples'):.3f}"
    return [f"{fit.seconds:.1f}", f"{peak / 1e9:.2f}", f1]


def scale(options: Options) -> Table:
    """Time and memory on generated sparse data."""
    linear = JaccardEmbedding("linear", random_state=0)
    threads = {"threshold": "f1", "n_jobs": options.n_jobs}
    cases = [
        ("Linear embedding", linear, 10_000, 1000),
        ("Linear embedding", linear, 100_000, 1000),
        ("Linear + MLkNN", MLkNN(embedding=linear, **threads), 100_000, 1000),
        ("MLkNN", MLkNN(**threads), 100_000, 10_000),
        ("BRkNN", BRkNN(**threads), 100_000, 10_000),
    ]
    if options.full:
        cases.append(("Linear embedding", linear, 100_000, 10_000))
    rows = []
    for name, model, n_rows, n_labels in cases:
        figures = in_new_process(_measure, model, n_rows, n_labels)
        rows.append([name, f"{n_rows:,}", f"{n_labels:,}", *figures])
    return Table(
        ["", "Rows", "Labels", "Fit, s", "Peak memory, GB", "F1"],
        rows,
        "Generated texts of 40 words out of 5,000, with up to 3 labels; both matrices "
        "are sparse. One run each. Memory is the whole process's, and includes "
        'predicting 1,000 new rows with ``threshold="f1"``.',
    )


def compilation(options: Options) -> Table:
    """The first fit and prediction of a process."""
    setup = (
        "from sklearn.datasets import make_multilabel_classification as make\n"
        "from sklip import ECCkNN, JaccardEmbedding, MLkNN\nX, y = make()"
    )
    statements = {
        "MLkNN": "MLkNN().fit(X, y).predict(X)",
        "ECCkNN": "ECCkNN().fit(X, y).predict(X)",
        "Linear embedding": "JaccardEmbedding('linear').fit_transform(X, y)",
    }
    rows = [
        [name, *(f"{t:.1f}" for t in compile_seconds(setup, statement))]
        for name, statement in statements.items()
    ]
    method = "A new process's first call on 100 rows, without the imports."
    return Table(["", "Compiling, s", "From the cache, s"], rows, method)


if __name__ == "__main__":
    main("multilabel", [mulan, accuracy, speed, chains, scale, compilation])
