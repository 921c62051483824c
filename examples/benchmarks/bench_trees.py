"""Stochastic gradient trees against river on streams."""

import pickle
import time
from functools import partial

import numpy as np
import pandas as pd
from _harness import Table, compile_seconds, main, seconds, spread
from _trees_events import flights, late_class, rare_events
from _trees_streams import (
    CHUNK,
    as_chunk_source,
    errors,
    hyperplane,
    nominal_positions,
    run_chunks,
    run_river,
    shuffled,
    speeds,
    synthetic,
)
from river import compose, forest, preprocessing, tree
from sklearn.base import clone
from sklearn.linear_model import SGDClassifier

from sklip import SGTClassifier, SGTRegressor

PUBLISHED = {
    "multi_class": "reference",
    "binning": "uniform",
    "categorical_split": "multiway",
    "grace_period": 200,
    "delta": 1e-7,
    "min_gradient": 0,
    "max_bins": 64,
}
GENERATED = {"synthetic": synthetic, "hyperplane": hyperplane}
TEN_COLUMNS = {"covertype, ten columns": "covertype", "fried, two classes": "fried"}
CHUNKED = (
    "sklip predicts and then learns chunks of 1,000 rows on one thread, validation "
    "included; river does so row by row, from ready-made dicts of floats with integer "
    "keys. Speeds are in CPU time. The first 1,000 rows are not scored."
)


def _compile():
    X, y = synthetic(4000, 0)
    X[:2000, 0] = 0
    run_chunks(SGTClassifier(n_estimators=2, drift=True), X, y)
    run_chunks(SGTRegressor(n_estimators=2), X, X[:, 1] ** 5)
    y[3000:] += X[3000:, 1] > 2  # a late class, and a rare event
    frame = pd.DataFrame(X).assign(c=pd.Categorical(y)).rename(columns=str)
    run_chunks(SGTClassifier(), frame, y)


def _seeds(options):
    return range(5 if options.full else 2)


def _rows(options, default, full):
    return max(
        int(options.extra.scale * (full if options.full else default)), 3 * CHUNK
    )


def _streams(options, name, n_rows):
    if name in GENERATED:
        return [GENERATED[name](n_rows, seed) for seed in _seeds(options)]
    X, y = options.load(TEN_COLUMNS.get(name, name))
    if name in TEN_COLUMNS:  # covertype's measurements, or fried's features
        X, y = X.iloc[:, :10], y if y.dtype.kind == "i" else (y > np.median(y)) * 1
    return [shuffled(X, y, seed, n_rows) for seed in _seeds(options)]


def _race(name, streams, sizes, peer, peer_name):
    """Yield a row for each of sklip's `sizes`, beside the same runs of the peer."""
    targets = [y for _, y in streams]
    peer_runs = [run_river(peer(), *stream) for stream in streams]
    for size in sizes:
        ours = SGTClassifier(n_estimators=size, random_state=0)
        both = [run_chunks(clone(ours), *stream) for stream in streams], peer_runs
        cells = ["Default" if size == "auto" else size]
        cells += [f"{name}, {len(targets[0]):,} rows", peer_name]
        cells += [spread(errors(runs, targets), scale=100) for runs in both]
        cells += [spread(speeds(runs), 0) for runs in both]
        yield [*cells, spread(speeds(both[0]) / speeds(peer_runs), 1)]


def streams(options):
    """Race one tree, ten and the default against river's learners on the same rows."""
    _compile()
    arf = partial(forest.ARFClassifier, seed=0)
    hoeffding, usual = tree.HoeffdingTreeClassifier, ["covertype", *GENERATED]
    races = [
        (["auto", 10], arf, "Adaptive random forest, 10 trees", usual, 30_000, 100_000),
        ([1], hoeffding, "Hoeffding tree", usual, 200_000, 581_012),
        ([1], hoeffding, "Hoeffding tree", [*TEN_COLUMNS], 20_000, 20_000),
        ([1], tree.SGTClassifier, "SGT", ["synthetic"], 10_000, 30_000),  # two classes
    ]
    rows = []
    for sizes, peer, peer_name, names, *lengths in races:
        for name in options.select(names):
            data = _streams(options, name, _rows(options, *lengths))
            rows += _race(name, data, sizes, peer, peer_name)
    header = ["sklip members", "Stream", "river peer"]
    header += ["Error %, sklip", "Error %, river"]
    header += ["Rows/s, sklip", "Rows/s, river", "Speed ratio"]
    method = (
        f"{CHUNKED} Mean and deviation over {len(_seeds(options))} orders of the rows. "
        "The synthetic stream has 20 dense features and two classes of 12 Gaussian "
        "clusters each. The hyperplane stream is the hardest kind for constant leaves, "
        "and suits river's naive Bayes leaves. The short tables have covertype's ten "
        "measurements, and fried's ten features with its target cut at the median. "
        "The targets for the default trees are a mean error no higher than that of "
        "ten, at 10 times the speed of the forest."
    )
    return Table(header, rows, method)


