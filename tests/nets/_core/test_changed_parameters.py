"""Every parameter that changes between chunks takes effect, or is refused."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from skorch.callbacks import Initializer
from torch import nn

from sklip.nets import MLP
from tests.discovery import feed, response, sample
from tests.nets._core.models import NETS, fixed

# These steer `fit` alone, or how labels are chosen, or do not change a result.
NOT_FOR_A_CHUNK = {
    *("max_epochs", "schedule", "early_stopping", "validation_fraction", "tol"),
    *("n_iter_no_change", "calibrate", "threshold", "verbose", "n_jobs"),
}
OTHER_VALUES = {
    "batch_size": 7,
    "callbacks": [Initializer("*", nn.init.zeros_, at=2)],
    "categorical_features": [0],
    "class_weight": {0: 5},
    "criterion": nn.MultiMarginLoss,
    "crop_padding": 1,
    "cv": 3,
    "device": "cuda:99",
    "doubling_threshold": 1e-6,
    "dropout": 0.7,
    "grace_period": 10**6,
    "hidden_layer_sizes": (5, 5),
    "input_shape": (1, 5),
    "learning_rate": 0.123,
    "max_batch_size": 40,
    "max_features": 1.0,
    "max_gain": 0.3,
    "max_leaf_nodes": 2,
    "max_memory_mb": 1e-4,
    "max_norm": 0.3,
    "max_norms": [0.3],
    "module": MLP,
    "multi_class": "crammer_singer",
    "norm": 1,
    "random_state": 1,
    "scoring": "neg_log_loss",
    "solver": "sgd",
    "targets": "uniform",
}
# So that the parameters that bite only now and then do so in the second chunk.
STARTS = {
    "norm": {"max_norm": 1.0, "max_gain": 0.5},
    "shrink": {"doubling_threshold": 1e-6},
    "max_batch_size": {"doubling_threshold": 1e-6},
    "C": {"C": 1e-3},
}


def other_value(parameter, value):
    if parameter in OTHER_VALUES:
        return OTHER_VALUES[parameter]
    if isinstance(value, bool):
        return not value
    if value == "auto":
        return {"batch_norm": False}.get(parameter, 0.3)
    return value // 2 if isinstance(value, int) and value else value / 100 or 0.3


def outcome(model, X, y, change):
    copy = pickle.loads(pickle.dumps(model)).set_params(**change)
    try:
        return response(feed(copy, X, y), X)
    except ValueError as error:
        assert_array_equal(response(copy, X), response(model, X))
        return str(error)


@pytest.mark.filterwarnings("ignore:.*max_memory_mb")
@pytest.mark.parametrize("name", [n for n in NETS if not n.endswith("CV")])
def test_no_parameter_is_ignored(name):
    X, y = sample(fixed(name), 600)
    ignored = []
    for start in [None, *STARTS]:
        model = fixed(name, batch_norm=True, **STARTS.get(start, {}))
        parameters = model.get_params(deep=False)
        wanted = parameters.keys() - STARTS - NOT_FOR_A_CHUNK
        wanted = parameters.keys() & {start} if start else wanted
        if not wanted:
            continue
        unchanged = outcome(feed(model, X[:150], y[:150]), X, y, {})
        for key in sorted(wanted):
            found = outcome(model, X, y, {key: other_value(key, parameters[key])})
            is_refused = isinstance(found, str)
            if key not in found if is_refused else np.array_equal(found, unchanged):
                ignored.append(key)
    assert ignored == []


def test_a_refused_parameter_may_be_set_back_or_fitted_afresh():
    model, untouched = (fixed("LCCMLPRegressor") for _ in range(2))
    X, y = sample(model)
    model.fit(X, y).set_params(dropout=0.5)
    with pytest.raises(ValueError, match="dropout cannot change.*0.0.*0.5.*call fit"):
        model.partial_fit(X, y)
    model.set_params(dropout=0, hidden_layer_sizes=[16]).partial_fit(X, y)
    expected = untouched.fit(X, y).partial_fit(X, y).predict(X)
    assert_array_equal(model.predict(X), expected)
    refitted = model.set_params(dropout=0.5).fit(X, y).module_
    assert any(isinstance(layer, nn.Dropout) for layer in refitted)
