import numpy as np
import pytest

from sklip import SGTClassifier, SGTRegressor
from sklip._input.chunks import empty_response, is_empty_chunk


def test_an_empty_chunk_must_still_fit_its_targets_and_the_model():
    model = SGTRegressor().partial_fit(np.eye(3), np.ones(3))
    assert is_empty_chunk(model, np.empty((0, 3)), [])
    assert not is_empty_chunk(model, np.eye(3), [])
    with pytest.raises(ValueError, match="X has 0 and y has 1"):
        is_empty_chunk(model, [], [1])
    with pytest.raises(ValueError, match="X has 2 features"):
        is_empty_chunk(model, np.empty((0, 2)), [])


@pytest.mark.parametrize("method", ["predict", "predict_proba", "decision_function"])
@pytest.mark.parametrize("y", [[*"aba"], [*"abc"], np.eye(3, dtype=int)])
def test_an_empty_response_has_the_shape_of_a_full_one(method, y):
    y, model = np.array(y), SGTClassifier()
    empty = empty_response(model, y[:0], np.unique(y), method)
    full = model.test_then_train(np.eye(3), y, np.unique(y), response_method=method)
    assert (empty.shape, empty.dtype) == (full[:0].shape, full.dtype)
