"""Models saved in every released format load, predict and go on learning."""

import gzip
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import sklip
from sklip._common.state import FORMAT_VERSION
from tests.discovery import response
from tests.saved.cases import FOLDER, as_input

FILES = sorted(FOLDER.glob("format_*/*.npz"))


def test_every_estimator_and_format_has_a_saved_model():
    formats = {f"format_{version}" for version in range(1, FORMAT_VERSION + 1)}
    assert {file.parent.name for file in FILES} == formats
    newest = {f.stem for f in FILES if f.parent.name == f"format_{FORMAT_VERSION}"}
    assert set(sklip.__all__) <= newest


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("file", FILES, ids=lambda f: f"{f.parent.name}/{f.stem}")
def test_a_saved_model_opens_whole(file):
    model = pickle.loads(gzip.decompress(file.with_suffix(".pkl.gz").read_bytes()))
    with np.load(file) as saved:
        X, y, expected = (
            as_input(saved["X"], saved["mixed"]),
            saved["y"],
            saved["expected"],
        )
    assert_allclose(response(model, X), expected, rtol=1e-5, atol=1e-7)
    assert clone(model).get_params().keys() == model.get_params().keys()
    if hasattr(model, "partial_fit"):
        for _ in range(3):
            model.partial_fit(X, y)
        assert np.isfinite(response(model, X)).all()
