"""The stream stacks against MOA's ensembles, river's forest and LightGBM."""

import time
from pathlib import Path

import _data
import _harness
import _streams_data as data
import _streams_moa as moa
import _streams_peers as peers
import numpy as np
from _harness import Options, Table
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.metrics import log_loss, roc_auc_score

import sklip

SEED = 1  # The stack's settings were chosen with seeds 101 and 102.
CHUNK, WINDOWS = 1000, (1000, 5000)


def _models(is_regression=False):
    """Return the stack's trees alone, and the stack."""
    kind = "Regressor" if is_regression else "Classifier"
    trees = getattr(sklip, f"SGT{kind}")(drift=True, random_state=0)
    return trees, getattr(sklip, f"StreamStacking{kind}")(random_state=0)


def _streams(names, options):
    """Yield each stream's name, rows and targets, or say why it is left out."""
    for name in names:
        if not options.sets or name in options.sets:
            try:
                yield name, *data.load(name, SEED, options)
            except _data.Unavailable as reason:
                print(f"{name} is left out. {reason}")


def _row_by_row(model, X, y):
    """Return the error in % or the absolute error, and the least seconds a row."""
    is_regression, times = y.dtype.kind == "f", []
    given = {} if is_regression else {"classes": np.unique(y)}
    for _ in range(2):  # The first run may compile, as late as at a drift alarm.
        start = time.thread_time()
        predicted = clone(model).test_then_train(X, y, **given)
        times.append((time.thread_time() - start) / len(y))
    errors = np.abs(predicted - y) if is_regression else 100.0 * (predicted != y)
    return errors.mean(), min(times)


def _moa(learner, name, options):
    if learner == "Boosting" and name.startswith("covertype") and not options.full:
        return np.nan, np.nan  # It takes many minutes, and gigabytes.
    return peers.moa_learner(learner, name, SEED, options=options)


def _beside_moa(names, learners, options):
    """Return the streams, and errors and seconds: MOA's, the trees' and the stack's."""
    if not moa.is_available():
        raise _data.Unavailable("MOA's ensembles need CapyMOA and Java.")
    results = {}
    for name, X, y in _streams(names, options):
        trees, stack = _models(y.dtype.kind == "f")
        results[name] = [
            *(_moa(learner, name, options) for learner in learners),
            _row_by_row(trees, X, y),
            _row_by_row(stack, X, y),
        ]
    if not results:
        raise _data.Unavailable("No stream is left.")
    return list(results), *np.moveaxis(list(results.values()), 2, 0)


def _rows(names, columns, formats):
    """Return a table's rows from the columns after the first, each in its format."""
    lines = zip(names, np.column_stack(columns), strict=True)
    return [[name, *map(_cell, line, formats)] for name, line in lines]


def _cell(value, form):
    return "not run" if np.isnan(value) else format(value, form)


def _with_mean(values):
    return np.vstack([values, np.mean(values, axis=0)])


def classification(options: Options) -> list[Table]:
    """Error and speed, row by row."""
    names, errors, seconds = _beside_moa(data.CLASSIFICATION, moa.CLASSIFIERS, options)
    river = [peers.river_seconds(name, SEED, options=options) for name in names]
    names, errors = [*names, "Mean"], _with_mean(errors)
    micro = 1e6 * _with_mean(np.c_[seconds[:, :3], river, seconds[:, 3:]])
    gap = errors[:, -1] - np.nanmin(errors[:, :3], axis=1)
    ratios = np.c_[np.nanmin(micro[:, :3], axis=1), micro[:, 3]] / micro[:, -1:]
    header, ours = ["Stream", *moa.CLASSIFIERS], ["Trees alone", "Stack"]
    return [
        Table(
            [*header, *ours, "Stack less MOA's best"],
            _rows(names, [errors, gap], [".1f"] * 5 + ["+.1f"]),
            "Error in %, predicting each row before learning it. MOA's ensembles have "
            f"{moa.MEMBERS} members, and its boosting a "
            "rate of 1.25 / members. The targets are a mean under 14 and under two "
            "thirds of the adaptive forest's, and at most +1.5 on each stream. "
            "Boosting takes gigabytes on covertype, and runs there only with "
            "``--full``.",
        ),
        Table(
            [
                *header,
                "river's forest",
                *ours,
                "MOA's fastest / stack",
                "river / stack",
            ],
            _rows(names, [micro, ratios], [",.0f"] * 6 + [".1f", ".0f"]),
            "CPU microseconds a row of those runs, on one thread, after compiling. MOA "
            "runs its own loop on rows in Java's memory, and its other threads, which "
            "collect garbage and help boosting with many classes, are not counted. "
            "sklip gets the stream in one call of test_then_train, and its time is "
            "the lesser of two. river's adaptive forest of "
            f"{moa.MEMBERS} trees is timed on the first {peers.RIVER_ROWS:,} rows, as "
            "dicts of floats with integer keys. The targets are 3 times MOA's fastest "
            "on each stream, and 5 times river on the mean.",
        ),
    ]


