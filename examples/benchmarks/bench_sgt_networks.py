"""SGT networks beside boosting, forests and an MLP: accuracy, fit time and memory."""

import warnings
from itertools import chain, islice

import _data
import numpy as np
from _harness import Table, compile_seconds, dense_encoder, main, seconds, spread
from _memory import cost, in_new_process
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.metrics import accuracy_score, jaccard_score, r2_score
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.parallel import Parallel, delayed
from threadpoolctl import threadpool_limits

from sklip import SGTNetwork, SGTNetworkRegressor

# Defaults were chosen on these alone: every other set of each group, alphabetically,
# and electricity, which is in no mean.
TUNED = {
    *("letter", "pima", "satimage", "spambase", "vehicle", "waveform"),
    *("adult", "bank_marketing", "eeg_eye_state", "phishing", "electricity"),
    *("bike_sharing", "elevators", "birds", "emotions", "yeast"),
}
# The SGT network of Gouk (2019), over 10 folds.
PUBLISHED_ACCURACY = {
    "adult": 86.69,
    "bank_marketing": 89.10,
    "churn": 95.18,
    "electricity": 89.00,
    "phishing": 96.47,
    "ann_thyroid": 98.62,
}
PUBLISHED_JACCARD = {
    "scene": 0.705,
    "yeast": 0.500,
    "emotions": 0.552,
    "birds": 0.550,
    "cal500": 0.305,
}
OURS, CUT, HGB, LONG_HGB = "SGT network", "threshold=0.5", "HGB", "HGB, 1,000 rounds"
# For each (set, number of folds, fold, model) that any section has fitted, its scores.
FITTED = {}


def is_regression(name):
    return name in _data.GROUPS["regression"]


def half(name):
    return "tuning" if name in TUNED else "held out"


def network(name, **params):
    kind = SGTNetworkRegressor if is_regression(name) else SGTNetwork
    return kind(random_state=0, **params)


def boosting(name, **params):
    if is_regression(name):
        return HistGradientBoostingRegressor(random_state=0, **params)
    return HistGradientBoostingClassifier(random_state=0, **params)


def peers(name, n_rows):
    """Return the models that the network is compared with, for `n_rows` to train on."""
    # Like boosting, the MLP stops early above 10,000 rows.
    settings = {"early_stopping": n_rows > 10_000, "random_state": 0}
    if is_regression(name):
        light, forest = LGBMRegressor, RandomForestRegressor
        mlp = TransformedTargetRegressor(
            MLPRegressor(hidden_layer_sizes=(100, 100), **settings),
            transformer=StandardScaler(),
        )
    else:
        light, forest = LGBMClassifier, RandomForestClassifier
        mlp = MLPClassifier((100, 100), **settings)
    return {
        LONG_HGB: boosting(name, max_iter=1000),
        "LightGBM": light(random_state=0, n_jobs=1, verbose=-1),
        "Random forest": make_pipeline(dense_encoder(), forest(random_state=0)),
        "MLP": make_pipeline(dense_encoder(), mlp),
    }


def load(options, name):
    """Return a set without what peers reject: empty columns, and odd column names."""
    X, y = options.load(name)
    X = X.dropna(axis=1, how="all")
    return X.set_axis([f"x{j}" for j in range(X.shape[1])], axis=1), y


def score(name, y, predicted):
    if y.ndim == 2:
        return jaccard_score(y, predicted, average="samples", zero_division=1)
    return (r2_score if is_regression(name) else accuracy_score)(y, predicted)


def run_fold(name, n_folds, fold, label, model, X, y):
    """Fit once, and return a score for each column of a table that the fit yields."""
    kind = KFold if is_regression(name) or y.ndim == 2 else StratifiedKFold
    train, test = list(kind(n_folds, shuffle=True, random_state=0).split(X, y))[fold]
    model, X_test = clone(model).fit(X.iloc[train], y[train]), X.iloc[test]
    predictions = {}
    if label == LONG_HGB:
        # The default model is this one after its first rounds.
        stages = islice(model.staged_predict(X_test), boosting(name).max_iter)
        predictions[HGB] = list(stages)[-1]
    predictions[label] = model.predict(X_test)
    if label == OURS and y.ndim == 2:
        predictions[CUT] = model.set_params(threshold=0.5).predict(X_test)
    return {column: score(name, y[test], p) for column, p in predictions.items()}


