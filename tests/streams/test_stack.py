"""What the stack promises of a stream: chunks, saving, refusals and memory."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from tests.limits import refused
from tests.streams.tools import TASKS, messy, plane, respond, run, stack

# Around refreshes, the end of the trees' warm-up and a snapshot.
CUTS = [1, 2, 3, 15, 16, 17, 100, 511, 512, 513, 701, 1000, 1200, 1230, 1231, 1777]


def reloaded(model):
    return pickle.loads(pickle.dumps(model))


def wide(task, n_rows=1800):
    """Return sparse rows, whose useful columns change half-way."""
    X, y = plane(task, n_rows, 150)
    X[:, 2:] *= np.abs(X[:, 2:]) > 1.5
    X[n_rows // 2 :] = X[n_rows // 2 :, ::-1].copy()
    return sparse.csr_array(X), y, None


@pytest.mark.parametrize(
    ("task", "stream"), [*((task, messy) for task in TASKS), ("binary", wide)]
)
def test_any_chunking_gives_the_same_responses_and_model(task, stream):
    X, y, weight = stream(task)
    whole, cut = stack(task), stack(task)
    assert_array_equal(run(cut, X, y, weight, CUTS), run(whole, X, y, weight))
    assert_array_equal(respond(cut, X[:200]), respond(whole, X[:200]))


@pytest.mark.parametrize("task", ["classes", "regression"])
def test_test_then_train_equals_predicting_and_then_learning(task):
    X, y, weight = messy(task, 2000)
    expected, model = run(stack(task), X, y, weight), stack(task)
    classes, done = {"classes": [0, 1, 2]} if task == "classes" else {}, 0
    for row in [*range(1, 24), *range(600, 620), *range(1200, 1240), 1900, 1901]:
        rows, done = slice(done, row), row
        model.partial_fit(X[rows], y[rows], sample_weight=weight[rows], **classes)
        assert_allclose(respond(model, X[row : row + 1])[0], expected[row], rtol=1e-9)


@pytest.mark.parametrize("task", ["classes", "labels", "targets"])
def test_a_row_without_weight_leaves_no_trace(task):
    X, y, weight = messy(task, 2000)
    X.loc[weight == 0, ["size", "shop"]] = 1e12, "nowhere"
    kept = weight > 0
    expected = run(stack(task), X[kept], y[kept], weight[kept])
    assert_array_equal(run(stack(task), X, y, weight)[kept], expected)


@pytest.mark.parametrize("task", ["classes", "labels", "targets"])
def test_a_saved_stack_resumes_exactly(task):
    X, y, weight = messy(task, 2400)
    expected, model = run(stack(task), X, y, weight), stack(task)
    cuts = [0, 5, 16, 300, 1300, 1950, 2400]
    for rows in map(slice, cuts, cuts[1:]):
        found = run(model, X[rows], y[rows], weight[rows], classes=[0, 1, 2])
        assert_array_equal(found, expected[rows])
        model = reloaded(model)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_learns_apart(duplicate):
    X, y = plane("regression", 1500)
    model = stack("regression").partial_fit(X[:1100], y[:1100])
    expected = model.predict(X)
    duplicate(model).partial_fit(X[1100:], -y[1100:])
    assert_array_equal(model.predict(X), expected)


def test_predicting_changes_nothing_and_rows_do_not_affect_each_other():
    X, y = plane("classes", 5000)
    run(model := stack("classes"), X[:1200], y[:1200])
    twin, together = reloaded(model), model.predict_proba(X)
    assert_array_equal(model.predict_proba(X[::-1])[::-1], together)
    assert_allclose(model.predict_proba(X[-1:]), together[-1:], rtol=1e-12)
    assert_array_equal(run(model, X[:600], y[:600]), run(twin, X[:600], y[:600]))


@pytest.mark.filterwarnings("ignore:Most values in column")
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"y": np.full(100, 7)}, "7"),
        ({"sample_weight": -np.ones(100)}, "sample_weight"),
        ({"classes": [0, 1, 2, 3], "y": np.full(100, 7)}, "7"),
        ({"classes": [0, 1, 2, 3], "window": 3}, "window"),
        ({"window": 20, "trees__n_estimators": 5}, "n_estimators"),
        ({"trees__loss": lambda y, raw: (raw, raw)}, "loss"),
        ({"random_state": 1}, "random_state"),
        ({"trees": "forest"}, "trees"),
    ],
)
def test_a_rejected_chunk_changes_nothing(fault, message):
    X, y, _ = messy("classes", 900)
    run(model := stack("classes"), X[:600], y[:600])
    twin, params = reloaded(model), model.get_params()
    changed = fault.keys() & params.keys()
    given = {"y": y[600:700]} | {key: fault[key] for key in fault.keys() - changed}
    model.set_params(**{key: fault[key] for key in changed})
    with pytest.raises((ValueError, TypeError), match=message):
        model.partial_fit(X[600:700].assign(shop="new"), **given)
    model.set_params(**{key: params[key] for key in changed})
    assert_array_equal(run(model, X[600:], y[600:]), run(twin, X[600:], y[600:]))


def test_a_thread_predicts_only_between_chunks():
    X, y = plane("regression", 1500)
    model, twin = (stack("regression").partial_fit(X[:500], y[:500]) for _ in "ab")
    allowed = {twin.predict(X[:9]).tobytes()}
    allowed.add(twin.partial_fit(X[500:], y[500:]).predict(X[:9]).tobytes())
    with ThreadPoolExecutor(1) as pool:
        learning = pool.submit(model.partial_fit, X[500:], y[500:])
        while not learning.done():
            assert model.predict(X[:9]).tobytes() in allowed
    assert learning.result() is model


def test_memory_stays_bounded():
    X, y = plane("binary", 5 * 4096)
    model, sizes = stack("binary", window=200, max_depth=2), []
    for rows in np.split(np.arange(len(y)), 5):
        model.partial_fit(X[rows], y[rows], classes=[0, 1])
        sizes.append(len(pickle.dumps(model)) - len(pickle.dumps(model.trees_)))
    assert sizes[-1] < sizes[0] + 10_000  # The record of the weights grows to its cap.


def test_a_new_window_takes_effect_and_a_huge_one_is_refused():
    X, y = plane("regression", 1100)
    model = stack("regression").partial_fit(X[:1000], y[:1000])
    with refused("window"):
        model.set_params(window=10**9).partial_fit(X[1000:], y[1000:])
    model.set_params(window=50).partial_fit(X[1000:], y[1000:])
    assert model._stack.experts.neighbors.size == 50 + 1100 - 1024


def arrays_in(state):
    for key, value in state.items():
        if isinstance(value, dict):
            yield from arrays_in(value)
        elif isinstance(value, np.ndarray) and isinstance(key, str):
            yield state, key


def test_a_saved_array_that_is_cut_short_is_refused():
    X, y, _ = messy("targets", 600)
    model = stack("targets").partial_fit(X, y)
    state = model.__getstate__()
    places = list(arrays_in(state["_stack"]))
    assert len(places) > 60
    for owner, key in places:
        if key == "latest":  # Any number of rows is whole.
            continue
        whole = owner[key]
        for axis in np.flatnonzero(whole.shape):
            owner[key] = np.delete(whole, 0, axis)
            with pytest.raises(ValueError, match="truncated or damaged"):
                object.__new__(type(model)).__setstate__(state)
        owner[key] = whole
