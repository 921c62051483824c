"""What was saved in any released format loads, predicts and goes on learning."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from sklip._base.saving import FORMAT_VERSION
from tests.discovery import ESTIMATORS, SKLEARN_VERSION, response
from tests.saved.cases import after_more_training, as_input
from tests.saved.files import FOLDER, load
from tests.saved.parts import PARTS

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.InconsistentVersionWarning"
)
# Training in float32 rounds differently from one processor to the next.
AFTER_TRAINING = {"rtol": 1e-3, "atol": 1e-3}
# These have drift=True, whose offsets and alarms follow better rules than in format 1.
# Their trees must learn as they did, but for the cut of a long step that overshoots:
# without drift, the release gave these last mean probabilities.
# tests/trees/test_upgrades.py checks the rest of their state.
WITHOUT_DRIFT = {
    "format_1/later/SGTClassifier-stream.npy": [0.493894, 0.208203, 0.297903],
    "format_1/later/SGTClassifier-challenger.npy": [0.454227, 0.208351, 0.337421],
}
# Patterns for the models that now learn by a corrected rule, each with the correction.
# They must still move as the release did, though not to the digit.
CORRECTED = {
    "format_[12]/later/SGTRegressor*",  # Leaves keep running means.
    # One rule for outliers, and no cap on residuals.
    "format_[12]/later/StreamStackingRegressor*",
    "format_2/later/MLkNN-*",  # Copies of an embedding's training rows are hidden.
}


def each(pattern):
    files = sorted(FOLDER.glob(pattern))
    names = [file.relative_to(FOLDER).with_suffix("").as_posix() for file in files]
    return pytest.mark.parametrize("file", files, ids=names)


def test_every_released_format_has_saved_models():
    formats = {f"format_{version}" for version in range(1, FORMAT_VERSION)}
    assert {file.parent.name for file in FOLDER.glob("format_*/*.npz")} >= formats


def test_every_estimator_is_saved_in_the_last_closed_format():
    files = max(FOLDER.glob("format_*")).glob("*.npz")
    assert {file.stem for file in files} >= set(ESTIMATORS)


@each("format_*/*.npz")
def test_a_saved_model_opens_whole(file):
    model, saved = load(file.parent, file.stem), dict(np.load(file))
    X = as_input(saved["X"], saved["mixed"])
    assert_allclose(response(model, X), saved["expected"], rtol=1e-5, atol=1e-7)
    assert clone(model).get_params().keys() == model.get_params().keys()


@each("format_*/later/*.npy")
def test_a_saved_model_goes_on_learning_as_it_would_have(file, monkeypatch):
    folder = file.parent.parent
    model, saved = load(folder, file.stem), dict(np.load(folder / f"{file.stem}.npz"))
    if hasattr(model, "net_"):  # The saved streams have had one chunk.
        assert bool(model._n_rows_fitted) == (model.n_iter_ > 1)
    if getattr(model, "_n_rows_fitted", 0) and folder.name < "format_3":
        # A net's rate now comes back gradually after a fit. But for that, it is exact.
        assert model._params(streaming=True)["rate_share"] < 1
        model._n_rows_fitted = 0
    if means := WITHOUT_DRIFT.get(file.relative_to(FOLDER).as_posix()):
        monkeypatch.setattr("sklip._sgt.booster._LONG_STEP", np.inf)
        last = after_more_training(model.set_params(drift=False), saved)[-1]
        assert_allclose(last.mean(axis=0), means, atol=1e-6)
    elif any(map(file.match, CORRECTED)):
        found, released = after_more_training(model, saved), np.load(file)
        moves = [(one[-1] - saved["expected"]).ravel() for one in (found, released)]
        assert np.corrcoef(moves)[0, 1] > 0.8
        assert 0.25 < np.divide(*np.linalg.norm(moves, axis=1)) < 4
    else:
        found = after_more_training(model, saved)
        assert_allclose(found, np.load(file), **AFTER_TRAINING)


@each("format_[12]/*Regressor.npz")
def test_a_saved_regressor_gives_intervals_once_it_has_new_rows(file):
    model, saved = load(file.parent, file.stem), dict(np.load(file))
    X = as_input(saved["X"], saved["mixed"])
    with pytest.raises(ValueError, match="give new rows to partial_fit"):
        model.predict_interval(X)
    rng = np.random.default_rng(0)
    for _ in range(2500 // len(X)):
        model.partial_fit(X, rng.normal(saved["expected"]))
    assert np.isfinite(model.predict_interval(X)).all()


@each("format_*/parts/*.npz")
def test_a_saved_part_works_as_it_did(file):
    if file.stem == "PrequentialResult" and SKLEARN_VERSION < (1, 9):
        pytest.skip("Its scorer was saved by a newer scikit-learn.")
    use = PARTS[file.stem][1]
    expected = dict(np.load(file)).values()
    for found, wanted in zip(use(load(file.parent, file.stem)), expected, strict=True):
        assert_allclose(found, wanted, **AFTER_TRAINING)
