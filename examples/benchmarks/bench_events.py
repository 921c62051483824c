"""One dict at a time, as in a service: speed beside river, pauses and compiling."""

import json
import time

import _data
import _harness
import numpy as np
from _harness import Options, Table
from river import forest, tree
from sklearn.metrics import log_loss

from sklip import SGTClassifier, SGTRegressor, StreamStackingClassifier

N_RACED, N_EARLY, TURN = 20_000, 5000, 250
FOREST, TREE = "river's adaptive forest", "river's Hoeffding tree"
N_SERVED, N_FITTED, LATE_FIELD, LATE_CLASS = 100_000, 20_000, 40_000, 70_000


def _as_events(X):
    """Return the rows of a frame as JSON delivers them, without their null fields."""
    rows = json.loads(X.to_json(orient="records", date_format="iso"))
    return [{name: v for name, v in row.items() if v is not None} for row in rows]


def _serve(model, event, label):
    """Return the probability of class 1, and then learn the event."""
    if hasattr(model, "learn_one"):
        p = model.predict_proba_one(event).get(1, 0.0)
        model.learn_one(event, label)
    else:
        p = model.predict_proba([event])[0, 1]
        model.partial_fit([event], [label])
    return p


def speed(options: Options) -> Table:
    """Predict and learn one dict, beside river."""
    X, y = options.load("adult")
    events, y = _as_events(X[: N_RACED + 1]), y[: N_RACED + 1].tolist()
    nominal = X.select_dtypes("category").columns.tolist()
    arf = forest.ARFClassifier(nominal_attributes=nominal, seed=0)
    hoeffding = tree.HoeffdingTreeClassifier(nominal_attributes=nominal)
    entries = {  # Each has its peer's name, and a target for the ratio of their times.
        FOREST: (arf, FOREST, ""),
        "Default trees": (SGTClassifier(), FOREST, 0.1),
        "Trees with drift=True": (SGTClassifier(drift=True), FOREST, ""),
        "Default stack": (StreamStackingClassifier(), FOREST, 0.2),
        TREE: (hoeffding, TREE, ""),
        "One tree": (SGTClassifier(n_estimators=1), TREE, 2),
    }
    seconds, answers = ({name: [] for name in entries} for _ in range(2))
    for model, *_ in entries.values():
        if hasattr(model, "learn_one"):
            model.learn_one(events[0], y[0])
        else:
            model.set_params(random_state=0).partial_fit(events[:1], y[:1], [0, 1])
            model.predict_proba(events[:1])
    for first in range(1, N_RACED, TURN):
        turn = events[first : first + TURN], y[first : first + TURN]
        for name, (model, *_) in entries.items():
            start = time.process_time()
            answers[name] += [_serve(model, *one) for one in zip(*turn, strict=True)]
            seconds[name].append(time.process_time() - start)
    early = slice(N_EARLY // TURN)
    rows = [
        [
            name,
            f"{1e6 * sum(seconds[name]) / N_RACED:,.0f}",
            f"{sum(seconds[name]) / sum(seconds[peer]):#.3g}",
            f"{sum(seconds[name][early]) / sum(seconds[peer][early]):#.3g}",
            target,
            f"{log_loss(y[1:], np.clip(answers[name], 1e-3, 1 - 1e-3)):.3f}",
        ]
        for name, (_, peer, target) in entries.items()
    ]
    return Table(
        ["", "µs an event", "Over river's", f"First {N_EARLY:,}", "Target", "Log loss"],
        rows,
        f"CPU time to predict and then learn one dict of {X.shape[1]} mixed fields, "
        f"over the first {N_RACED:,} rows of adult. The models take turns of {TURN} "
        "events, so that all meet the same load. river has its defaults: ten trees in "
        "the forest. Probabilities are clipped at 0.001.",
    )


def _times_in_service(model, events, y):
    """Return the seconds that each event takes."""
    is_regressor, times = hasattr(model, "predict_interval"), []
    predict = model.predict_interval if is_regressor else model.predict_proba
    predict(events[:1])
    for i, (event, target) in enumerate(zip(events, y, strict=True)):
        named = {"classes": range(3)} if i == LATE_CLASS and not is_regressor else {}
        start = time.process_time()
        predict([event])
        model.partial_fit([event], [target], **named)
        times.append(time.process_time() - start)
    return np.array(times)


def pauses(options: Options) -> Table:
    """The slowest events of a stream with a late field, a late class and drift."""
    X = _data.read_frame("flights", options.data).dropna(subset="arr_delay")
    X, at = X[: N_FITTED + N_SERVED], np.arange(-N_FITTED, N_SERVED)
    delay = X.pop("arr_delay").to_numpy()
    X["dep_delay"] = X["dep_delay"].where(at >= LATE_FIELD)
    classes = (delay > 15).astype(int) + ((delay > 60) & (at >= LATE_CLASS))
    events, rows = _as_events(X), []
    for name, model in {
        "Default trees": SGTClassifier(),
        "Default trees, after fit": SGTClassifier(),
        "Default stack": StreamStackingClassifier(),
        "Regressor with drift=True, and intervals": SGTRegressor(drift=True),
    }.items():
        model.set_params(random_state=0)
        y, named = (
            (delay, {}) if "Regressor" in name else (classes, {"classes": [0, 1]})
        )
        if name.endswith("fit"):
            model.fit(events[:N_FITTED], y[:N_FITTED])
        served = events[N_FITTED:], y[N_FITTED:].tolist()
        model.partial_fit(events[N_FITTED - 1 : N_FITTED], [y[N_FITTED - 1]], **named)
        times = 1000 * _times_in_service(model, *served)
        cells = (f"{np.quantile(times, q):.2f}" for q in (0.5, 0.99))
        rows.append([name, *cells, f"{times.max():.0f}", len(model.drift_points_)])
    return Table(
        ["", "Median, ms", "99th percentile, ms", "Slowest, ms", "Alarms"],
        rows,
        f"CPU time to predict and then learn each of {N_SERVED:,} flights, after the "
        "first two calls. The dicts have a time as text, and thousands of tail "
        f"numbers. A field turns up at event {LATE_FIELD:,}, and a third class at "
        f"{LATE_CLASS:,}. The fit is to {N_FITTED:,} earlier flights. The target is no "
        "pause of a second.",
    )


def first_calls(options: Options) -> Table:
    """The wait for the first event, with and without cached kernels."""
    calls = "().partial_fit([{'x': 0}], [0], [0, 1]).predict([{'x': 0}])"
    rows = []
    for name in "SGTClassifier", "StreamStackingClassifier":
        times = _harness.compile_seconds(f"from sklip import {name}", name + calls)
        rows.append([name, *(f"{seconds:.1f}" for seconds in times)])
    return Table(
        ["", "Compiling, s", "From the cache, s"],
        rows,
        "The first partial_fit and predict of a new process, which compile all that "
        "the stream will need. The stack's time includes that of its trees.",
    )


if __name__ == "__main__":
    _harness.main("events", [speed, pauses, first_calls])
