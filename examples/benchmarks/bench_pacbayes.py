"""PAC-Bayes bounds, selection by bound, and SVM updates for nets."""

import time

import numpy as np
from _harness import Options, Table, compile_seconds, main, spread
from _memory import cost, in_new_process
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.model_selection import GridSearchCV, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.parallel import Parallel, delayed

from sklip import PACBayesSVC
from sklip.pacbayes import certify

SETS = ["waveform", "pima", "ringnorm", "spambase"]
MORE_SETS = ["twonorm", "segment", "vehicle", "satimage"]
MANY_CLASSES = ["satimage", "segment", "waveform", "vehicle"]
PLAIN = {"prior": "origin", "bias": 0}
# Each method's parameters, and its bounds in Parrado-Hernandez et al. (2012).
METHODS = {
    "SVM, origin prior": (PLAIN, [0.203, 0.424, 0.203, 0.254]),
    "SVM, expectation prior": (
        PLAIN | {"bound": "expectation"},
        [0.202, 0.428, 0.201, 0.249],
    ),
    "SVM, PrPAC": (PLAIN | {"bound": "prior"}, [0.185, 0.420, 0.110, 0.198]),
    "Defaults: eta-prior SVM, tau-PrPAC": ({}, [0.176, 0.416, 0.050, 0.178]),
}
PUBLISHED_ERRORS = [0.086, 0.233, 0.016, 0.072]


def load(options, name):
    X, y = options.load(name)
    X = X.to_numpy(np.float64)
    return (X[:, :21], y == 1) if name == "waveform" else (X, y)


def run_split(model, X, y, train, test, seed):
    """Return the Gibbs bound, the test error and the seconds of one fit."""
    model = clone(model)
    if isinstance(model, PACBayesSVC):
        PACBayesSVC().fit(X[train[:100]], y[train[:100]])  # Loads the compiled code.
        model.set_params(random_state=seed)
    start = time.perf_counter()
    model.fit(X[train], y[train])
    seconds = time.perf_counter() - start
    error = 1 - model.score(X[test], y[test])
    return getattr(model, "gibbs_bound_", np.nan), error, seconds


def run_splits(options, model, X, y, n_splits):
    """Return `run_split`'s three figures over random 80/20 splits; more if small."""
    n_splits *= 5 if len(X) < 1000 else 1
    splits = ShuffleSplit(n_splits, test_size=0.2, random_state=0).split(X)
    jobs = (delayed(run_split)(model, X, y, *s, seed) for seed, s in enumerate(splits))
    return np.transpose(Parallel(options.n_jobs)(jobs))


def bounds(options: Options) -> list[Table]:
    n_splits, rows, errors = 20 if options.full else 6, [], []
    for name in options.select(SETS):
        X, y = load(options, name)
        for method, (params, published) in METHODS.items():
            gibbs, error, _ = run_splits(options, PACBayesSVC(**params), X, y, n_splits)
            paper = f"{published[SETS.index(name)]:.3f}"
            rows.append([name, method, spread(gibbs, 3), paper, spread(error, 3)])
        risk, paper = np.minimum(2 * gibbs, 1), PUBLISHED_ERRORS[SETS.index(name)]
        errors.append([name, spread(risk, 3), spread(error, 3), f"{paper:.3f}"])
    method = (
        f"Mean and standard deviation over {n_splits} random 80/20 splits "
        f"({5 * n_splits} for pima), with delta = 0.01 and the default grid. The plain "
        "SVMs have no bias. Features are passed unscaled; waveform is its first 21, "
        "with class 1 against the rest. Published figures are from Parrado-Hernandez "
        "et al. (2012)."
    )
    return [
        Table(
            ["Data", "Method", "Gibbs bound", "Published", "Test error"], rows, method
        ),
        Table(
            ["Data", "Risk bound", "Test error", "Published test error"],
            errors,
            "The default model on the same splits. The risk bound covers predict.",
        ),
    ]


def selection(options: Options) -> Table:
    n_splits, rows, means = 10 if options.full else 4, [], []
    for name in options.select(SETS + MORE_SETS * options.full):
        X, y = load(options, name)
        grid = {"C": [0.1, 1, 10], "gamma": np.array([0.125, 0.5, 2]) / X.shape[1]}
        peer = make_pipeline(StandardScaler(), GridSearchCV(SVC(), grid, cv=10))
        _, error, seconds = run_splits(options, PACBayesSVC(), X, y, n_splits)
        _, peer_error, peer_seconds = run_splits(options, peer, X, y, n_splits)
        figures = [100 * error, 100 * peer_error, seconds, peer_seconds]
        figures.append(peer_seconds / seconds)
        rows.append([name, *map(spread, figures)])
        means.append([figure.mean() for figure in figures])
    rows.append(["mean", *map(spread, np.mean(means, axis=0))])
    header = ["Data", "Error % by bound", "Error % by CV", "Seconds by bound"]
    return Table(
        [*header, "Seconds by CV", "Times faster"],
        rows,
        "PACBayesSVC() against GridSearchCV(SVC(), cv=10) on standardised features, "
        f"over the same three C and three gamma, on {n_splits} random 80/20 splits "
        f"({5 * n_splits} under 1,000 rows). Each fit has one thread.",
    )


