"""The accuracy section of the multi-label benchmark."""

import time
from dataclasses import replace

import joblib
import numpy as np
import pandas as pd
from _harness import Options, Table, spread
from sklearn.base import BaseEstimator
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.metrics import f1_score, hamming_loss, jaccard_score
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import MinMaxScaler

from sklip import IBLR, BRkNN, ECCkNN, JaccardEmbedding, MLkNN
from sklip._common.decision import best_f1_labels
from sklip.evaluation import corrected_ttest, label_log_loss

SIX = ["yeast", "enron", "medical", "emotions", "genbase", "scene"]
TUNED_ON = ["yeast", "medical", "emotions", "birds", "cal500"]
REDUCED = ["cal500", "bibtex"]  # smaller forests and fewer chains, without --full
N_FOLDS = 3
PEER = "Extra trees on the labels"
DEFAULT, JOINED = "Nonlinear + BRkNN", "Joined + weighted BRkNN"
CONTENDERS = [DEFAULT, "Nonlinear + MLkNN", JOINED]
# Gouk (2019), Learning Discrete and Lipschitz Representations, for SIX.
PUBLISHED = {
    "f1": {
        "BRkNN": [0.660, 0.364, 0.610, 0.648, 0.945, 0.642],
        "MLkNN": [0.652, 0.456, 0.662, 0.638, 0.961, 0.663],
        "ECCkNN": [0.656, 0.339, 0.583, 0.657, 0.914, 0.634],
        "Linear + BRkNN": [0.641, 0.507, 0.686, 0.611, 0.919, 0.652],
        "Linear + MLkNN": [0.640, 0.533, 0.689, 0.608, 0.890, 0.647],
        DEFAULT: [0.667, 0.534, 0.736, 0.673, 0.914, 0.727],
        "Nonlinear + MLkNN": [0.663, 0.540, 0.693, 0.668, 0.849, 0.689],
        "Nonlinear + ECCkNN": [0.664, 0.535, 0.728, 0.656, 0.960, 0.721],
    },
    "jaccard": {DEFAULT: [0.565, 0.409, 0.698, 0.593, 0.898, 0.708]},
    "hamming": {DEFAULT: [0.196, 0.060, 0.015, 0.188, 0.065, 0.102]},
}
METHODS = {
    "f1": 'Example F1 with ``threshold="f1"``, for the extra trees too.',
    "jaccard": 'Example Jaccard index with ``threshold="f1"``.',
    "hamming": "Hamming loss with ``threshold=0.5``.",
    "log_loss": "Log loss, summed over a row's labels. Extra trees give probabilities "
    "of exactly 0 and 1, so theirs are kept 0.001 away from both.",
}

FITS: dict[str, dict] = {}
OUTPUTS: dict[str, np.ndarray] = {}


class SharedEmbedding(JaccardEmbedding):
    """Is fitted and applied once a fold, however many classifiers use it."""

    def fit(self, X, y):
        key = joblib.hash((self.get_params(), X.sum(axis=1)))
        if key not in FITS:
            start = time.process_time()
            super().fit(X, y)
            self.key_, self.seconds_ = key, time.process_time() - start
            forests = getattr(self, "regressors_", [])
            states = (tree.tree_.__getstate__() for f in forests for tree in f)
            self.bytes_ = sum(s["nodes"].nbytes + s["values"].nbytes for s in states)
            FITS[key] = vars(self).copy()
        vars(self).update(FITS[key])
        return self

    def transform(self, X):
        key = joblib.hash((self.key_, X.sum(axis=1)))
        if key not in OUTPUTS:
            OUTPUTS[key] = super().transform(X)
        return OUTPUTS[key]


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


def _models(reduced: bool = False) -> dict[str, BaseEstimator]:
    n_trees, n_chains = (10, 10) if reduced else (100, 50)
    linear = SharedEmbedding("linear", random_state=0)
    nonlinear = SharedEmbedding(n_estimators=n_trees, random_state=0)
    forest = ExtraTreesRegressor(n_trees, max_features=1 / 3, bootstrap=True)
    one_forest = SharedEmbedding(regressor=forest, per_component=False, random_state=0)
    models = {PEER: ForestOnLabels(2 * n_trees)}
    for prefix, embedding in (
        ("", None),
        ("Linear + ", linear),
        ("Nonlinear + ", nonlinear),
    ):
        for model in BRkNN(), MLkNN(), ECCkNN(n_estimators=n_chains, random_state=0):
            models[prefix + type(model).__name__] = model.set_params(
                embedding=embedding
            )
    models["IBLR"], models["Nonlinear + IBLR"] = IBLR(), IBLR(embedding=nonlinear)
    models["Nonlinear, then MLkNN in a Pipeline"] = make_pipeline(nonlinear, MLkNN())
    models["One forest + BRkNN"] = BRkNN(embedding=one_forest)
    models[JOINED] = BRkNN(
        embedding=make_union(nonlinear, linear), weights="distance", smoothing=0.1
    )
    return {name: make_pipeline(MinMaxScaler(), m) for name, m in models.items()}


