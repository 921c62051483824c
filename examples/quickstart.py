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
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVC

from sklip import (
    IncrementalPipeline,
    JaccardEmbedding,
    LCCMLPClassifier,
    MaxGainMLPClassifier,
    MLkNN,
    PACBayesSVC,
    SGTClassifier,
    SGTNetwork,
)

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)


def show(name, score, note=""):
    print(f"  {name:<46}{score:.3f}  {note}".rstrip(), flush=True)


def search_over_pipelines():
    print("\nA grid search over a pipeline (test accuracy)")
    for model, parameter, values in [
        (LCCMLPClassifier(random_state=0), "max_norm", [5, 20]),
        (MaxGainMLPClassifier(random_state=0), "max_gain", [2, 4]),
        (
            MLPClassifier((100, 100), max_iter=500, random_state=0),
            "alpha",
            [1e-4, 0.01],
        ),
    ]:
        pipeline = Pipeline([("scale", MinMaxScaler()), ("net", model)])
        search = GridSearchCV(pipeline, {f"net__{parameter}": values}, cv=2, n_jobs=2)
        search.fit(X_train, y_train)
        best = f"{parameter}={search.best_params_[f'net__{parameter}']}"
        show(name_of(model), search.score(X_test, y_test), best)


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
    embedding = JaccardEmbedding(n_components=4, n_jobs=2, random_state=0)
    for name, model in [
        ("JaccardEmbedding + MLkNN", make_pipeline(embedding, MLkNN(threshold="f1"))),
        ("MLkNN", MLkNN(threshold="f1")),
        ("scikit-learn's KNeighborsClassifier", KNeighborsClassifier(10)),
    ]:
        predicted = model.fit(train, labels_of[y_train]).predict(test)
        show(
            name,
            f1_score(labels_of[y_test], predicted, average="samples", zero_division=1),
        )


def shifted_digits(n_chunks, size):
    """Yield chunks of training digits, each image moved by up to a pixel each way."""
    rng = np.random.default_rng(0)
    padded = np.pad(X_train.reshape(-1, 8, 8), ((0, 0), (1, 1), (1, 1)))
    views = np.lib.stride_tricks.sliding_window_view(padded, (8, 8), axis=(1, 2))
    for _ in range(n_chunks):
        rows = rng.integers(len(X_train), size=size)
        down, right = rng.integers(3, size=(2, size))
        yield views[rows, down, right].reshape(size, 64), y_train[rows]


def learn_from_a_stream():
    print("\nA stream of 60 chunks of 1,000 shifted digits (test accuracy)")
    for model in (
        SGTClassifier(random_state=0),
        SGTClassifier(n_estimators=10, random_state=0),
        SGDClassifier(random_state=0),
    ):
        pipeline = IncrementalPipeline([("scale", MinMaxScaler()), ("learn", model)])
        for X_chunk, y_chunk in shifted_digits(60, 1000):
            pipeline.partial_fit(X_chunk, y_chunk, classes=np.arange(10))
        note = (
            f"n_estimators={model.n_estimators}"
            if hasattr(model, "n_estimators")
            else ""
        )
        show(name_of(model), pipeline.score(X_test, y_test), note)


def certify_an_svm():
    print("\nAn SVM that bounds its own error: is the digit even? (test error)")
    for model in (PACBayesSVC(random_state=0), SVC()):
        error = 1 - model.fit(X_train, y_train % 2).score(X_test, y_test % 2)
        proof = ""
        if isinstance(model, PACBayesSVC):
            proof = f"true error <= {model.risk_bound_:.3f}, with 99% confidence"
        show(name_of(model), error, proof)


def name_of(model):
    is_baseline = type(model).__module__.startswith("sklearn")
    return "scikit-learn's " * is_baseline + type(model).__name__


if __name__ == "__main__":
    start = time.perf_counter()
    print("The first run also compiles sklip's kernels, which are then cached.")
    search_over_pipelines()
    trees_inside_a_net()
    embed_label_sets()
    learn_from_a_stream()
    certify_an_svm()
    print(f"\nDone in {time.perf_counter() - start:.0f} s.")
