"""The MLPs with default parameters, beside other limits and scikit-learn's models."""

import time
import warnings
from collections import defaultdict

import numpy as np
from _harness import Table, dense_encoder
from scipy import sparse
from sklearn.base import clone, is_regressor
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import log_loss
from sklearn.model_selection import ShuffleSplit, StratifiedKFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import StandardScaler

import sklip

TIMES = " The last column gives the CPU seconds of LCC's fit."


def nets(kind):
    lcc, maxgain = (getattr(sklip, f"{one}MLP{kind}") for one in ("LCC", "MaxGain"))
    return {
        "LCC": lcc(random_state=0),
        "MaxGain": maxgain(random_state=0),
        "Published LCC, limit 4": lcc(max_norm=4, random_state=0),
    }


def other_limits(kind):
    """Return the default net under a tight limit, and under none."""
    lcc = getattr(sklip, f"LCCMLP{kind}")
    return {
        "LCC, limit 2": lcc(max_norm=2, encode=True, random_state=0),
        "No limit": lcc(max_norm=None, random_state=0),
    }


def scores_of(model, X, y):
    if is_regressor(model):
        return {"r2": model.score(X, y)}
    proba = model.predict_proba(X)
    if y.ndim == 2:
        loss = y.shape[1] * log_loss(y.ravel(), proba.ravel())
        return {"top": 100 * y[range(len(y)), proba.argmax(axis=1)].mean(), "log": loss}
    loss = log_loss(y, proba, labels=model.classes_)
    return {"accuracy": 100 * np.mean(model.predict(X) == y), "log": loss}


def measure(models, X, y, splits, encoder, spoil=lambda y: y):
    """Return the mean over the splits of each (model's name, metric), with "time"."""
    for kind in ("Classifier", "Regressor"):
        for net in nets(kind).values():  # Compiling is not timed.
            net.set_params(max_epochs=1).fit(np.eye(40), np.arange(40) % 2)
    found = defaultdict(list)
    for train, test in splits.split(X, y):
        rows = getattr(X, "iloc", X)
        X_train, y_train = encoder.fit_transform(rows[train]), spoil(y[train])
        X_test = encoder.transform(rows[test])
        for name, model in models.items():
            start = time.process_time()
            model = clone(model).fit(X_train, y_train)
            found[name, "time"].append(time.process_time() - start)
            for metric, score in scores_of(model, X_test, y[test]).items():
                found[name, metric].append(score)
    return {key: np.mean(values) for key, values in found.items()}


def measure_sets(options, names, models, splits, **kwargs):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of no convergence, or of one class.
        return {
            name: measure(
                models, *options.load(name), splits, dense_encoder(), **kwargs
            )
            for name in names
        }


def table(results, models, metric, digits, method, times=False):
    """Return a row for each set, and their mean if there are several."""
    rows = {
        name: [found[model, metric] for model in models]
        + [found["LCC", "time"]] * times
        for name, found in results.items()
    }
    if len(rows) > 1:
        rows["mean"] = np.mean(list(rows.values()), axis=0)
    places = [digits] * len(models) + [1] * times
    cells = [
        [name, *(f"{value:.{n}f}" for value, n in zip(row, places, strict=True))]
        for name, row in rows.items()
    ]
    header = ["Set", *models, *["Seconds"] * times]
    return Table(header, cells, method + TIMES * times)


class EnoughFolds(StratifiedKFold):
    """Stops after the first fold if that has 1,500 test rows."""

    def split(self, X, y):
        splits = list(super().split(X, y))
        return splits[:1] if len(splits[0][1]) >= 1500 else splits


def folds(options):
    return StratifiedKFold(5 if options.full else 3, shuffle=True, random_state=0)


def noisy(options):
    models = {
        **nets("Classifier"),
        **other_limits("Classifier"),
        "LCCMLPClassifierCV": sklip.LCCMLPClassifierCV(random_state=0),
        "Logistic regression": LogisticRegression(max_iter=1000),
        "MLPClassifier": MLPClassifier(random_state=0),
        "Histogram boosting": HistGradientBoostingClassifier(random_state=0),
    }
    names, splits = options.names("noisy"), folds(options)
    if not names:
        return []
    method = (
        f"Log loss over {splits.n_splits} folds. Numbers are imputed and standardised, "
        "and categories one-hot encoded."
    )
    results = measure_sets(options, names, models, splits)
    return table(results, models, "log", 3, method, times=True)


