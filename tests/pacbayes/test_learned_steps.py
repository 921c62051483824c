import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.kernel_approximation import Nystroem
from sklearn.preprocessing import OneHotEncoder, scale

from sklip import PACBayesSVC
from sklip.pacbayes import certify
from tests.discovery import SKLEARN_VERSION
from tests.pacbayes.reference import two_gaussians

pytestmark = pytest.mark.filterwarnings("error")
X, y = two_gaussians(300, 0)


@pytest.mark.parametrize("prior", ["eta", "origin"])
@pytest.mark.parametrize("step", [LinearDiscriminantAnalysis(), SelectKBest(k=20)])
def test_a_supervised_step_cannot_certify_noise(step, prior):
    rng = np.random.default_rng(0)
    noise, coins = rng.normal(size=(300, 250)), rng.integers(2, size=300)
    model = PACBayesSVC(transformer=step, prior=prior, C=1, random_state=0)
    assert model.fit(noise, coins).gibbs_bound_ >= 0.5


def test_it_equals_a_step_fitted_to_the_uncertified_rows_by_hand():
    step = LinearDiscriminantAnalysis()
    model = PACBayesSVC(transformer=step, gamma="auto", tol=1e-7, random_state=0)
    first = np.setdiff1d(np.arange(300), model.fit(X, y).certified_rows_)
    assert not hasattr(step, "classes_")
    features = step.fit(X[first], y[first]).transform(X)
    plain = PACBayesSVC(gamma=1, tol=1e-7, random_state=0).fit(features, y)
    assert model.risk_bound_ == pytest.approx(plain.risk_bound_, abs=1e-3)
    assert np.array_equal(model.predict(X), plain.predict(features))
    assert model.n_features_in_ == 3


@pytest.mark.parametrize("form", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_raw_table(form):
    if form is not pd.DataFrame and SKLEARN_VERSION < (1, 9):
        pytest.skip("An older ColumnTransformer may not read this frame.")
    word = np.where(X[:, 0] > 0, "up", "down")
    table = form({"word": word, "value": np.where(X[:, 2] > 1, np.nan, X[:, 1])})
    steps = (OneHotEncoder(), ["word"]), (SimpleImputer(), ["value"])
    model = PACBayesSVC(transformer=make_column_transformer(*steps), random_state=0)
    loaded = pickle.loads(pickle.dumps(model.fit(table, y)))
    assert 1 - loaded.score(table, y) < 0.1 < loaded.risk_bound_ < 0.5
    assert loaded.feature_names_in_.tolist() == ["word", "value"]
    assert loaded.predict(table[:0]).shape == (0,)


def raw_table():
    word = np.where(X[:, 0] > 0, "up", "down")
    value = np.where(X[:, 2] > 1, np.nan, X[:, 1])
    return pd.DataFrame({"word": word, "value": value, "late": np.nan, "x": X[:, 2]})


@pytest.mark.parametrize("prior", ["eta", "origin"])
def test_the_certified_rows_do_not_shape_the_features(prior):
    model, table = PACBayesSVC(prior=prior, random_state=0), raw_table()
    before = pickle.loads(pickle.dumps(model.fit(table, y)))
    assert 1 - before.score(table, y) < 0.1 < before.risk_bound_ < 0.6
    rows = model.certified_rows_
    table.loc[rows[::2], ["word", "value", "late", "x"]] = "new", 1e3, 5.0, np.nan
    model.fit(table, y)
    assert np.array_equal(model.certified_rows_, rows)
    assert np.array_equal(model.mean_, before.mean_)
    assert np.array_equal(model.scale_, before.scale_)
    features = [one._read_features(table, reset=False) for one in (model, before)]
    assert np.array_equal(*features)


def test_ids_that_spell_the_class_certify_nothing():
    coins = np.random.default_rng(1).integers(2, size=300)
    table = pd.DataFrame(
        {"id": [f"{k}-{i}" for i, k in enumerate(coins)], "x": X[:, 0]}
    )
    assert PACBayesSVC(random_state=0).fit(table, coins).gibbs_bound_ >= 0.5


@pytest.mark.parametrize("block", [60, 10_000])
def test_certified_rows_have_the_features_that_predict_gives_them(block, monkeypatch):
    monkeypatch.setattr("sklip._input.tables.BLOCK_VALUES", block)
    towns = [f"town {i % 20}" for i in range(300)]
    table = raw_table().assign(counter=np.arange(300), town=towns)
    model = PACBayesSVC(prior="origin", C=1e-3, random_state=0).fit(table, y)
    assert model.support_[-1] == model.certified_rows_[-1] == 299
    features = model._read_features(table, reset=False)
    assert np.array_equal(model.support_vectors_, features[model.support_])


def test_a_raw_table_is_checked_for_a_scaler_and_for_training_rows():
    model, table = PACBayesSVC(random_state=0), raw_table()
    with pytest.raises(ValueError, match="support vectors"):
        certify(model.fit(table, y), table, y, bound="holdout")
    model.fit(table.assign(x=scale(table["x"])), y)
    with pytest.raises(ValueError, match="standardised"):
        _ = model.risk_bound_


def test_without_rows_for_the_prior_only_numbers_are_taken():
    model = PACBayesSVC(prior="origin", scale=False, gamma=1)
    with pytest.raises(ValueError, match="'word'.*prior_size"):
        model.fit(raw_table(), y)


def test_text_and_its_copies():
    rng = np.random.default_rng(0)
    texts = [
        f"mood{k + 1} " + " ".join(f"w{i}" for i in rng.integers(99, size=6)) for k in y
    ]
    model = PACBayesSVC(kernel="linear", transformer=TfidfVectorizer(), random_state=0)
    assert pickle.loads(pickle.dumps(model.fit(texts, y))).score(texts, y) == 1
    model.fit(texts[:50] * 5, np.tile(y[:50], 5))
    with pytest.raises(ValueError, match="copies"):
        _ = model.risk_bound_


def test_one_seed_gives_one_model_and_a_frozen_step_is_left_alone():
    model = PACBayesSVC(kernel="linear", transformer=Nystroem(n_components=20))
    bounds = {model.set_params(random_state=0).fit(X, y).risk_bound_ for _ in range(2)}
    assert len(bounds) == 1
    step = Nystroem(n_components=20).fit(two_gaussians(50, 1)[0])
    before = step.components_
    model.set_params(transformer=FrozenEstimator(step)).fit(X, y)
    assert (step.random_state, step.components_ is before) == (None, True)
