"""SGT networks beside the published figures, on label sets, and their memory."""

import warnings
from itertools import product

import _data
from _harness import Table, dense_encoder, main, spread
from _memory import cost, in_new_process
from lightgbm import LGBMClassifier
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.metrics import accuracy_score, jaccard_score
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.parallel import Parallel, delayed

from sklip import SGTNetwork, SGTNetworkRegressor

# The sets here that had a say in the defaults.
TUNED = {
    *("adult", "bank_marketing", "churn", "electricity", "phishing"),
    *("birds", "emotions", "yeast"),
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
OURS, CUT = "SGT network", "threshold=0.5"
# For each (set, number of folds, fold, model) that any section has fitted, its scores.
FITTED = {}


def half(name):
    return "tuning" if name in TUNED else "held out"


def network(kind=SGTNetwork, **params):
    return kind(random_state=0, **params)


def load(options, name):
    """Return a set without what peers reject: empty columns, and odd column names."""
    X, y = options.load(name)
    X = X.dropna(axis=1, how="all")
    return X.set_axis([f"x{j}" for j in range(X.shape[1])], axis=1), y


def score(y, predicted):
    if y.ndim == 2:
        return jaccard_score(y, predicted, average="samples", zero_division=1)
    return accuracy_score(y, predicted)


def run_fold(n_folds, fold, label, model, X, y):
    """Fit once, and return a score for each column of a table that the fit yields."""
    kind = KFold if y.ndim == 2 else StratifiedKFold
    train, test = list(kind(n_folds, shuffle=True, random_state=0).split(X, y))[fold]
    model, X_test = clone(model).fit(X.iloc[train], y[train]), X.iloc[test]
    predictions = {label: model.predict(X_test)}
    if label == OURS and y.ndim == 2:
        predictions[CUT] = model.set_params(threshold=0.5).predict(X_test)
    return {column: score(y[test], p) for column, p in predictions.items()}


def cross_scores(options, names, models, n_folds, n_used):
    """Return the scores by set and column, on the first `n_used` of the folds.

    All fits share one queue, so that no core waits for the slowest model of a set.
    """
    sets = {name: load(options, name) for name in names}
    keys = list(product(names, [n_folds], range(n_used), models))
    new = [key for key in keys if key not in FITTED]
    new.sort(key=lambda key: -sets[key[0]][0].size)
    tasks = (delayed(run_fold)(*key[1:], models[key[-1]], *sets[key[0]]) for key in new)
    FITTED.update(zip(new, Parallel(options.n_jobs, batch_size=1)(tasks), strict=True))
    scores = {name: {} for name in names}
    for key in keys:
        for column, value in FITTED[key].items():
            scores[key[0]].setdefault(column, []).append(value)
    return scores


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
    models = {OURS: network()}
    if options.full:
        models["second_order=True"] = network(second_order=True)
    names = options.select([*PUBLISHED_ACCURACY])
    scores = cross_scores(options, names, models, n_folds, n_folds)
    method = (
        f"Accuracy in %, mean ± standard deviation over {n_folds} shuffled folds. The "
        "published figures are means over 10 other folds."
    )
    return beside_published(scores, PUBLISHED_ACCURACY, 2, 100, method)


def multilabel(options):
    names, n_shared = options.select([*PUBLISHED_JACCARD]), 10 if options.full else 3
    peers = {
        "Random forest": RandomForestClassifier(random_state=0),
        "MLP": MLPClassifier((100, 100), random_state=0),
    }
    if options.full:
        light = LGBMClassifier(random_state=0, n_jobs=1, verbose=-1)
        boosting = HistGradientBoostingClassifier(random_state=0)
        peers["HGB"], peers["LightGBM"] = map(OneVsRestClassifier, (boosting, light))
    peers = {label: make_pipeline(dense_encoder(), one) for label, one in peers.items()}
    alone = cross_scores(options, names, {OURS: network()}, 10, 10)
    beside = cross_scores(options, names, {OURS: network(), **peers}, 10, n_shared)
    method = (
        "Jaccard index averaged over rows (1 if both sets are empty), mean ± standard "
        "deviation over 10 shuffled folds. The network's default picks each row's best "
        "expected F1; the last column cuts the same probabilities at 0.5."
    )
    shared = f"The same on {n_shared} of these folds, beside peers that cut at 0.5."
    return [
        beside_published(alone, PUBLISHED_JACCARD, 3, 1, method),
        beside_published(beside, {}, 3, 1, shared),
    ]


def peak_mb(name, folder, full):
    """Return how far a fit raises the resident memory of this process."""
    X, y = _data.load(name, folder)
    kind = SGTNetworkRegressor if name in _data.GROUPS["regression"] else SGTNetwork
    network(kind, max_epochs=1).fit(X[:: len(y) // 200], y[:: len(y) // 200])
    model = network(kind, max_epochs="auto" if full or len(y) <= 100_000 else 2)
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
    main("sgt_networks", [published, multilabel, memory])
