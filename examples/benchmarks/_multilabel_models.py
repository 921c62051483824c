"""The multi-label benchmark's data, and the models that it compares."""

import pickle
import time

import joblib
import numpy as np
import pandas as pd
from _harness import Options
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.model_selection import KFold, train_test_split
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import LinearSVC

from sklip import IBLR, BRkNN, ECCkNN, JaccardEmbedding, MLkNN
from sklip._base.decision import best_f1_labels

N_FOLDS = 3
TEXTS = ["enron", "medical", "bibtex"]
TREES, LOGISTIC, SVC = PEERS = ["Extra trees", "Logistic regression", "LinearSVC"]

FITS: dict[str, dict] = {}
OUTPUTS: dict[str, np.ndarray] = {}


def load(options: Options, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return a set with its nominal features one-hot encoded."""
    X, y = options.load(name)
    return np.ascontiguousarray(pd.get_dummies(X), dtype=float), y


def folds(options: Options, name: str):
    """Yield X, y, X_test and y_test: texts as TF-IDF, and tables scaled to [0, 1]."""
    X, y = load(options, name)
    for train, test in KFold(N_FOLDS, shuffle=True, random_state=0).split(X):
        scaler = TfidfTransformer() if name in TEXTS else MinMaxScaler()
        yield (
            scaler.fit_transform(X[train]),
            y[train],
            scaler.transform(X[test]),
            y[test],
        )


def example_f1(y: np.ndarray, proba: np.ndarray) -> float:
    """Return the F1 of the labels that ``threshold="f1"`` picks."""
    return f1_score(y, best_f1_labels(proba), average="samples", zero_division=1)


def megabytes(model: object) -> float:
    """Return the size of a saved model."""
    return len(pickle.dumps(model)) / 1e6


class SharedEmbedding(JaccardEmbedding):
    """Is fitted and applied once a fold, however many classifiers use it."""

    def fit(self, X, y):
        settings = self.get_params() | {"cross_fit": False}
        key = joblib.hash((settings, _digest(X)))
        if key not in FITS:
            start = time.process_time()
            fitted = JaccardEmbedding(**settings).fit(X, y)
            cost = {"seconds_": time.process_time() - start, "size_": megabytes(fitted)}
            FITS[key] = vars(fitted) | cost | {"key_": key}
        vars(self).update(FITS[key], cross_fit=self.cross_fit)
        return self

    def fit_transform(self, X, y):
        self.fit(X, y)
        return self.oob_embedding_ if self.cross_fit else self.transform(X)

    def transform(self, X):
        key = joblib.hash((self.key_, _digest(X)))
        if key not in OUTPUTS:
            OUTPUTS[key] = super().transform(X)
        return OUTPUTS[key]


def _digest(X) -> np.ndarray:
    return (X.sorted_indices() if sparse.issparse(X) else X) @ np.arange(X.shape[1])


class ForestOnLabels(BaseEstimator):
    """Extra trees whose predictions of the 0/1 labels serve as probabilities."""

    def __init__(self, n_estimators):
        self.n_estimators = n_estimators

    def fit(self, X, y):
        forest = ExtraTreesRegressor(self.n_estimators, max_features=1 / 3)
        self.forest_ = forest.set_params(random_state=0).fit(X, y)
        return self

    def predict_proba(self, X):
        return self.forest_.predict(X)


class TunedOneVsRest(BaseEstimator):
    """A linear model for each label. A held-out quarter of the rows chooses `C`.

    It also fits one sigmoid for all labels, which turns scores into probabilities.
    """

    def __init__(self, linear, Cs):
        self.linear = linear
        self.Cs = Cs

    def fit(self, X, y):
        X_fit, X_held, y_fit, y_held = train_test_split(X, y, random_state=0)
        trials = []
        for C in self.Cs:
            self._fit_labels(X_fit, y_fit, C)
            scores = self.model_.decision_function(X_held).reshape(-1, 1)
            self.sigmoid_ = LogisticRegression(C=1e4)
            self.sigmoid_.fit(scores, y_held[:, self.seen_].ravel())
            f1 = example_f1(y_held, self.predict_proba(X_held))
            trials.append((f1, C, self.sigmoid_))
        _, C, self.sigmoid_ = max(trials)
        return self._fit_labels(X, y, C)

    def _fit_labels(self, X, y, C):
        self.seen_ = y.any(axis=0)
        self.model_ = OneVsRestClassifier(clone(self.linear).set_params(C=C))
        self.model_.fit(X, y[:, self.seen_])
        return self

    def predict_proba(self, X):
        scores = self.model_.decision_function(X).reshape(-1, 1)
        seen = self.sigmoid_.predict_proba(scores)[:, 1].reshape(X.shape[0], -1)
        proba = np.full((X.shape[0], len(self.seen_)), 1e-3)
        proba[:, self.seen_] = seen
        return proba


def models(reduced: bool) -> dict[str, BaseEstimator]:
    """Return the peers, and the classifiers with each embedding."""
    n_peer_trees, n_trees, n_chains = (100, 10, 10) if reduced else (200, 100, 50)
    logistic = LogisticRegression(solver="liblinear", intercept_scaling=10)
    result = {
        TREES: ForestOnLabels(n_peer_trees),
        LOGISTIC: TunedOneVsRest(logistic, [1, 10, 100]),
        SVC: TunedOneVsRest(LinearSVC(random_state=0), [0.1, 0.3, 1]),
    }
    embeddings = {
        "Kernel": SharedEmbedding("kernel", random_state=0),
        "Nonlinear": SharedEmbedding(n_estimators=n_trees, random_state=0),
        "Linear": SharedEmbedding("linear", random_state=0),
    }
    for name, embedding in embeddings.items():
        result[f"{name} + MLkNN"] = MLkNN(embedding=embedding)
        result[f"{name} + BRkNN"] = BRkNN(embedding=embedding)
    chains = ECCkNN(n_estimators=n_chains, random_state=0)
    result["Nonlinear + ECCkNN"] = clone(chains).set_params(
        embedding=embeddings["Nonlinear"]
    )
    result |= {"MLkNN": MLkNN(), "BRkNN": BRkNN(), "ECCkNN": chains, "IBLR": IBLR()}
    for name in "Kernel", "Nonlinear":
        held_out = embeddings[name]
        step = clone(held_out).set_params(cross_fit=False)
        result[f"{name}, then MLkNN"] = make_pipeline(step, MLkNN())
        result[f"{name} with cross_fit, then MLkNN"] = make_pipeline(held_out, MLkNN())
        result[f"{name} with cross_fit, then Gaussian MLkNN"] = make_pipeline(
            held_out, MLkNN(weights="gaussian")
        )
    return result