def cross_scores(options, names, n_folds, plan):
    """Return the folds' scores by set and column.

    `plan(name, n_rows)` gives a set's models and how many of the folds they run on.
    All fits share one queue, so that no core waits for the slowest model of a set.
    """
    tasks, runs = {}, {}
    for name in names:
        X, y = load(options, name)
        models, n_used = plan(name, len(y))
        runs[name] = [[(name, n_folds, k, m) for m in models] for k in range(n_used)]
        for key in (key for fold in runs[name] for key in fold if key not in FITTED):
            tasks[key] = X.size, delayed(run_fold)(*key, models[key[-1]], X, y)
    order = sorted(tasks, key=lambda key: -tasks[key][0])
    results = Parallel(options.n_jobs, batch_size=1)(tasks[key][1] for key in order)
    FITTED.update(zip(order, results, strict=True))
    scores = {name: {} for name in names}
    for name in names:
        for key in chain.from_iterable(runs[name]):
            for column, value in FITTED[key].items():
                scores[name].setdefault(column, []).append(value)
    return scores


def score_table(options, groups, extra, measure):
    """Compare on every set of `groups`; `extra` sets are shown but not averaged."""

    def plan(name, n_rows):
        models = {OURS: network(name), **peers(name, 0.8 * n_rows)}
        if options.full:
            return models | {"No passthrough": network(name, passthrough=False)}, 5
        return models, 1 if n_rows > 15_000 else 2 if n_rows > 2000 else 4

    names = options.names(*groups)
    scores = cross_scores(options, [*names, *options.select(extra)], 5, plan)
    labels = [*next(iter(scores.values()), [])]
    rows = [
        [name, half(name), *(spread(own[label], 2, 100) for label in labels)]
        for name, own in scores.items()
    ]
    parts = {
        "tuning": [name for name in names if name in TUNED],
        "held out": [name for name in names if name not in TUNED],
        **{group: options.names(group) for group in groups if len(groups) > 1},
        "all": names,
    }
    for part, members in parts.items():
        if members:
            means = [[np.mean(scores[name][c]) for name in members] for c in labels]
            rows.append(["Mean", part, *(f"{100 * np.mean(m):.2f}" for m in means)])
    used = "Sets of up to 2,000 rows get 4 folds, up to 15,000 2, and larger ones 1. "
    method = (
        f"{measure} in %, mean ± standard deviation over the same shuffled fifths of "
        f"each set. {'' if options.full else used}Parameters are the defaults, but the "
        "MLP (2 x 100) stops early above 10,000 training rows, as HGB "
        "(HistGradientBoosting) does. The forest and the MLP get one-hot, imputed and "
        "standardised features; the rest get frames."
    )
    method += f" The means leave out {', '.join(extra)}." if extra else ""
    return Table(["Set", "Half", *labels], rows, method)


def classification(options):
    return score_table(options, ["numeric", "mixed"], ["electricity"], "Accuracy")


def regression(options):
    return score_table(options, ["regression"], [], "R²")


def beside_published(scores, figures, digits, scale, method):
    """Return a table of `scores`, with each set's published figure if there are any."""
    labels = [*next(iter(scores.values()), [])]
    rows = [
        [name, half(name)]
        + ([f"{figures[name]:.{digits}f}"] if figures else [])
        + [spread(own[label], digits, scale) for label in labels]
        for name, own in scores.items()
    ]
    return Table(["Set", "Half", *["Published"] * bool(figures), *labels], rows, method)


def published(options):
    n_folds = 10 if options.full else 5

    def plan(name, _):
        other = {"second_order=True": network(name, second_order=True)}
        return {OURS: network(name), **(other if options.full else {})}, n_folds

    scores = cross_scores(options, options.select([*PUBLISHED_ACCURACY]), n_folds, plan)
    method = (
        f"Accuracy in %, mean ± standard deviation over {n_folds} shuffled folds. The "
        "published figures are means over 10 other folds."
    )
    return beside_published(scores, PUBLISHED_ACCURACY, 2, 100, method)