def _score(pipeline, X, y) -> dict[str, float]:
    """Apply both decision rules to one call of `predict_proba`."""
    proba = pipeline.predict_proba(X)
    chosen = best_f1_labels(proba)
    margin = 1e-3 if isinstance(pipeline[-1], ForestOnLabels) else 0
    embedding = getattr(pipeline[-1], "embedding_", None)
    return {
        "f1": f1_score(y, chosen, average="samples", zero_division=1),
        "jaccard": jaccard_score(y, chosen, average="samples", zero_division=1),
        "hamming": hamming_loss(y, proba >= 0.5),
        "log_loss": label_log_loss(y, proba.clip(margin, 1 - margin)),
        "seconds": getattr(embedding, "seconds_", 0),
        "megabytes": getattr(embedding, "bytes_", 0) / 1e6,
    }


def load(options: Options, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return a set with its nominal features one-hot encoded."""
    X, y = options.load(name)
    return np.ascontiguousarray(pd.get_dummies(X), dtype=float), y


def _run_set(options: Options, name: str) -> pd.Series:
    X, y = load(options, name)
    reduced = name in REDUCED and not options.full
    table = replace(options, n_jobs=1).compare(
        _models(reduced), X, y, cv=N_FOLDS, scoring=_score
    )
    FITS.clear()
    OUTPUTS.clear()
    return table["scores"]


def _groups(options: Options) -> dict[str, list[str]]:
    """Return the sets behind each mean; none of them has a reduced peer."""
    names = [*SIX, "birds", *(REDUCED if options.full else [])]
    return {
        "Six published sets": SIX,
        "Tuning sets": [name for name in names if name in TUNED_ON],
        "Untouched sets": [name for name in names if name not in TUNED_ON],
    }


def _metric_table(
    scores: dict[str, pd.Series], metric: str, groups: dict[str, list[str]]
) -> Table:
    means = ["Six published sets", "Untouched sets"]
    digits = 2 if metric == "log_loss" else 3

    def mean(by_set: dict[str, np.ndarray], names: list[str]) -> str:
        if not set(names) <= set(by_set):
            return ""
        return spread(np.mean([by_set[s] for s in names], axis=0), 3)

    def row(label: str, by_set: dict[str, np.ndarray]) -> list[str]:
        cells = [spread(by_set[s], digits) if s in by_set else "" for s in scores]
        return [label, *(mean(by_set, groups[g]) for g in means), *cells]

    rows = [
        row(model, {name: table[model, metric] for name, table in scores.items()})
        for model in _models()
    ]
    for model, figures in PUBLISHED.get(metric, {}).items():
        rows.append(row(f"Published: {model}", dict(zip(SIX, figures, strict=True))))
    return Table(["", *means, *scores], rows, METHODS[metric])


def _forest_table(scores: dict[str, pd.Series], groups: dict[str, list[str]]) -> Table:
    rows = []
    for group, names in groups.items():
        if set(names) <= set(scores):
            peer, *ours = (
                np.mean([scores[name][model, "f1"] for name in names], axis=0)
                for model in (PEER, *CONTENDERS)
            )
            gaps = [
                f"{np.mean(f1 - peer):+.4f} "
                f"(p = {corrected_ttest(f1, peer, N_FOLDS - 1, 1)[1]:.2f})"
                for f1 in ours
            ]
            rows.append([f"{group}: {', '.join(names)}", spread(peer, 3), *gaps])
    return Table(
        ["", PEER, *CONTENDERS],
        rows,
        "Mean example F1 of the extra trees, and the gain over them, with the "
        "corrected t-test.",
    )


def _cost_table(scores: dict[str, pd.Series]) -> Table:
    columns = {
        "Default forests, s": (DEFAULT, "seconds", 1),
        "Default forests, MB": (DEFAULT, "megabytes", 0),
        "One forest, s": ("One forest + BRkNN", "seconds", 1),
        "One forest, MB": ("One forest + BRkNN", "megabytes", 0),
        "Linear, s": ("Linear + BRkNN", "seconds", 2),
    }
    rows = [
        [name, *(spread(table[m, key], digits) for m, key, digits in columns.values())]
        for name, table in scores.items()
    ]
    method = "An embedding's fit on two thirds of the rows: CPU seconds, and tree size."
    return Table(["", *columns], rows, method)


def accuracy(options: Options) -> list[Table]:
    """Every classifier with every embedding, on the nine sets."""
    names = options.select([*SIX, "birds", *REDUCED])
    longest_first = names[-1:] + names[:-1]
    results = joblib.Parallel(options.n_jobs)(
        joblib.delayed(_run_set)(options, name) for name in longest_first
    )
    scores = {name: results[longest_first.index(name)] for name in names}
    groups = _groups(options)
    f1, *others = (_metric_table(scores, metric, groups) for metric in METHODS)
    setting = (
        f" Mean and standard deviation over {N_FOLDS} shuffled folds, with features "
        "scaled to [0, 1]. The peer has 200 trees that try a third of the features. "
        f"The untouched sets are {', '.join(groups['Untouched sets'])}."
    )
    if not options.full:
        setting += (
            " On cal500 and bibtex, here and below, each forest has a tenth of its "
            "trees and ECCkNN has 10 chains, so no mean includes them; "
            "``--full`` uses the defaults."
        )
    f1 = replace(f1, method=f1.method + setting)
    return [f1, _forest_table(scores, groups), *others, _cost_table(scores)]
