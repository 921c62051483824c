"""The default models on raw tables, beside CatBoost's defaults and other boosting."""

import tracemalloc
from itertools import chain

import _tables
import numpy as np
import pandas as pd
from _harness import Table, main
from _memory import cost, in_new_process
from joblib import Parallel, delayed
from scipy.stats import gmean
from sklearn.base import clone
from sklearn.datasets import make_friedman1

import sklip

CHUNK = 200
MEASURE = (
    "Test log loss or RMSE over that of CatBoost's defaults, on one split. Means are "
    "geometric. Time is the total CPU time of fit on one thread, over CatBoost's. The "
    "tables marked * chose sklip's defaults, and are left out of the first rows."
)


def _pair(classifier, regressor):
    return tuple(getattr(sklip, k)(random_state=0) for k in (classifier, regressor))


TREES = _pair("SGTClassifier", "SGTRegressor")
STACK = _pair("StreamStackingClassifier", "StreamStackingRegressor")
LCC = _pair("LCCMLPClassifier", "LCCMLPRegressor")


def _compile(pair):
    rng = np.random.default_rng(0)
    X, y = make_friedman1(300, random_state=0)
    X = pd.DataFrame(X).rename(columns=str)
    X["kind"] = pd.Categorical(rng.choice(["a", "b"], len(y)))
    for target in y, (y > 14) * 1, np.digitize(y, [12, 16]):
        _tables.measure(pair, _tables.Split(X, target, X, target))


def _each_table(options, task, names, models, *args):
    """Return `task` for each table. A process compiles, and then takes a share."""

    def work(share):
        for pair in models:
            if not isinstance(pair[0], _tables.Peer):
                _compile(pair)
        return [task(name, options.data, models, *args) for name in share]

    shares = [names[k :: options.n_jobs] for k in range(options.n_jobs)]
    parts = Parallel(options.n_jobs)(map(delayed(work), shares))
    found = dict(zip(chain(*shares), chain(*parts), strict=True))
    return np.array([found[name] for name in names])


def _measure(name, folder, models, n_rows):
    data = _tables.split(name, folder, n_rows)
    return [_tables.measure(pair, data) for pair in models]


def _marked(name):
    return name + " *" * (name in _tables.TUNING)


def _compare(options, names, n_rows, models):
    """Return the table of `models` beside CatBoost, and their losses and times."""
    if not (names := options.select(names)):
        return []
    pairs = [_tables.catboost(), *models.values()]
    results = _each_table(options, _measure, names, pairs, n_rows)
    ratios, seconds = results[:, 1:, 0] / results[:, :1, 0], results[..., 1]
    is_new = ~np.isin(names, _tables.TUNING)
    is_new |= not is_new.any()
    total = seconds[is_new].sum(axis=0)
    summary = {
        f"Mean of {is_new.sum()}": gmean(ratios[is_new]),
        "Worst": ratios[is_new].max(axis=0),
        "Time": total[1:] / total[0],
    }
    rows = [[f"**{k}**", *(f"{v:.3f}" for v in row), ""] for k, row in summary.items()]
    for name, row, own in zip(names, ratios, results[:, 0], strict=True):
        cells = [f"{value:.2f}" for value in row]
        rows.append([_marked(name), *cells, f"{own[0]:.4g} in {own[1]:.1f} s"])
    method = f"Up to {n_rows:,} training rows. {MEASURE}"
    return Table(["Table", *models, "CatBoost"], rows, method)


def _boosting():
    return {
        "LightGBM": _tables.lightgbm(),
        "Histogram boosting": _tables.histogram_boosting(),
    }


def small(options):
    """Fit the trees, the stack and the SGT networks to 4,000 rows at most."""
    networks = _pair("SGTNetwork", "SGTNetworkRegressor")
    models = {"Trees": TREES, "Stack": STACK, "SGT network": networks} | _boosting()
    return _compare(options, _tables.UNTOUCHED + _tables.TUNING, 4000, models)


def large(options):
    """Fit the trees to 30,000 rows at most."""
    return _compare(options, _tables.LARGE, 30_000, {"Trees": TREES} | _boosting())


def nets(options):
    """Fit the LCC and MaxGain nets to 4,000 rows at most."""
    maxgain = _pair("MaxGainMLPClassifier", "MaxGainMLPRegressor")
    models = {"LCC": LCC, "MaxGain": maxgain}
    return _compare(options, _tables.UNTOUCHED + _tables.TUNING, 4000, models)