def multilabel(options):
    names, n_shared = options.select([*PUBLISHED_JACCARD]), 10 if options.full else 3

    def with_peers(name, n_rows):
        others = peers(name, 0.9 * n_rows) | {HGB: boosting(name)}
        models = {label: others[label] for label in ("Random forest", "MLP")}
        for label in (HGB, "LightGBM") * options.full:
            one_each = OneVsRestClassifier(others[label])
            models[label] = make_pipeline(dense_encoder(), one_each)
        return {OURS: network(name), **models}, n_shared

    alone = cross_scores(options, names, 10, lambda n, _: ({OURS: network(n)}, 10))
    method = (
        "Jaccard index averaged over rows (1 if both sets are empty), mean ± standard "
        "deviation over 10 shuffled folds. The network's default picks each row's best "
        "expected F1; the last column cuts the same probabilities at 0.5."
    )
    shared = f"The same on {n_shared} of these folds, beside peers that cut at 0.5."
    return [
        beside_published(alone, PUBLISHED_JACCARD, 3, 1, method),
        beside_published(
            cross_scores(options, names, 10, with_peers), {}, 3, 1, shared
        ),
    ]


def fit_seconds(model, X, y, n_threads, repeats):
    with threadpool_limits(n_threads):
        return np.median(seconds(lambda: clone(model).fit(X, y), repeats))


def speed(options):
    cold, warm = compile_seconds(
        "from sklearn.datasets import load_iris\nfrom sklip import SGTNetwork",
        "SGTNetwork().fit(*load_iris(return_X_y=True))",
    )
    few = ["pima", "vehicle", "spambase", "twonorm", "satimage", "churn", "phishing"]
    few += ["eeg_eye_state", "adult", "california_housing", "fried"]
    everything = options.names("numeric", "mixed", "regression")
    names = everything if options.full or options.sets else few
    rows, times, repeats = [], [], 3 if options.full else 1
    for name in names:
        X, y = load(options, name)
        network(name, max_epochs=1).fit(X[:: len(y) // 500], y[:: len(y) // 500])
        models = network(name), boosting(name)
        times.append([fit_seconds(m, X, y, n, repeats) for n in (1, 2) for m in models])
    for name, row in zip([*names, "Total"], [*times, np.sum(times, 0)], strict=True):
        cells = [
            (f"{a:.2f}", f"{b:.2f}", f"{a / b:.1f}") for a, b in (row[:2], row[2:])
        ]
        rows.append([name, *cells[0], *cells[1]])
    header = [
        "Set",
        "Network, 1 thread",
        HGB,
        "Ratio",
        "Network, 2 threads",
        HGB,
        "Ratio",
    ]
    method = (
        f"Seconds to fit all rows{' (median of 3)' * options.full}, with default "
        f"parameters. Not counted: a first fit of iris takes {cold:.1f} s while "
        f"kernels compile, and {warm:.1f} s in later processes."
    )
    return Table(header, rows, method)


def peak_mb(name, folder, full):
    """Return how far a fit raises the resident memory of this process."""
    X, y = _data.load(name, folder)
    network(name, max_epochs=1).fit(X[:: len(y) // 200], y[:: len(y) // 200])
    model = network(name, max_epochs="auto" if full or len(y) <= 100_000 else 2)
    return X.shape, cost(model.fit, X, y).extra / 2**20


def memory(options):
    few = options.select(["covertype", "bibtex", "adult"])
    names = options.names(*_data.GROUPS) if options.full else few
    results = [in_new_process(peak_mb, n, options.data, options.full) for n in names]
    rows = [
        [name, f"{shape[0]:,}", f"{shape[1]:,}", f"{mb:.0f}"]
        for name, (shape, mb) in zip(names, results, strict=True)
    ]
    method = (
        "Peak resident memory during a default fit, above that of a new process with "
        "sklip and the data loaded."
    )
    method += "" if options.full else " Sets of over 100,000 rows get 2 epochs."
    return Table(["Set", "Rows", "Features", "MB"], rows, method)


if __name__ == "__main__":
    # The MLP's iteration limit, and classes or labels that are rarer than the folds.
    warnings.simplefilter("ignore", UserWarning)
    main(
        "sgt_networks",
        [classification, regression, published, multilabel, speed, memory],
    )
