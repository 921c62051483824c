"""Saved nets: exact, keyed by name, and refused when damaged."""

import pickle

import pytest
from numpy.testing import assert_array_equal

from sklip._base.saving import FORMAT_VERSION
from tests.discovery import feed, quick, response, sample
from tests.nets._core.models import X, small, y


@pytest.mark.parametrize("solver", ["adam", "sgd"])
def test_a_saved_stream_goes_on_exactly(solver):
    model = small(dropout=0.2, max_norm=1.5, spectral_decay=0.01, solver=solver)
    loaded = pickle.loads(pickle.dumps(model.fit(X, y)))
    both = [one.partial_fit(X, y).predict_proba(X) for one in (model, loaded)]
    assert_array_equal(*both)


def test_a_model_loads_after_its_parameters_have_changed():
    model = small().fit(X, y)
    model.set_params(hidden_layer_sizes=(3, 3), solver="sgd", device="cuda:99")
    loaded = pickle.loads(pickle.dumps(model))
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


NETS = [
    "LCCMLPClassifierCV",
    "MaxGainMLPRegressor",
    "LCCNetClassifier",
    "SGTNetwork",
    "SVMUpdateMLPClassifier",
]


def from_state(model, state):
    loaded = type(model).__new__(type(model))
    loaded.__setstate__(state)
    return loaded


def test_saved_layers_are_found_after_others_are_put_between_them():
    model = small(hidden_layer_sizes=(8, 8), max_norm=1, spectral_decay=0.1).fit(X, y)
    state = pickle.loads(pickle.dumps(model.__getstate__()))
    state["_architecture"]["dropout"] = 1e-12  # A layer that drops nothing.
    loaded = from_state(model, state | {"dropout": 1e-12})
    assert (list(model.gains(X))[-1], list(loaded.gains(X))[-1]) == ("6", "8")
    both = [one.partial_fit(X, y).predict_proba(X) for one in (model, loaded)]
    assert_array_equal(*both)


@pytest.mark.parametrize("name", NETS)
def test_a_state_that_lacks_a_part_is_refused(name):
    model = quick(name)
    state = model.fit(*sample(model)).__getstate__()
    net = state["net_"]
    reports = {"scores_", "max_norms_", "_sklearn_version"}

    def without(state, key):
        return {k: v for k, v in state.items() if k != key}

    fitted = state.keys() - model.get_params().keys() - reports
    cut = [without(state, key) for key in fitted]
    cut += [state | {"net_": without(net, key)} for key in net if net[key]]
    weights = net["module"]
    for key in weights:
        if not key.endswith("num_batches_tracked"):  # torch does without it.
            cut.append(state | {"net_": net | {"module": without(weights, key)}})
    for damaged in cut:
        with pytest.raises(ValueError, match="truncated or damaged"):
            from_state(model, damaged)


@pytest.mark.parametrize("name", NETS)
def test_a_bad_parameter_is_refused_by_the_next_chunk_and_not_by_loading(name):
    model = quick(name)
    X, y = sample(model)
    model.fit(X, y).set_params(learning_rate=-1, callbacks="none")
    loaded = pickle.loads(pickle.dumps(model))
    assert_array_equal(response(loaded, X), response(model, X))
    with pytest.raises(ValueError, match="learning_rate"):
        feed(loaded, X, y)


def test_a_net_of_a_newer_format_is_refused(monkeypatch):
    net = small().fit(X, y).net_
    with monkeypatch.context() as patch:
        patch.setattr("sklip._base.saving.FORMAT_VERSION", FORMAT_VERSION + 1)
        state = net.__getstate__()
    with pytest.raises(ValueError, match="ConstrainedNet.*newer sklip"):
        from_state(net, state)
