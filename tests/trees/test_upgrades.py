"""A saved stream that lacks any part, in any format, and what upgrades must keep."""

import gzip
import io
import pickle

import numpy as np
import pytest
from numpy.lib.recfunctions import drop_fields
from numpy.testing import assert_array_equal

from sklip import SGTClassifier
from tests.saved.cases import after_more_training
from tests.saved.files import FOLDER, load

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.InconsistentVersionWarning"
)
NAME = "SGTClassifier-challenger"
# What old formats saved, and loading has no use for.
SPARE = {"fence", "link", "step", "n_pending", "_sklip_format"}


class Plain:
    pass


class PlainUnpickler(pickle.Unpickler):
    def find_class(self, module, name):
        return Plain if module == "sklip" else super().find_class(module, name)


def saved_state(version):
    if version == 3:
        return load(FOLDER / "format_1", NAME).__getstate__()
    data = gzip.decompress(
        (FOLDER / f"format_{version}" / f"{NAME}.pkl.gz").read_bytes()
    )
    return vars(PlainUnpickler(io.BytesIO(data)).load())


def test_a_trial_of_format_1_goes_on():
    old, model = saved_state(1)["_stream"], load(FOLDER / "format_1", NAME)
    drift, champion = model._stream.drift, model._stream.champion
    assert vars(drift.trial) == old["trial"]
    assert vars(drift.detector) == old["alarm"] | {"n_suspects": 0}
    assert model.horizon == model._stream.settings.horizon == 1
    assert_array_equal(champion.offsets.shared[:, :3], old["tracker"]["shared"])
    own = old["champion"]["forest"]["stats"]["offsets"]
    assert_array_equal(champion.forest.offsets[: len(own), :3], own)
    challenger = drift.challenger
    assert_array_equal(challenger.baseline, old["challenger"]["base"])
    after_more_training(model, np.load(FOLDER / "format_1" / f"{NAME}.npz"))
    n_learned = old["n_pending"] + 1200 - model._stream.n_pending
    assert challenger.forest.clock == old["challenger"]["forest"]["clock"] + n_learned


def truncations(value, path=()):
    """Yield copies of `value` that lack one key, one field or the end of one array."""
    if isinstance(value, dict):
        for key, item in value.items():
            if isinstance(key, str) and key not in SPARE:
                yield (*path, key), {k: v for k, v in value.items() if k != key}
                for where, short in truncations(item, (*path, key)):
                    yield where, value | {key: short}
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        for where, short in truncations(value[0], path):
            yield where, [short, *value[1:]]
    elif isinstance(value, np.ndarray) and len(value):
        yield (*path, "end"), value[:-1]
        for field in set(value.dtype.names or ()) - SPARE:
            yield (*path, field), drop_fields(value, field)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_stream_that_lacks_any_part_is_refused(version):
    state = saved_state(version)
    SGTClassifier().__setstate__(state)
    cases, outcomes = list(truncations(state["_stream"])), {}
    for path, stream in cases:
        try:
            SGTClassifier().__setstate__(state | {"_stream": stream})
            outcomes[path] = "loaded"
        except ValueError as error:
            if "truncated or damaged" not in str(error):
                outcomes[path] = error
    assert len(cases) > 150
    assert outcomes == {}


@pytest.mark.parametrize("key", ["_stream", "classes_", "n_features_in_"])
@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_model_that_lacks_a_fitted_attribute_is_refused(version, key):
    state = saved_state(version)
    del state[key]
    with pytest.raises(ValueError, match=f"truncated or damaged: it lacks '{key}'"):
        SGTClassifier().__setstate__(state)


def test_an_old_integer_max_features_still_means_all_features():
    trees = load(FOLDER / "format_2", "SGTClassifier-units")
    stack = load(FOLDER / "format_2", "StreamStackingRegressor-units")
    for one in trees, stack.trees, stack.trees_:
        assert repr(one.max_features) == "1.0"


def test_a_blank_column_of_format_1_loses_its_categorical_bins():
    state = saved_state(1)
    old = state["_stream"]
    old["blank"], old["vocabulary"][0] = [0], {}
    model = SGTClassifier()
    model.__setstate__(state)
    assert model._stream.schema.categorical == []
    for booster in model._stream.champion, model._stream.drift.challenger:
        assert booster.forest.bins.categories == {}
