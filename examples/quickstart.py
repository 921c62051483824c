"""A tour of sklip on scikit-learn's digits, each estimator beside a baseline."""

import time

import numpy as np
from sklearn.datasets import load_digits
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import f1_score
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from sklip import (
    CertifiedMLPClassifier,
    IncrementalPipeline,
    JaccardEmbedding,
    LCCMLPClassifier,
    MaxGainMLPClassifier,
    MLkNN,
    PACBayesSVC,
    SGTClassifier,
    SGTNetwork,
    StreamStackingClassifier,
)
from sklip.evaluation import prequential_score
from sklip.nets import certified_accuracy_scorer

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)


def show(name, score, note=""):
    print(f"  {name:<46}{score:.3f}  {note}".rstrip(), flush=True)


def resist_wrong_labels():
    print("\nNets that stop in time, with 30% wrong labels (test accuracy)")
    rng = np.random.default_rng(0)
    guesses = rng.integers(10, size=len(y_train))
    noisy = np.where(rng.random(len(y_train)) < 1 / 3, guesses, y_train)
    peer = MLPClassifier(early_stopping=True, random_state=0)
    for model in (
        LCCMLPClassifier(random_state=0),
        MaxGainMLPClassifier(random_state=0),
        make_pipeline(StandardScaler(), peer),
    ):
        show(name_of(model), model.fit(X_train, noisy).score(X_test, y_test))


def train_for_a_radius():
    print("\nTest digits provably right under any noise of length 5, pixels 0 to 16")
    scorer = certified_accuracy_scorer(5)
    net = CertifiedMLPClassifier(hidden_layer_sizes=64, max_epochs=15, random_state=0)
    search = GridSearchCV(net, {"radius": [2, 5]}, scoring=scorer, cv=2)
    search.fit(X_train, y_train)
    note = f"radius={search.best_params_['radius']}, by GridSearchCV"
    show(name_of(net), search.score(X_test, y_test), note)


def trees_inside_a_net():
    print("\nTrees as a net's first layer, on raw features (test accuracy)")
    for model in (
        SGTNetwork(random_state=0),
        HistGradientBoostingClassifier(random_state=0),
    ):
        show(name_of(model), model.fit(X_train, y_train).score(X_test, y_test))


def embed_label_sets():
    print("\nLabel sets: is the digit even, large, prime, looped? (example F1)")
    groups = [(0, 2, 4, 6, 8), (5, 6, 7, 8, 9), (2, 3, 5, 7), (0, 6, 8, 9)]
    labels_of = np.column_stack([np.isin(range(10), group) for group in groups])
    # Noisy pixels hide the neighbours that the embedding has to find again.
    noise = np.random.default_rng(0).normal(0, 8, size=(len(X), 64))
    train = np.hstack([X_train, noise[: len(X_train)]])
    test = np.hstack([X_test, noise[len(X_train) :]])
    kernel = JaccardEmbedding("kernel", random_state=0)
    for name, model in [
        ("MLkNN in a JaccardEmbedding", MLkNN(embedding=kernel, threshold="f1")),
        ("MLkNN", MLkNN(threshold="f1")),
        ("scikit-learn's KNeighborsClassifier", KNeighborsClassifier(10)),
    ]:
        predicted = model.fit(train, labels_of[y_train]).predict(test)
        show(
            name,
            f1_score(labels_of[y_test], predicted, average="samples", zero_division=1),
        )


def drifting_digits(n_chunks, size):
    """Yield digits moved by up to a pixel each way. Half-way, the classes change."""
    rng = np.random.default_rng(0)
    padded = np.pad(X.reshape(-1, 8, 8), ((0, 0), (1, 1), (1, 1)))
    views = np.lib.stride_tricks.sliding_window_view(padded, (8, 8), axis=(1, 2))
    for chunk in range(n_chunks):
        rows = rng.integers(len(X), size=size)
        down, right = rng.integers(3, size=(2, size))
        classes = y[rows] % 2 if 2 * chunk < n_chunks else y[rows] // 5
        yield views[rows, down, right].reshape(size, 64), classes


def learn_from_a_stream():
    print("\nA stream of 30,000 digits: first 'odd?', then 'over 4?' (accuracy)")
    steps = [("scale", StandardScaler()), ("sgd", SGDClassifier(random_state=0))]
    for model in (
        StreamStackingClassifier(random_state=0),
        SGTClassifier(drift=True, random_state=0),
        IncrementalPipeline(steps),
    ):
        result = prequential_score(model, drifting_digits(150, 200), classes=[0, 1])
        last = model[-1] if isinstance(model, IncrementalPipeline) else model
        show(name_of(last), result.score)


def certify_an_svm():
    print("\nAn SVM that bounds its own error, on all ten digits (test error)")
    for model in (PACBayesSVC(gamma="scale", random_state=0), SVC()):
        error = 1 - model.fit(X_train, y_train).score(X_test, y_test)
        proof = ""
        if isinstance(model, PACBayesSVC):
            proof = f"true error <= {model.risk_bound_:.3f}, with 99% confidence"
        show(name_of(model), error, proof)


def name_of(model):
    model = model[-1] if hasattr(model, "steps") else model
    is_baseline = type(model).__module__.startswith("sklearn")
    return "scikit-learn's " * is_baseline + type(model).__name__


if __name__ == "__main__":
    start = time.perf_counter()
    print("The first run also compiles sklip's kernels, which are then cached.")
    resist_wrong_labels()
    train_for_a_radius()
    trees_inside_a_net()
    embed_label_sets()
    learn_from_a_stream()
    certify_an_svm()
    print(f"\nDone in {time.perf_counter() - start:.0f} s.")