def covertype(options):
    """Learn all of covertype, and a prefix beside river's fastest-growing tree."""
    _compile()
    data, rows = _streams(options, "covertype", _rows(options, 581_012, 581_012)), []
    prefixes = _streams(options, "covertype", _rows(options, 5000, 20_000))[:1]
    for name, params, used, published in [
        ("sklip, one tree", {}, data, ""),
        ("sklip, published settings", PUBLISHED, data, "26.94 with 621 nodes"),
        ("sklip, one tree", {}, prefixes, ""),
    ]:
        models = [SGTClassifier(n_estimators=1, **params) for _ in used]
        runs = [run_chunks(m, X, y) for m, (X, y) in zip(models, used, strict=True)]
        error = spread(errors(runs, [y for _, y in used]), scale=100)
        nodes = spread([m.n_nodes_ for m in models], 0)
        memory = spread([m.memory_mb_ for m in models], 0)
        n_rows, speed = f"{len(used[0][1]):,}", spread(speeds(runs), 0)
        rows.append([name, n_rows, error, nodes, memory, speed, published])
    (X, y), efdt = prefixes[0], tree.ExtremelyFastDecisionTreeClassifier()
    run = run_river(efdt, X, y)
    cells = [f"{len(y):,}", spread(errors([run], [y]), scale=100), efdt.n_nodes, ""]
    published = "22.05 with 3,261 nodes, on all rows"
    rows.append(["river EFDT", *cells, spread(speeds([run]), 0), published])
    header = [
        "Learner",
        "Rows",
        "Error %",
        "Nodes",
        "MB",
        "Rows/s",
        "Published error %",
    ]
    method = (
        f"Shuffled covertype, one tree for each class. {CHUNKED} Published figures are "
        "those of Gouk, Pfahringer and Frank (2019)."
    )
    return Table(header, rows, method)


def electricity(options):
    """Score a drifting stream in its own order, row by row."""
    _compile()
    X, y = options.load("electricity")
    n_rows = _rows(options, len(y), len(y))
    X, y = X[:n_rows], y[:n_rows]
    last = spread(np.mean(y[CHUNK:] != y[CHUNK - 1 : -1]), scale=100)
    rows = [["Repeat the last label", last, "", ""]]
    for params in {}, {"drift": True}, {"drift": True, "n_estimators": 1}:
        model, start = SGTClassifier(**params), time.process_time()
        name = repr(model)
        found = clone(model.set_params(random_state=0)).test_then_train(X, y, [0, 1])
        speed = spread(len(y) / (time.process_time() - start), 0)
        error = spread(np.mean((found != y)[CHUNK:]), scale=100)
        chunked = spread(errors([run_chunks(model, X, y)], [y]), scale=100)
        rows.append([name, error, speed, chunked])
    nominal = nominal_positions(X)
    for peer in tree.HoeffdingTreeClassifier, partial(forest.ARFClassifier, seed=0):
        run = run_river(model := peer(nominal_attributes=nominal), X, y)
        cells = spread(errors([run], [y]), scale=100), spread(speeds([run]), 0)
        rows.append([f"river {type(model).__name__}", *cells, ""])
    header = ["Learner", "Error %, row by row", "Rows/s", "Error %, chunks of 1,000"]
    method = (
        f"One pass over {len(y):,} rows in time order, the first 1,000 not scored. "
        "sklip's row-by-row figures come from ``test_then_train``."
    )
    return Table(header, rows, method)


def _scaled_hoeffding(X):
    nominal = nominal_positions(X)
    scale = preprocessing.StandardScaler()
    if not nominal:
        return scale | tree.HoeffdingTreeRegressor()
    # The linear models in its leaves need numbers.
    one_hot = compose.Select(*nominal) | preprocessing.OneHotEncoder()
    features = (compose.Discard(*nominal) | scale) + one_hot
    return features | tree.HoeffdingTreeRegressor()


