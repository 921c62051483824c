"""SGT networks beside boosting, forests and an MLP: accuracy, fit time and memory."""

import multiprocessing
import os
import threading
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import _data
import numpy as np
from _harness import Table, compile_seconds, dense_encoder, main, seconds, spread
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.metrics import jaccard_score, make_scorer
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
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
OURS, HGB = "SGT network", "HGB"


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
    """Return the models that the network is compared with."""
    # Like boosting, the MLP stops early above 10,000 rows, where that helps it.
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
        HGB: boosting(name),
        "HGB, 1,000 rounds": boosting(name, max_iter=1000),
        "LightGBM": light(random_state=0, n_jobs=1, verbose=-1),
        "Random forest": make_pipeline(dense_encoder(), forest(random_state=0)),
        "MLP": make_pipeline(dense_encoder(), mlp),
    }


def load(options, name):
    """Return a set without what peers reject: empty columns, and odd column names."""
    X, y = options.load(name)
    X = X.dropna(axis=1, how="all")
    return X.set_axis([f"x{j}" for j in range(X.shape[1])], axis=1), y


def folds(name, X, y, n_folds, n_used=None):
    kind = KFold if is_regression(name) or y.ndim == 2 else StratifiedKFold
    return list(kind(n_folds, shuffle=True, random_state=0).split(X, y))[:n_used]


def score_table(options, groups, extra, measure):
    """Compare on every set of `groups`; `extra` sets are shown but not averaged."""
    names, means, rows, labels = options.names(*groups), {}, [], []
    for name in [*names, *options.select(extra)]:
        X, y = load(options, name)
        models = {OURS: network(name), **peers(name, len(y))}
        if options.full:
            models["No passthrough"] = network(name, passthrough=False)
        cv = folds(name, X, y, 5, 5 if options.full else 2 if len(y) > 2000 else 4)
        result = options.compare(models, X, y, cv=cv)
        means[name], labels = 100 * result["mean"].to_numpy(), list(models)
        rows.append([name, half(name), *(spread(s, 2, 100) for s in result["scores"])])
    parts = {
        "tuning": [name for name in names if name in TUNED],
        "held out": [name for name in names if name not in TUNED],
        **{group: options.names(group) for group in groups if len(groups) > 1},
        "all": names,
    }
    for part, members in parts.items():
        if members:
            mean = np.mean([means[name] for name in members], axis=0)
            rows.append(["Mean", part, *(f"{value:.2f}" for value in mean)])
    used = "all" if options.full else "2 (4 for sets of up to 2,000 rows)"
    method = (
        f"{measure} in %, mean ± standard deviation over {used} of 5 shuffled folds, "
        "with default parameters. HGB is HistGradientBoosting. The forest and the MLP "
        "(2 x 100) get one-hot, imputed and standardised features; the rest get frames."
    )
    method += f" The means leave out {', '.join(extra)}." if extra else ""
    return Table(["Set", "Half", *labels], rows, method)


def classification(options):
    return score_table(options, ["numeric", "mixed"], ["electricity"], "Accuracy")


def regression(options):
    return score_table(options, ["regression"], [], "R²")


def published(options):
    rows, n_folds = [], 10 if options.full else 5
    for name in options.select(list(PUBLISHED_ACCURACY)):
        X, y = load(options, name)
        models = {OURS: network(name)}
        if options.full:
            models["second order"] = network(name, second_order=True)
        result = options.compare(models, X, y, cv=folds(name, X, y, n_folds))
        cells = [spread(scores, 2, 100) for scores in result["scores"]]
        rows.append([name, half(name), f"{PUBLISHED_ACCURACY[name]:.2f}", *cells])
    header = ["Set", "Half", "Published", OURS, *["second_order=True"] * options.full]
    method = (
        f"Accuracy in %, mean ± standard deviation over {n_folds} shuffled folds. The "
        "published figures are means over 10 other folds."
    )
    return Table(header, rows, method)


def multilabel(options):
    jaccard = make_scorer(jaccard_score, average="samples", zero_division=1)
    rows, labels = [], []
    for name in options.select(list(PUBLISHED_JACCARD)):
        X, y = load(options, name)
        others = peers(name, len(y))
        models = {OURS: network(name), "threshold=0.5": network(name, threshold=0.5)}
        models |= {label: others[label] for label in ("Random forest", "MLP")}
        for label in (HGB, "LightGBM") * options.full:
            models[label] = make_pipeline(
                dense_encoder(), OneVsRestClassifier(others[label])
            )
        cv = folds(name, X, y, 10, 10 if options.full else 4)
        result, labels = (
            options.compare(models, X, y, cv=cv, scoring=jaccard),
            [*models],
        )
        cells = [spread(scores, 3) for scores in result["scores"]]
        rows.append([name, half(name), f"{PUBLISHED_JACCARD[name]:.3f}", *cells])
    method = (
        "Jaccard index averaged over rows (1 if both sets are empty), mean ± standard "
        f"deviation over {'all' if options.full else 4} of 10 folds. The network's "
        "default picks each row's best expected F1; all other columns cut at 0.5."
    )
    return Table(["Set", "Half", "Published", *labels], rows, method)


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


def resident_mb():
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def peak_mb(name, folder, params):
    """Return how far a fit raises the resident memory of this process."""
    X, y = _data.load(name, folder)
    network(name, max_epochs=1).fit(X[:: len(y) // 200], y[:: len(y) // 200])
    before = peak = resident_mb()
    fit = threading.Thread(target=network(name, **params).fit, args=(X, y))
    fit.start()
    while fit.is_alive():
        peak = max(peak, resident_mb())
        fit.join(0.002)
    return X.shape, peak - before


def memory(options):
    if not Path("/proc/self/statm").exists():
        return []
    few = options.select(["covertype", "bibtex", "adult"])
    names = options.names(*_data.GROUPS) if options.full else few
    params = {} if options.full else {"max_epochs": 2}
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(options.n_jobs, spawn, max_tasks_per_child=1) as pool:
        jobs = [pool.submit(peak_mb, name, options.data, params) for name in names]
        results = [job.result() for job in jobs]
    rows = [
        [name, f"{shape[0]:,}", f"{shape[1]:,}", f"{mb:.0f}"]
        for name, (shape, mb) in zip(names, results, strict=True)
    ]
    method = (
        f"Peak resident memory during a fit{'' if options.full else ' of 2 epochs'}, "
        "above that of a new process with sklip and the data loaded."
    )
    return Table(["Set", "Rows", "Features", "MB"], rows, method)


if __name__ == "__main__":
    # The MLP's iteration limit, and classes or labels that are rarer than the folds.
    warnings.simplefilter("ignore", UserWarning)
    main(
        "sgt_networks",
        [classification, regression, published, multilabel, speed, memory],
    )
