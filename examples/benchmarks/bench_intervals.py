"""The coverage and width of 90% intervals, on raw tables and on a stream."""

import _data
import _harness
import _tables
import numpy as np
from _harness import Options, Table
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

import sklip

N_ROWS, N_FLIGHTS, FIRST, CHUNK, DELAY = 4000, 60_000, 2000, 100, 200
TAILS = 0.05, 0.95
VALUES = {*_data.GROUPS["regression"], *_tables.RDATASETS}


def _coverage(ends, predicted, y):
    """Return the coverage of all rows, and of the worse half by predicted value."""
    is_covered = (ends[:, 0] <= y) & (y <= ends[:, 1])
    halves = np.array_split(is_covered[predicted.argsort(kind="stable")], 2)
    return is_covered.mean(), min(half.mean() for half in halves)


def _quantile_models(data):
    """Return the ends that two quantile models give for the test rows."""
    model = HistGradientBoostingRegressor(loss="quantile", random_state=0)
    fits = (clone(model).set_params(quantile=q).fit(data.X, data.y) for q in TAILS)
    return np.column_stack([fit.predict(data.X_test) for fit in fits])


def _calibrated_width(ends, y, coverage):
    """Return the mean width of `ends`, once both are moved to reach `coverage`."""
    margin = np.quantile(np.maximum(ends[:, 0] - y, y - ends[:, 1]), coverage)
    return np.maximum(ends[:, 1] - ends[:, 0] + 2 * margin, 0).mean()


def _cells(coverage, worse_half, ratio):
    return f"{100 * coverage:.1f}", f"{100 * worse_half:.1f}", f"{ratio:.2f}"


@threadpool_limits.wrap(1)
def tables(options: Options) -> Table:
    """Intervals after `fit`, beside two quantile models of boosting."""
    models = {
        "Trees": sklip.SGTRegressor(random_state=0),
        "Stack": sklip.StreamStackingRegressor(random_state=0),
        "Network": sklip.SGTNetworkRegressor(random_state=0),
    }
    rows = []
    for label, group in ("Tuning", _tables.TUNING), ("Other", _tables.UNTOUCHED):
        found = []
        for name in options.select([name for name in group if name in VALUES]):
            data, figures = _tables.split(name, options.data, N_ROWS), []
            peer, y = _quantile_models(data), data.y_test
            for model in models.values():
                ends = model.fit(data.X, data.y).predict_interval(data.X_test)
                coverage, half = _coverage(ends, model.predict(data.X_test), y)
                ratio = np.diff(ends).mean() / _calibrated_width(peer, y, coverage)
                figures.append((coverage, half, ratio))
            found.append(figures)
            cells = (cell for one in figures for cell in _cells(*one))
            rows.append([name, f"{len(y):,}", *cells])
        if found:
            means = np.mean(found, axis=0)
            means[:, 2] = np.exp(np.log(found).mean(axis=0)[:, 2])
            cells = (cell for one in means for cell in _cells(*one))
            rows.append([f"{label} tables, mean", "", *cells])
    measures = "covered, %", "worse half, %", "width"
    return Table(
        ["Table", "Test rows", *(f"{m}: {what}" for m in models for what in measures)],
        rows,
        f"90% intervals of the default regressors, from at most {N_ROWS:,} training "
        "rows. The halves are by predicted value. The width is over that of two "
        "quantile models of histogram boosting, which are widened on the test rows "
        "themselves until they cover as many; its mean is geometric. The targets are "
        "88 to 92%, 85% and 1. By chance alone, the coverage of 250 test rows has a "
        "standard deviation of 1.9 points, and that of 2,500 one of 0.6.",
    )


def _with_late_labels(model, X, y, respond):
    """Return `respond` for each chunk, while the last `DELAY` labels are unknown."""
    model.partial_fit(X[: FIRST - DELAY], y[: FIRST - DELAY])
    responses = []
    for first in range(FIRST, len(y), CHUNK):
        responses.append(respond(model, X[first : first + CHUNK]))
        known = slice(first - DELAY, first - DELAY + CHUNK)
        model.partial_fit(X[known], y[known])
    return np.concatenate(responses)


def flights(options: Options) -> Table:
    """Intervals on a raw stream whose labels come late."""
    frame = _data.read_frame("flights", options.data).dropna(subset="arr_delay")
    frame = frame if options.full else frame[:N_FLIGHTS]
    X, y = frame.drop(columns=["arr_delay", "dep_delay"]), frame["arr_delay"].to_numpy()
    trees, found = sklip.SGTRegressor(random_state=0), {}

    def respond(model, X):
        return np.c_[model.predict_interval(X), model.predict(X)]

    for name, model in {
        "Trees": clone(trees),
        "Trees with drift": clone(trees).set_params(drift=True),
        "Stack": sklip.StreamStackingRegressor(random_state=0),
    }.items():
        found[name] = _with_late_labels(model, X, y, respond)
    pair = (clone(trees).set_params(loss="quantile", quantile=q) for q in TAILS)
    ends = [_with_late_labels(one, X, y, type(one).predict) for one in pair]
    found["Two quantile models of trees"] = np.column_stack(
        [*ends, found["Trees"][:, 2]]
    )
    rows = []
    for name, responses in found.items():
        ends, predicted = responses[:, :2], responses[:, 2]
        shares = _coverage(ends, predicted, y[FIRST:])
        width = f"{np.diff(ends).mean():.0f}"
        rows.append([name, *(f"{100 * share:.1f}" for share in shares), width])
    return Table(
        ["Model", "Covered, %", "Worse half, %", "Mean width, minutes"],
        rows,
        f"90% intervals for the arrival delay of {len(y):,} flights in time order, "
        f"from the raw frame without dep_delay. After the first {FIRST:,}, each "
        f"chunk of {CHUNK} is predicted while the labels of the {DELAY} rows before it "
        "are unknown. The target is 87 to 93%.",
    )


if __name__ == "__main__":
    _harness.main("intervals", [tables, flights])