def regression(options):
    """Race the default trees against river's Hoeffding regressor."""
    _compile()
    rows, model = [], SGTRegressor(random_state=0)
    for name in options.names("regression"):
        data = _streams(options, name, _rows(options, 50_000, 50_000))
        ours = [run_chunks(clone(model), X, y) for X, y in data]
        theirs = [run_river(_scaled_hoeffding(X), X, y) for X, y in data]
        cells = [f"{name}, {len(data[0][1]):,} rows"]
        for runs in ours, theirs:
            pairs = zip(runs, data, strict=True)
            mae = [np.abs(run.predictions - y[CHUNK:]).mean() for run, (_, y) in pairs]
            cells.append(spread(mae, max(0, 3 - int(np.log10(np.mean(mae))))))
        cells += [spread(speeds(runs), 0) for runs in (ours, theirs)]
        rows.append([*cells, spread(speeds(ours) / speeds(theirs), 1)])
    header = ["Stream", "Absolute error, sklip", "Absolute error, river"]
    header += ["Rows/s, sklip", "Rows/s, river", "Speed ratio"]
    method = (
        f"Shuffled rows; river's tree follows a ``StandardScaler``. {CHUNKED} "
        "bike_sharing reaches sklip as data frames with categories."
    )
    return Table(header, rows, method)


def _one_row_calls(model, X, y):
    model = clone(model).partial_fit(X[:1], y[:1], classes=np.unique(y))
    for i in range(1, len(y)):
        model.partial_fit(X[i : i + 1], y[i : i + 1])


def _long_stream(n_rows):
    """Return the seconds that generated rows take, and the model."""
    model, elapsed = SGTClassifier(n_estimators=1), 0.0
    for seed in range(max(n_rows // 100_000, 1)):
        X, y = synthetic(100_000, seed)
        if not seed:
            model.partial_fit(X[:1], y[:1], classes=[0, 1])
        start = time.perf_counter()
        for i in range(0, len(y), CHUNK):
            model.predict(X[i : i + CHUNK])
            model.partial_fit(X[i : i + CHUNK], y[i : i + CHUNK])
        elapsed += time.perf_counter() - start
    return elapsed / ((seed + 1) * 100_000), model


def _threaded(n_jobs, X, y):
    model = SGTClassifier(n_estimators=30, n_jobs=n_jobs, random_state=0)
    start = time.perf_counter()
    for i in range(0, len(y), 50_000):
        model.partial_fit(X[i : i + 50_000], y[i : i + 50_000], classes=range(7))
    return time.perf_counter() - start, model.predict_proba(X[:10_000])


def scaling(options):
    """Time single rows, a long stream, two threads and compilation."""
    _compile()
    X, y = shuffled(*options.load("covertype"), 0, _rows(options, 400_000, 581_012))
    X, rows = as_chunk_source(X), []
    for model in SGTClassifier(random_state=0), SGDClassifier():
        times = seconds(partial(_one_row_calls, model, X[:3000], y[:3000]), 2)
        name = f"One row a ``partial_fit`` call, {type(model).__name__}"
        rows.append([name, f"{spread(times, 0, 1e6 / 3000)} µs a call"])
    for n_rows in _rows(options, 10**6, 10**6), _rows(options, 10**7, 10**7):
        per_row, model = _long_stream(n_rows)
        size = f"{model.n_nodes_:,} nodes, {model.memory_mb_:.0f} MB"
        deployed = len(pickle.dumps(model.drop_statistics())) / 1e6
        result = f"{1e6 * per_row:.2f} µs a row; {size}, {deployed:.1f} MB to deploy"
        rows.append([f"One tree, {n_rows:,} synthetic rows", result])
    runs = [(_threaded(1, X, y), _threaded(2, X, y)) for _ in _seeds(options)]
    same = all(np.array_equal(one[1], two[1]) for one, two in runs)
    gain = spread([one[0] / two[0] for one, two in runs])
    result = f"{gain} times one thread; {'the same' if same else 'another'} model"
    rows.append(
        [f"Two threads, 30 members, {len(y):,} rows in chunks of 50,000", result]
    )
    setup = "from sklearn.datasets import load_iris\nfrom sklip import SGTClassifier"
    cold, warm = compile_seconds(
        setup, "SGTClassifier().fit(*load_iris(return_X_y=True))"
    )
    rows.append(["First fit on iris, compiling", f"{cold:.1f} s"])
    rows.append(["First fit on iris, in a later process", f"{warm:.1f} s"])
    method = "Defaults on shuffled covertype and one thread, unless stated."
    return Table(["Measure", "Result"], rows, method)


def _add_arguments(parser):
    parser.add_argument("--scale", type=float, default=1, help="shorten the streams")


if __name__ == "__main__":
    sections = [streams, covertype, electricity, flights, rare_events, late_class]
    sections += [regression, scaling]
    main("trees", sections, _add_arguments)
