"""Lists of dicts as rows, and what a service that learns from them can count on."""

import json
import logging
import pickle
from types import MappingProxyType

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier

import sklip
from sklip._input.events import MAX_FIELDS
from sklip.evaluation import prequential_score
from tests.discovery import MULTILABEL, RAW_TABLES, quick, response

ONLINE = [
    "SGTClassifier",
    "SGTRegressor",
    "StreamStackingClassifier",
    "StreamStackingRegressor",
]
each_learner = pytest.mark.parametrize("name", ONLINE)


def orders(model, n, seed=0):
    """Return a frame with gaps, and a target that its last column helps to tell."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "placed": pd.date_range("2025-01-01", periods=n, freq="min", tz="UTC"),
            "km": rng.integers(1, 400, n) / 4,
            "depot": rng.choice(["north", "south", "east"], n),
            "shop": [f"s{k}" for k in rng.integers(400, size=n)],
            "is_gift": rng.random(n) < 0.3,
            "kg": rng.uniform(0, 100, n),
        }
    )
    delay = X["km"] / 2 + X["kg"] + 20 * (X["depot"] == "east")
    for name in "km", "depot":
        X.loc[(rng.random(n) < 0.1) & (X.index > 0), name] = None
    return X, (delay > 80 if is_classifier(model) else delay).to_numpy()


def as_json(X, seed=0):
    """Return the rows as a careless sender writes them, but for the first."""
    rng, events = np.random.default_rng(seed), []
    for row in json.loads(X.to_json(orient="records", date_format="iso")):
        if events:
            row = {name: row[name] for name in rng.permutation(list(row)).tolist()}
            for name in [name for name in row if row[name] is None]:
                row[name] = rng.choice([None, "", float("nan")])
                if rng.random() < 0.5:
                    del row[name]
            if (km := row.get("km")) and km == km:
                row["km"] = rng.choice([int(km) if km % 1 == 0 else km, str(km), None])
                row["km"] = row["km"] or km
        events.append(row)
    return events


def table(X):
    """Return `X` with the digits that its JSON has."""
    return X.assign(kg=X["kg"].round(10))


def learn(model, X, y, **params):
    named = {"classes": [False, True]} if is_classifier(model) else {}
    return model.partial_fit(X, y, **named, **params)


def one_by_one(model, events, y):
    for event, target in zip(events, y.tolist(), strict=True):
        learn(model, [event], [target])
    return model


@pytest.mark.parametrize("name", RAW_TABLES)
def test_dicts_give_the_model_of_a_frame(name):
    model = quick(name, max_epochs=1, n_bags=1, C=1.0)
    X, y = orders(model, 80)
    X = table(X)
    if name in MULTILABEL and not is_classifier(model):
        y = np.column_stack([y > 60, y > 90])
    expected = response(clone(model).fit(X, y), X)
    events = as_json(X)
    # A search's folds would each order their columns as their own first dict does.
    model.fit(X.to_dict("records") if name.endswith("CV") else events, y)
    assert model.feature_names_in_.tolist() == X.columns.tolist()
    assert_array_equal(response(model, events), expected)
    assert_array_equal(response(model, X), expected)
    assert_allclose(response(model, events[7:8]), expected[7:8], atol=1e-5)


@each_learner
def test_single_events_give_the_model_of_a_frame(name):
    model = quick(name)
    X, y = orders(model, 1200)
    expected = learn(clone(model), X := table(X), y)
    one_by_one(model, events := as_json(X), y)
    assert_array_equal(response(model, events), response(expected, X))
    assert model.n_samples_seen_ == expected.n_samples_seen_ == 1200
    read_only = [MappingProxyType(event) for event in events[:3]]
    assert_array_equal(response(model, read_only), response(expected, X[:3]))


@each_learner
def test_a_field_that_the_first_events_lack_is_as_in_their_frame(name):
    model = quick(name)
    X, y = orders(model, 1100)
    events = X.to_dict("records")
    for event in events[:40]:
        del event["kg"]
    expected = learn(clone(model), pd.DataFrame(events), y)
    learn(one_by_one(model, events[:50], y[:50]), events[50:], y[50:])
    assert_array_equal(response(model, events), response(expected, events))


@each_learner
@pytest.mark.parametrize("start", ["fit", "partial_fit"])
def test_a_late_field_is_passed_over_until_it_is_learned(name, start):
    model = quick(name)
    X, y = orders(model, 6000)
    early, events = X.drop(columns="kg")[:1500], X.to_dict("records")
    model.fit(early, y[:1500]) if start == "fit" else learn(model, early, y[:1500])
    before = response(model, early)
    learn(model, events[:1], y[:1], sample_weight=[0])
    assert_array_equal(response(model, events[:1500]), before)
    assert model.n_features_in_ == 5
    blind = learn(
        pickle.loads(pickle.dumps(model)), X.iloc[1500:5000, :5], y[1500:5000]
    )

    learn(model, events[1500:1501], y[1500:1501])
    assert model.feature_names_in_.tolist() == X.columns.tolist()
    assert np.corrcoef(response(model, X[:1500]).ravel(), before.ravel())[0, 1] > 0.95
    resumed = pickle.loads(pickle.dumps(model))
    for one in model, resumed:
        learn(one, events[1501:5000], y[1501:5000])
    assert_array_equal(response(resumed, X), response(model, events))
    test = events[5000:], y[5000:]
    assert model.score(*test) > blind.score(*test) + 0.15
    if not is_classifier(model):
        low, high = model.predict_interval(test[0]).T
        assert np.mean((low <= test[1]) & (test[1] <= high)) > 0.8


def test_a_late_field_may_hold_categories_and_be_read_in_the_trees():
    rng = np.random.default_rng(0)
    events = [{"x": x} for x in rng.normal(size=5000)]
    y = np.where(np.arange(5000) < 2000, 0.0, rng.integers(2, size=5000))
    for event, target in zip(events[2000:], y[2000:], strict=True):
        event["tier"] = "gold" if target else "plain"
    model = sklip.SGTRegressor(n_estimators=1).partial_fit(events[:2000], y[:2000])
    model.partial_fit(events[2000:], y[2000:])
    assert_allclose(
        model.predict([{"tier": "plain"}, {"tier": "gold"}]), [0, 1], 0, 0.1
    )
    assert "tier in" in sklip.trees.export_text(model)


def test_a_listed_field_may_be_absent_at_first_and_makes_other_digits_numbers():
    model = sklip.SGTRegressor(n_estimators=1, categorical_features=["zip"])
    model.partial_fit([{"age": "39"}], [39])
    ages = np.tile(np.arange(20, 60, 2), 100)
    model.partial_fit([{"age": str(age), "zip": 10001} for age in ages], ages)
    young, old = model.predict([{"age": "21", "zip": "SW1"}, {"age": 57}])
    assert young < 30 < 50 < old


@pytest.mark.parametrize("fraction", ["12.5", 12.5])
def test_numbers_that_passed_for_codes_get_one_warning(fraction, recwarn):
    model = sklip.SGTRegressor(n_estimators=1)
    for km in "12", 7, fraction, "3.5":
        model.partial_fit([{"km": km}], [0])
    (warning,) = recwarn
    assert "'km'" in str(warning.message)
    assert "categorical_features=[]" in str(warning.message)


@each_learner
@pytest.mark.parametrize(
    ("events", "message"),
    [
        ([{"km": [1, 2]}], "'km'.* nested list"),
        ([{"depot": {"name": "east"}}], "'depot'.* nested dict"),
        ([{"new": 1, "tags": ["a"]}], "'tags'.* nested list"),
        ([{"new": 1, "depot": "west", "km": "far"}], "'km'.* 'far'"),
        ([{"km": float("inf")}], "infinity in column 'km'"),
        ([{"km": 10**400}], "'km'"),
        ([{"placed": 3}], "'placed'"),
        ([{7: 1}], "field 7"),
        ([{"km": 1}, None], "also holds None"),
        ({"km": 1}, "Pass a list of dicts"),
        ([{f"id{k}": 1 for k in range(MAX_FIELDS)}], "'id994'.* limit of 1,000"),
    ],
)
def test_an_unusable_event_is_named_and_changes_nothing(name, events, message):
    model = quick(name)
    X, y = orders(model, 20)
    saved = pickle.dumps(learn(model, X, y))
    with pytest.raises((ValueError, TypeError), match=message):
        learn(model, events, y[: len(events)])
    assert pickle.dumps(model) == saved


def test_fields_need_a_model_that_can_place_them():
    model = sklip.SGTRegressor().partial_fit([[1.0]], [1.0])
    with pytest.raises(ValueError, match="without feature names"):
        model.predict([{"x0": 1.0}])
    net = quick("LCCMLPRegressor").partial_fit([{"a": 1.0}, {"a": 2.0}], [1.0, 2.0])
    with pytest.raises(ValueError, match="new field 'b'"):
        net.partial_fit([{"a": 1.0, "b": 1.0}], [1.0])


def flipping(n=6000, at=4000):
    X = np.random.default_rng(0).normal(size=(n, 2))
    return X, (X[:, 0] > 0) ^ (np.arange(n) >= at)


@each_learner
def test_a_drift_is_recorded_and_logged_in_any_chunks(name, caplog):
    model, (X, y) = quick(name, drift=True), flipping()
    y = y if is_classifier(model) else y + 0.1 * np.sin(1000 * X[:, 1])
    pieces = learn(clone(model), X[:3990], y[:3990])
    assert pieces.drift_points_.shape == (0,)
    with caplog.at_level(logging.INFO, "sklip"):
        (point,) = learn(model, X, y).drift_points_
    assert 4000 < point < 4300
    assert [m for m in caplog.messages if "Drift" in m] == [
        f"Drift after {point} rows."
    ]
    one_by_one(pieces, X[3990:4300].tolist(), y[3990:4300])
    assert pickle.loads(pickle.dumps(pieces)).drift_points_.tolist() == [point]
    assert model.fit(X[:200], y[:200]).drift_points_.tolist() == []


def test_the_prequential_plot_marks_a_drift_at_its_place_in_the_stream():
    model, (X, y) = quick("SGTClassifier", drift=True), flipping(9000, 7000)
    events, weight = [{"a": a, "b": b} for a, b in X], np.arange(8000) % 2
    model = learn(clone(model), events[:1000], y[:1000])
    result = prequential_score(
        model, events[1000:], y[1000:], sample_weight=weight, warm_start=True
    )
    (learned,) = result.estimator.drift_points_
    assert result.drift_points == [2 * (learned - 1000)]
    assert 6000 < result.drift_points[0] < 6200
    _, mark = result.plot().lines
    assert mark.get_xdata()[0] == result.drift_points[0]