def regression(options: Options) -> Table:
    """Absolute error, row by row."""
    names, errors, seconds = _beside_moa(data.REGRESSION, moa.REGRESSORS, options)
    ratios = errors[:, -1] / errors[:, 2], seconds[:, 2] / seconds[:, -1]
    header = ["Stream", *moa.REGRESSORS, "Trees alone", "Stack", "Stack / boosting"]
    return Table(
        [*header, "Boosting's time / stack's"],
        _rows(names, [errors, *ratios], [",.2f"] * 6 + [".0f"]),
        "Mean absolute error, predicting each row before learning it. MOA's forests "
        f"have {moa.MEMBERS} trees, and its boosting the default of 10 bags of 10. The "
        "targets are to be ahead of both forests, and at most 1.10 times boosting.",
    )


def _ahead(model, X, y, starts, method):
    """Return the responses for each chunk but the first, from before it is learned."""
    chunks, responses = list(map(slice, [0, *starts], [*starts, None])), []
    for rows in chunks:
        if rows.start:
            responses.append(getattr(model, method)(X[rows]))
        model.partial_fit(X[rows], y[rows], classes=np.unique(y))
    return np.concatenate(responses)


def chunks(options: Options) -> Table:
    """Error when labels come a chunk at a time."""
    errors = {}
    for name, X, y in _streams(data.CLASSIFICATION, options):
        starts = range(CHUNK, len(y), CHUNK)
        predictions = [
            peers.lightgbm_on_window(name, SEED, CHUNK, window, options=options)
            for window in WINDOWS
        ] + [_ahead(model, X, y, starts, "predict") for model in _models()]
        found = 100 * np.mean(np.array(predictions) != y[CHUNK:], axis=1)
        errors[name] = np.insert(found, len(WINDOWS), found[: len(WINDOWS)].min())
    if not errors:
        raise _data.Unavailable("No stream is left.")
    header = ["Stream", *(f"LightGBM, last {window:,}" for window in WINDOWS)]
    return Table(
        [*header, "The better", "Trees alone", "Stack"],
        _rows([*errors, "Mean"], [_with_mean(list(errors.values()))], [".1f"] * 5),
        f"Error in %, predicting each chunk of {CHUNK:,} rows but the first before "
        "learning it. LightGBM, with its defaults, is fitted anew on the latest rows "
        "before each chunk. The target is a mean below LightGBM's.",
    )


def flights(options: Options) -> Table:
    """A raw table, forecast a day ahead."""
    frame = _data.read_frame("flights", options.data).dropna(subset="arr_delay")
    X = frame.drop(columns=["arr_delay", "dep_delay"])
    y = (frame["arr_delay"] > 15).to_numpy()
    starts = np.flatnonzero(np.diff(X["departure"].dt.day_of_year)) + 1
    ahead, rows = y[starts[0] :], []
    constant = DummyClassifier().fit(ahead, ahead).predict_proba(ahead)
    found = [_ahead(model, X, y, starts, "predict_proba") for model in _models()]
    names = ["The best constant", "Trees alone", "Stack"]
    for name, p in zip(names, [constant, *found], strict=True):
        scores = log_loss(ahead, p), roc_auc_score(ahead, p[:, 1])
        rows.append([name, *(f"{score:.3f}" for score in scores)])
    return Table(
        ["Model", "Log loss", "ROC AUC"],
        rows,
        f"Whether each of {len(y):,} flights arrives over 15 minutes late, from the "
        "raw frame without dep_delay. Each day but the first is predicted before it is "
        "learned. The target is a log loss under 0.53.",
    )


def _add_arguments(parser):
    parser.add_argument("--cache", type=Path, help="a folder for the peers' results")


if __name__ == "__main__":
    sections = [classification, regression, chunks, flights]
    _harness.main("streams", sections, _add_arguments)
