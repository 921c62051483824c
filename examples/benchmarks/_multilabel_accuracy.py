"""The accuracy section of the multi-label benchmark."""

import itertools
import time
from functools import partial

import joblib
import numpy as np
import pandas as pd
from _harness import Options, Table, spread
from _multilabel_models import (
    FITS,
    N_FOLDS,
    OUTPUTS,
    PEERS,
    SVC,
    TREES,
    example_f1,
    folds,
    models,
)
from sklearn.base import clone
from sklearn.metrics import hamming_loss, jaccard_score

from sklip._base.decision import best_f1_labels
from sklip.evaluation import label_log_loss, precision_at_k

SIX = ["yeast", "enron", "medical", "emotions", "genbase", "scene"]
NINE = [*SIX, "birds", "cal500", "bibtex"]
UNTOUCHED = ["enron", "genbase", "scene"]
LARGE = ["yeast", "enron", "scene", "bibtex"]  # over 1,000 rows
KERNEL, FORESTS, LINEAR = "Kernel + MLkNN", "Nonlinear + MLkNN", "Linear + MLkNN"
AVERAGE = "Kernel + MLkNN, averaged with extra trees"
# Gouk (2019), Learning Discrete and Lipschitz Representations, for SIX.
PUBLISHED = {
    "f1": {
        "BRkNN": [0.660, 0.364, 0.610, 0.648, 0.945, 0.642],
        "MLkNN": [0.652, 0.456, 0.662, 0.638, 0.961, 0.663],
        "ECCkNN": [0.656, 0.339, 0.583, 0.657, 0.914, 0.634],
        "Linear + BRkNN": [0.641, 0.507, 0.686, 0.611, 0.919, 0.652],
        "Linear + MLkNN": [0.640, 0.533, 0.689, 0.608, 0.890, 0.647],
        "Nonlinear + BRkNN": [0.667, 0.534, 0.736, 0.673, 0.914, 0.727],
        "Nonlinear + MLkNN": [0.663, 0.540, 0.693, 0.668, 0.849, 0.689],
        "Nonlinear + ECCkNN": [0.664, 0.535, 0.728, 0.656, 0.960, 0.721],
    },
    "jaccard": {"Nonlinear + BRkNN": [0.565, 0.409, 0.698, 0.593, 0.898, 0.708]},
    "hamming": {"Nonlinear + BRkNN": [0.196, 0.060, 0.015, 0.188, 0.065, 0.102]},
}
MEASURES = {
    "f1": "F1",
    "precision": "Precision at 1",
    "jaccard": "Jaccard index",
    "hamming": "Hamming loss",
    "log_loss": "Log loss",
}

#: For each set, a row for each (model, fold) and a column for each measure.
Scores = dict[str, pd.DataFrame]


def _score(y: np.ndarray, proba: np.ndarray, margin: float = 0) -> dict[str, float]:
    chosen = best_f1_labels(proba)
    return {
        "f1": example_f1(y, proba),
        "precision": precision_at_k(y, proba),
        "jaccard": jaccard_score(y, chosen, average="samples", zero_division=1),
        "hamming": hamming_loss(y, proba >= 0.5),
        "log_loss": label_log_loss(y, proba.clip(margin, 1 - margin)),
    }


def _run_fold(split: tuple, reduced: bool) -> dict[str, dict[str, float]]:
    X, y, X_test, y_test = split
    scores, probas, contenders = {}, {}, models(reduced)
    for name in KERNEL, LINEAR:  # Loading the compiled kernels is not timed.
        clone(contenders[name]).set_params(embedding__max_iter=1).fit(X[:60], y[:60])
    for name in list(contenders):
        model, start = contenders.pop(name), time.process_time()
        model.fit(X, y)
        cost = {"seconds": time.process_time() - start}
        if embedding := getattr(model, "embedding_", None):
            share = embedding.n_estimators / 100  # of the default forests
            cost["embedding_seconds"] = embedding.seconds_ / share
            cost["megabytes"] = embedding.size_ / share
        probas[name] = model.predict_proba(X_test)
        scores[name] = _score(y_test, probas[name], 1e-3 * (name == TREES)) | cost
    scores[AVERAGE] = _score(y_test, (probas[KERNEL] + probas[TREES]) / 2)
    FITS.clear()
    OUTPUTS.clear()
    return scores


def _run_set(options: Options, name: str) -> pd.DataFrame:
    reduced = name == "bibtex" and not options.full
    splits = itertools.islice(folds(options, name), 1 if reduced else None)
    rows = {
        (model, fold): scores
        for fold, split in enumerate(splits)
        for model, scores in _run_fold(split, reduced).items()
    }
    print(f"{name} is done.", flush=True)
    return pd.DataFrame.from_dict(rows, orient="index")


def _mean(scores: Scores, model: str, measure: str, names: list[str] = NINE) -> float:
    return np.mean([scores[name][measure][model].mean() for name in names])


def _model_names() -> list[str]:
    return [*models(reduced=False), AVERAGE]


def _mean_table(scores: Scores) -> Table:
    columns = {"F1, untouched sets": ("f1", UNTOUCHED)}
    columns |= {title: (measure, NINE) for measure, title in MEASURES.items()}
    rows = [
        [model, *(f"{_mean(scores, model, *key):.3f}" for key in columns.values())]
        for model in _model_names()
    ]
    method = (
        "Means over the nine sets, but for the first column. Example F1 and the "
        'Jaccard index use ``threshold="f1"``, for the peers too, and the Hamming loss '
        "0.5. The log loss is summed over a row's labels, with the extra trees' "
        "probabilities kept 0.001 away from 0 and 1."
    )
    return Table(["", *columns], rows, method)