def run_many_classes(X, y, train, test, seed):
    """Return the bounds and the accuracies of one split, ours first."""
    model = PACBayesSVC(random_state=seed).fit(X[train], y[train])
    # The SVC learns from the prior's rows, and is tested on the certified ones.
    certified = train[model.certified_rows_]
    first = np.setdiff1d(train, certified)
    grid = {"C": [0.1, 1, 10, 100], "gamma": np.array([0.125, 0.5, 2]) / X.shape[1]}
    bounds, models = [model.risk_bound_], [model]
    for svc in SVC(), GridSearchCV(SVC(), grid, cv=3):
        models.append(make_pipeline(StandardScaler(), svc).fit(X[first], y[first]))
        held_out = certify(models[-1], X[certified], y[certified], bound="holdout")
        bounds.append(held_out.risk_bound)
    return [*bounds, *(one.score(X[test], y[test]) for one in models)]


def many_classes(options: Options) -> list[Table]:
    n_splits, bounds, accuracies = 20 if options.full else 6, [], []
    for name in options.select(MANY_CLASSES):
        X, y = options.load(name)
        X, y = X.to_numpy(np.float64), np.unique(y, return_inverse=True)[1]
        splits = ShuffleSplit(n_splits, test_size=0.25, random_state=0).split(X)
        jobs = (delayed(run_many_classes)(X, y, *s, i) for i, s in enumerate(splits))
        figures = np.transpose(Parallel(options.n_jobs)(jobs))
        ours, plain, tuned = figures[:3]
        cells = spread(ours, 3), spread(plain, 3), spread(ours / plain)
        bounds.append([name, *cells, spread(tuned, 3), spread(ours / tuned)])
        accuracies.append([name, *(spread(one, 1, 100) for one in figures[3:])])
    return [
        Table(
            ["Data", "Risk bound", "SVC, held out", "Ratio", "Tuned SVC", "Ratio"],
            bounds,
            f"PACBayesSVC() on 75% of the rows, over {n_splits} random splits, with "
            "delta = 0.01. Each SVC is fitted on a standardised half of those rows, "
            "and gets the hold-out bound from the other half. The tuned one searches "
            "the same C and gamma by three-fold cross-validation. The target for the "
            "first ratio is 2.3, on the first three sets.",
        ),
        Table(
            ["Data", "PACBayesSVC", "SVC", "Tuned SVC"],
            accuracies,
            "The accuracy of the same models on the other 25%, in percent.",
        ),
    ]


def _fit_generated(n: int, params: dict) -> list[str]:
    shape = {"n_informative": 10, "flip_y": 0.05, "random_state": 0}
    X, y = make_classification(n + 10_000, **shape)
    model = PACBayesSVC(random_state=0, **params).fit(X[:100], y[:100])
    fit = cost(model.fit, X[:n], y[:n])
    rates = model.gibbs_bound_, 1 - model.score(X[n:], y[n:])
    return [f"{fit.seconds:.1f}", f"{fit.peak / 1e9:.2f}", *(f"{r:.3f}" for r in rates)]


def size(options: Options) -> list[Table]:
    cases = [(5000, {}), (50_000, {} if options.full else {"gamma": "scale"})]
    cases += [(n, {"kernel": "linear"}) for n in (50_000, *[500_000] * options.full)]
    rows = []
    for n, params in cases:
        figures = in_new_process(_fit_generated, n, params)
        rows.append([f"{n:,}", repr(PACBayesSVC(**params)), *figures])
    setup = "from sklip import PACBayesSVC"
    compiling = compile_seconds(setup, "PACBayesSVC().fit([[0], [1]] * 5, [0, 1] * 5)")
    return [
        Table(
            ["Rows", "Model", "Seconds", "Peak GB", "Gibbs bound", "Test error"],
            rows,
            "One fit on 20 synthetic features, in a process of its own, whose whole "
            "resident memory is counted. BLAS may use every core. The error is on "
            "10,000 other rows, and 5% of all labels are random.",
        ),
        Table(
            ["First process", "Later processes"],
            [[f"{seconds:.1f}" for seconds in compiling]],
            "Seconds for a tiny fit, which compiles the kernels or loads them.",
        ),
    ]


if __name__ == "__main__":
    # Imported here, so that torch is not in the processes whose memory is measured.
    from _pacbayes_updates import updates

    main("pacbayes", [bounds, many_classes, selection, size, updates])
