"""Which nets encode which tables, and that a stream keeps to its choice."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from torch import nn

from tests.discovery import feed, quick, sample

X, y = sample(quick("LCCMLPClassifier"))
GAPS = np.where(np.eye(*X.shape), np.nan, X)
TEXT = pd.DataFrame({"word": np.array([*"abcde"])[X[:, 0].astype(int)], "x": X[:, 1]})


@pytest.mark.parametrize(
    ("name", "params", "table", "encodes"),
    [
        ("LCCMLPClassifier", {}, X, True),
        ("LCCMLPClassifier", {"max_norm": 3}, X, False),
        ("LCCMLPClassifier", {"max_norm": 3}, GAPS, True),
        ("LCCMLPClassifier", {"max_norm": 3, "encode": True}, X, True),
        ("LCCMLPClassifier", {"encode": False}, X, False),
        ("MaxGainMLPRegressor", {"max_gain": 3}, X, False),
        ("MaxGainMLPRegressor", {"max_gain": 3}, TEXT, True),
        ("MaxGainMLPRegressor", {"max_gain": 3, "categorical_features": [0]}, X, True),
        ("SVMUpdateMLPClassifier", {}, X, True),
        ("LCCNetClassifier", {}, X, False),
        ("LCCNetClassifier", {}, TEXT, True),
        ("LCCNetClassifier", {"module": nn.LazyLinear(3)}, TEXT, True),
    ],
)
def test_what_is_encoded(name, params, table, encodes):
    model = quick(name, **params).fit(table, y)
    assert (model._encoder is not None) == encodes
    assert model.n_features_in_ == table.shape[1]
    assert model.predict(table).shape == y.shape


@pytest.mark.parametrize(
    "params", [{"module": nn.Linear(5, 3)}, {"input_shape": (1, 5, 1)}]
)
def test_a_module_of_fixed_width_refuses_a_gap(params):
    with pytest.raises(ValueError, match="Column 0 .*NaN.*takes its width"):
        quick("LCCNetClassifier", **params).fit(GAPS, y)


def test_a_stream_keeps_to_its_choice():
    model = feed(quick("LCCMLPClassifier", max_norm=3), X, y)
    before = model.predict_proba(X)
    with pytest.raises(ValueError, match="Column 0 .*NaN.*encode=True"):
        feed(model, GAPS, y)
    with pytest.raises(ValueError, match="encode cannot change"):
        feed(model.set_params(encode=True), X, y)
    assert_array_equal(model.predict_proba(X), before)
    model = feed(quick("LCCMLPClassifier"), X, y)
    assert feed(model.set_params(max_norm=3), GAPS, y)._encoder is not None


@pytest.mark.parametrize("name", ["LCCMLPClassifier", "SVMUpdateMLPClassifier"])
def test_a_stream_that_starts_with_one_row_learns_later_categories(name):
    rng = np.random.default_rng(0)
    codes = np.r_[rng.integers(3, size=600), rng.integers(12, size=6000)]
    table = pd.DataFrame({"town": [f"t{k}" for k in codes], "x": 1e6 + codes % 2})
    model = feed(quick(name), table[:1], codes[:1] % 3)
    for first in range(1, len(codes), 50):
        feed(model, table[first : first + 50], codes[first : first + 50] % 3)
    assert model.score(table, codes % 3) > 0.95