def _f1_table(scores: Scores, is_full: bool) -> Table:
    rows = [
        [model, *(f"{_mean(scores, model, 'f1', [name]):.3f}" for name in scores)]
        for model in _model_names()
    ]
    noise = (table["f1"].groupby(level=0).std().median() for table in scores.values())
    rows.append(["± over folds", *("" if np.isnan(s) else f"{s:.3f}" for s in noise)])
    method = (
        f"Example F1 over {N_FOLDS} shuffled folds; the last row is the median over "
        "the models. Every model gets enron, medical and bibtex as TF-IDF, and the "
        "other sets scaled to [0, 1]. The 200 extra trees try a third of the features. "
        "The linear peers choose ``C`` among three values, and a sigmoid, on a quarter "
        "of the training rows."
    )
    if not is_full:
        method += (
            " bibtex has only its first fold, with 100 extra trees, 10 chains, and 10 "
            "trees in each of the embedding's forests, whose time and size are "
            "multiplied by 10. ``--full`` uses the defaults."
        )
    return Table(["", *scores], rows, method)


def _published_table(scores: Scores) -> Table:
    rows = []
    for measure, by_model in PUBLISHED.items():
        for model, figures in by_model.items():
            ours = _mean(scores, model, measure, SIX)
            means = f"{ours:.3f}", f"{np.mean(figures):.3f}"
            rows.append([model, MEASURES[measure], *means])
    method = (
        f"Means over {', '.join(SIX)}. The published figures are from Gouk (2019), "
        "*Learning Discrete and Lipschitz Representations*. They come from other "
        "folds, take texts as 0/1 words, and use a cardinality cut that is chosen on "
        "the test rows."
    )
    return Table(["", "Measure", "sklip", "Published"], rows, method)


def _target_table(scores: Scores) -> Table:
    mean = partial(_mean, scores)

    def bibtex(model: str, measure: str) -> float:
        return mean(model, measure, ["bibtex"])

    def ratios(one: str, other: str, measure: str, names: list[str]) -> list[float]:
        return [mean(one, measure, [s]) / mean(other, measure, [s]) for s in names]

    at_least = {
        f"Mean F1 above that of {peer}": (
            mean(KERNEL, "f1") - mean(peer, "f1"),
            0.01 * (peer == TREES),
        )
        for peer in PEERS
    }
    at_least["bibtex: F1"] = bibtex(KERNEL, "f1"), 0.48
    at_least[f"bibtex: precision at 1, against {SVC}'s"] = (
        bibtex(KERNEL, "precision"),
        bibtex(SVC, "precision"),
    )
    at_least[f"bibtex: F1 of {LINEAR}, against plain MLkNN's"] = (
        bibtex(LINEAR, "f1"),
        bibtex("MLkNN", "f1"),
    )
    at_most = {"bibtex: fit, CPU seconds": (bibtex(KERNEL, "seconds"), 10.0)}
    for name, measure in ("Fit time", "embedding_seconds"), ("Size", "megabytes"):
        worst = max(ratios(KERNEL, FORESTS, measure, LARGE))
        at_most[f"{name} over the default forests', at worst"] = worst, 0.1
    for name in "Kernel", "Nonlinear":
        pair = f"{name} with cross_fit, then MLkNN", f"{name} + MLkNN"
        ratio = np.mean(ratios(*pair, "log_loss", NINE))
        at_most[f"{pair[0]}: log loss over that of ``embedding=``"] = ratio, 1.15
    rows = [
        [
            name,
            f"{value:.3f}",
            f"{sign} {goal:.3f}",
            "yes" if meets(value, goal) else "no",
        ]
        for sign, meets, targets in (
            ("≥", np.greater_equal, at_least),
            ("≤", np.less_equal, at_most),
        )
        for name, (value, goal) in targets.items()
    ]
    return Table(
        ["", "Measured", "Target", "Met"],
        rows,
        f"A row that names no model is about {KERNEL}. Means are over the nine sets. "
        "Fit time and size are the embedding's, on the sets of over 1,000 rows.",
    )


def _cost_table(scores: Scores) -> Table:
    columns = {
        "Kernel, s": (KERNEL, "embedding_seconds", 2),
        "Kernel, MB": (KERNEL, "megabytes", 1),
        "Nonlinear, s": (FORESTS, "embedding_seconds", 1),
        "Nonlinear, MB": (FORESTS, "megabytes", 0),
        "Linear, s": (LINEAR, "embedding_seconds", 2),
    } | {f"{peer}, s": (peer, "seconds", 1) for peer in PEERS}
    rows = [
        [name, *(spread(table[key][m], digits) for m, key, digits in columns.values())]
        for name, table in scores.items()
    ]
    method = (
        "CPU seconds of one fit of each embedding, and its size as a pickle. The "
        "linear peers' times include their search."
    )
    return Table(["", *columns], rows, method)


def accuracy(options: Options) -> list[Table]:
    """The classifiers with each embedding, beside their peers on the nine sets."""
    names = options.select(NINE)
    results = joblib.Parallel(options.n_jobs)(
        joblib.delayed(_run_set)(options, name) for name in reversed(names)
    )
    scores = dict(zip(names, reversed(results), strict=True))
    by_set = [_f1_table(scores, options.full), _cost_table(scores)]
    if names != NINE:
        return by_set
    return [
        _target_table(scores),
        _mean_table(scores),
        *by_set,
        _published_table(scores),
    ]