def accuracy(options):
    peer = MLPClassifier((100, 100), random_state=0)
    models = {**nets("Classifier"), "MLPClassifier": peer}
    names, quick = (
        options.names("numeric"),
        EnoughFolds(3, shuffle=True, random_state=0),
    )
    splits = folds(options) if options.full else quick
    if not names:
        return []
    method = (
        f"Accuracy in percent over {splits.n_splits} folds, on standardised features. "
        "Every net has two hidden layers of 100 units."
    ) + " Sets of 4,500 rows or more run only their first fold." * (splits is quick)
    results = measure_sets(options, names, models, splits)
    return [
        table(results, models, "accuracy", 2, method),
        table(results, models, "log", 3, "Log loss of the same fits.", times=True),
    ]


def with_noise(y):
    return y + np.random.default_rng(0).normal(scale=y.std(), size=len(y))


def regression(options):
    peer = MLPRegressor(random_state=0)
    models = {
        **nets("Regressor"),
        "RidgeCV": RidgeCV(np.logspace(-3, 3, 13)),
        "MLPRegressor": TransformedTargetRegressor(peer, transformer=StandardScaler()),
    }
    names, repeats = options.names("regression"), 3 if options.full else 1
    if not names:
        return []
    n_rows = 0.75 if options.full else 10_000
    whole = ShuffleSplit(repeats, train_size=n_rows, test_size=0.25, random_state=0)
    small = ShuffleSplit(3 * repeats, train_size=500, test_size=4000, random_state=0)
    clean = measure_sets(options, names, models, whole)
    spoiled = measure_sets(options, names, models, small, spoil=with_noise)
    methods = (
        f"R² on a held-out quarter, in {repeats} split(s) with train_size={n_rows}. "
        "Numbers are standardised, and so is the target of MLPRegressor.",
        f"R² on 4,000 clean rows, over {small.n_splits} samples of 500 training rows "
        "whose targets get Gaussian noise of their own standard deviation.",
    )
    return [
        table(results, models, "r2", 4, method, times=True)
        for results, method in zip((clean, spoiled), methods, strict=True)
    ]


def with_wrong_labels(y):
    rng, n_classes = np.random.default_rng(0), y.max() + 1
    shifts = rng.integers(1, n_classes, len(y)) * (rng.random(len(y)) < 0.2)
    return (y + shifts) % n_classes


def few_rows(options):
    free = sklip.LCCMLPClassifier(max_norm=None, encode=False, random_state=0)
    models = nets("Classifier") | other_limits("Classifier")
    models["Published, no limit"] = free
    splits = ShuffleSplit(10 if options.full else 3, train_size=270, random_state=0)
    if not (names := options.select(["letter", "pendigits", "vowel"])):
        return []
    results = measure_sets(options, names, models, splits, spoil=with_wrong_labels)
    method = (
        f"Accuracy in percent on clean rows, over {splits.n_splits} samples of 270 "
        "training rows, a fifth of whose labels are changed to another class."
    )
    return table(results, models, "accuracy", 1, method)


def text(options):
    peer = OneVsRestClassifier(LogisticRegression(solver="liblinear"))
    models = {**nets("Classifier"), "Logistic regression": peer}
    split = ShuffleSplit(3 if options.full else 1, test_size=1 / 3, random_state=0)
    results = {}
    for name in options.select(["bibtex"]):
        X, y = options.load(name)
        counts = sparse.csr_array(X.to_numpy(np.float32))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            results[name] = measure(models, counts, y, split, TfidfTransformer())
    if not results:
        return []
    method = (
        f"Precision at 1 in percent on a held-out third, in {split.n_splits} split(s), "
        "from sparse TF-IDF rows. Logistic regression has one model for each label."
    )
    return [
        table(results, models, "top", 1, method),
        table(results, models, "log", 2, "Log loss, summed over labels.", times=True),
    ]