def realmlp(options):
    """Fit LCC and the slow RealMLP to every third untouched table, or to all."""
    names = _tables.UNTOUCHED[:: 1 if options.full else 3]
    return _compare(options, names, 4000, {"LCC": LCC, "RealMLP": _tables.realmlp()})


def _go_on(name, folder, models):
    data, losses = _tables.split(name, folder, 4000), []
    X, y, half = data.X, data.y, len(data.y) // 2
    model = clone(models[0][not data.has_classes]).fit(X[:half], y[:half])
    losses.append(_tables.loss(model, data))
    named = {"classes": np.unique(y)} if data.has_classes else {}
    for first in range(half, len(y), CHUNK):
        model.partial_fit(X[first : first + CHUNK], y[first : first + CHUNK], **named)
        losses.append(_tables.loss(model, data))
    whole = _tables.measure(models[0], data)[0]
    return losses[0] / whole, losses[-1] / whole, max(losses) / losses[0]


def chunks(options):
    """Fit the trees to half of a table, and give them the rest in chunks."""
    names = options.select(_tables.UNTOUCHED)
    ratios = _each_table(options, _go_on, names, [TREES])
    rows = [["**Mean**", *(f"{value:.3f}" for value in gmean(ratios))]]
    for name, row in zip(names, ratios, strict=True):
        rows.append([name, *(f"{value:.3f}" for value in row)])
    header = ["Table", "First half", "With the rest", "Worst on the way, over the half"]
    method = (
        f"Half of up to 4,000 rows by fit, and the rest in chunks of {CHUNK}. Test log "
        "loss or RMSE over that of one fit to all rows. The mean is geometric."
    )
    return Table(header, rows, method)


def growth(options):
    """Time the trees as the rows grow tenfold, and trace their memory."""
    _compile(TREES)
    rows = []
    for n_rows in 10**4, 10**5, 10**6:
        X, y = make_friedman1(n_rows + 5000, 20, noise=1, random_state=0)
        data = _tables.Split(X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:])
        tracemalloc.start()
        error, seconds = _tables.measure(TREES, data)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        sizes = (f"{size / 1e6:,.0f}" for size in (data.X.nbytes, peak))
        rows.append([f"{n_rows:,}", f"{error:.3f}", f"{seconds:.1f}", *sizes])
    header = ["Rows", "RMSE", "CPU seconds", "Table, MB", "Peak besides, MB"]
    method = (
        "Friedman's first function with 20 columns and noise of deviation 1. The peak "
        "counts all that NumPy allocates, also pages that are never touched."
    )
    return Table(header, rows, method)


def _net_cost(n_rows):
    _compile(LCC)
    X, y = make_friedman1(n_rows + 5000, 24, noise=1, random_state=0)
    X, rng = pd.DataFrame(X).rename(columns=str), np.random.default_rng(0)
    X.iloc[::10, 20:] = np.nan
    for size in 2, 3, 5, 10, 20, 40:
        codes = rng.integers(size, size=len(y))
        X[f"kind {size}"], y = pd.Categorical(codes), y + codes % 2
    data = _tables.Split(X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:])
    found = []
    extra = cost(lambda: found.extend(_tables.measure(LCC, data))).extra
    return *found, data.X.memory_usage().sum(), extra


def net_growth(options):
    """Time LCC as the rows grow tenfold, and measure its memory."""
    rows = []
    for n_rows in 10**4, 10**5, 10**6:
        error, seconds, *sizes = in_new_process(_net_cost, n_rows)
        sizes = (f"{size / 1e6:,.0f}" for size in sizes)
        rows.append([f"{n_rows:,}", f"{error:.3f}", f"{seconds:.1f}", *sizes])
    header = ["Rows", "RMSE", "CPU seconds", "Table, MB", "Peak besides, MB"]
    method = (
        "LCCMLPRegressor on Friedman's first function, with noise of deviation 1: 24 "
        "numbers, four with gaps, and six columns of 2 to 40 categories. The peak is "
        "the resident memory above that of the process with its table."
    )
    return Table(header, rows, method)


if __name__ == "__main__":
    main("tables", [small, large, nets, realmlp, chunks, growth, net_growth])
