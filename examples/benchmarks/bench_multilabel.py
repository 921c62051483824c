"""Multi-label neighbours and Jaccard embeddings: accuracy and speed."""

import numpy as np
from _harness import Options, Table, compile_seconds, main, seconds, spread
from _multilabel_accuracy import accuracy
from _multilabel_models import load
from _multilabel_scale import chunks, forests
from scipy import sparse
from sklearn.model_selection import train_test_split
from sklearn.multioutput import ClassifierChain
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import MinMaxScaler

from sklip import ECCkNN, MLkNN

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
    main("multilabel", [mulan, accuracy, forests, speed, chains, chunks, compilation])
