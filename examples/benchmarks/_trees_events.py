"""Rare events, labels that come a day late and a late class, for `bench_trees.py`."""

from copy import deepcopy

import _data
import numpy as np
import pandas as pd
from _harness import Table, spread
from river import tree
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import average_precision_score, log_loss

from sklip import SGTClassifier

N_UNSCORED = 1000
EXAMPLES = 25, 50, 100


def _read_flights(options, minutes):
    """Return the raw frame of the flights that arrived, and which were that late."""
    X = _data.read_frame("flights", options.data).dropna(subset="arr_delay")
    return X, (X.pop("arr_delay") > minutes).to_numpy(int)


def _model(params):
    """Return the name of the trees with `params`, and seeded ones."""
    return repr(SGTClassifier(**params)), SGTClassifier(**params, random_state=0)


def _tail(n_rows):
    X = pd.DataFrame(np.random.default_rng(0).lognormal(size=(n_rows, 4)))
    return X, (X[0] > X[0].quantile(0.995)).to_numpy(int)


def rare_events(options):
    """Rank the rare rows of a stream, and of a table's last third."""
    problems = [
        ("Flights over 3 hours late", *_read_flights(options, 180), "dep_delay"),
        ("The top 0.5% of a feature", *_tail(300_000), 0),
    ]
    rows = []
    for problem, X, y, column in problems:
        n, numbers = 2 * len(y) // 3, X.select_dtypes("number")

        def cells(on_stream, held_out, y=y, n=n):
            scored = (on_stream, y[N_UNSCORED:]), (held_out, y[n:])
            return [
                "" if p is None else spread(average_precision_score(truth, p), 3)
                for p, truth in scored
            ]

        for name, model in map(_model, [{}, {"n_estimators": 1}]):
            p = model.test_then_train(X, y, [0, 1], response_method="predict_proba")
            fitted = model.fit(X[:n], y[:n]).predict_proba(X[n:])
            rows.append([problem, name, *cells(p[N_UNSCORED:, 1], fitted[:, 1])])
        peer = HistGradientBoostingClassifier(random_state=0).fit(numbers[:n], y[:n])
        fitted, known = peer.predict_proba(numbers[n:])[:, 1], X[column].to_numpy()
        rows.append([problem, "Histogram boosting", *cells(None, fitted)])
        by_column = cells(known[N_UNSCORED:], known[n:])
        rows.append([problem, "Sorting by the telling column", *by_column])
    method = (
        "Average precision. The stream is scored row by row, without its first 1,000 "
        "rows; ``fit`` gets the first two thirds, and is scored on the rest. The "
        "flights are a raw frame in time order, with the delay at departure; histogram "
        "boosting gets its numeric columns. The other table has 300,000 rows of four "
        "log-normal features, and no noise."
    )
    return Table(["Event", "Learner", "Stream", "``fit``"], rows, method)


def flights(options):
    """Predict each day's late flights before learning that day."""
    X, y = _read_flights(options, 15)
    X = X.drop(columns="dep_delay")
    days = list(X.groupby(X["departure"].dt.date).indices.values())
    later = np.concatenate(days[1:])
    so_far = [np.full(len(day), y[: day[0]].mean()) for day in days[1:]]
    constant = spread(log_loss(y[later], np.concatenate(so_far)), 4)
    rows = [["The share so far", constant, ""]]
    for params in {}, {"n_estimators": 1}:
        cells = []
        for drift in False, True:
            model, p = _model(params | {"drift": drift})[1], []
            model.partial_fit(X.iloc[days[0]], y[days[0]], classes=[0, 1])
            for day in days[1:]:
                p.append(model.predict_proba(chunk := X.iloc[day])[:, 1])
                model.partial_fit(chunk, y[day])
            cells.append(spread(log_loss(y[later], np.concatenate(p)), 4))
        rows.append([_model(params)[0], *cells])
    method = (
        f"Log loss of arriving over 15 minutes late, on {len(later):,} flights from "
        "New York in 2013. The raw frame has what is known before departure."
    )
    return Table(["Learner", "``drift=False``", "``drift=True``"], rows, method)


class _HoeffdingTree:
    def __init__(self):
        self.tree = tree.HoeffdingTreeClassifier()

    def partial_fit(self, X, y, classes):
        for row, target in zip(X.tolist(), y.tolist(), strict=True):
            self.tree.learn_one(dict(enumerate(row)), target)

    def predict(self, X):
        return np.array([self.tree.predict_one(dict(enumerate(x))) for x in X.tolist()])


def _late_scores(model, X, y, late):
    """Return the recall of class `late` as it comes, and the others' last accuracy."""
    n_early, test, scores = len(y) // 2, slice(-2000, None), []
    early = np.flatnonzero(y[:n_early] != late)
    model.partial_fit(X[early], y[early], classes=np.unique(y[early]))
    first, examples = n_early, n_early + np.flatnonzero(y[n_early:] == late)
    for stop in examples[np.subtract(EXAMPLES, 1)] + 1:
        model.partial_fit(X[first:stop], y[first:stop], classes=np.unique(y))
        first, is_right = stop, model.predict(X[test]) == y[test]
        scores.append(is_right[y[test] == late].mean())
    return [*scores, is_right[y[test] != late].mean()]


def late_class(options):
    """Hold back each digit of pendigits in turn, for half of the stream."""
    X, y = options.load("pendigits")
    order = np.random.default_rng(0).permutation(len(y))
    X, y, rows = X.to_numpy(float)[order], y[order], []
    learners = dict(map(_model, [{}, {"n_estimators": 1}]))
    learners["river HoeffdingTreeClassifier"] = _HoeffdingTree()
    for name, model in learners.items():
        scores = np.array(
            [_late_scores(deepcopy(model), X, y, k) for k in np.unique(y)]
        )
        *recalls, others = map(spread, scores.T)
        rows.append([name, *recalls, spread(scores[:, -2].min()), others])
    header = ["Learner", *(f"Recall after {n}" for n in EXAMPLES)]
    method = (
        "A digit is absent from the first half of the shuffled rows, and is then added "
        "to ``classes``. Scores are on the last 2,000 rows, which are not learned, "
        "after so many of its examples: mean and deviation over the ten digits."
    )
    return Table([*header, "Worst digit", "Accuracy on the others"], rows, method)
