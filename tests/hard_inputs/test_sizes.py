"""Sizes and settings past what a machine can do."""

import numpy as np
import pytest
from sklearn.base import clone

from tests.discovery import NAMES, NEIGHBOURS, response, taking
from tests.hard_inputs.tools import each, setup
from tests.limits import capped_memory, time_limit

# A user who asks for this many rounds gets them, and Ctrl-C.
ROUNDS = {"max_epochs", "max_iter"}
# Every int and float is made huge. These parameters have another default.
HUGE = {
    "hidden_layer_sizes": (10**6, 10**6),
    **dict.fromkeys(["batch_size", "max_bins", "max_samples", "n_components"], 10**9),
    **dict.fromkeys(["C", "gamma", "max_gain", "max_norm", "smoothing"], 1e308),
}


def huge_value(key, value):
    if key in HUGE or key in ROUNDS | {"random_state"}:
        return HUGE.get(key)
    return {int: 10**9, float: 1e308}.get(type(value))


def is_clear(error, key, value):
    causes = key, str(value), "limit", "NaN or infinite"
    is_refusal = isinstance(error, ValueError | MemoryError)
    is_ours = "Unable to allocate" not in str(error)
    return is_refusal and is_ours and any(cause in str(error) for cause in causes)


@each(NEIGHBOURS)
def test_more_neighbours_than_rows(name):
    model, X, y = setup(name, 12, n_neighbors=50)
    with pytest.warns(UserWarning, match="50.*1[12]|1[12].*50"):
        model.fit(X, y)
    assert np.isfinite(model.predict_proba(X)).all()


@each(NAMES)
@pytest.mark.filterwarnings("ignore")
def test_a_huge_setting_works_or_is_refused_at_once(name):
    model, X, y = setup(name, 60, max_epochs=1, kernel="poly", regressor=None)
    model.set_params(**{"n_estimators": 3} if name in taking("n_estimators") else {})
    response(model.fit(X, y), X)  # The kernels are compiled outside the limits.
    unclear = []
    for key, usual in model.get_params(deep=False).items():
        if (value := huge_value(key, usual)) is None:
            continue
        try:
            with capped_memory(), time_limit():
                output = response(clone(model).set_params(**{key: value}).fit(X, y), X)
            unclear += [f"{key}: not finite"] * (not np.isfinite(output).all())
        except (Exception, pytest.fail.Exception) as error:
            unclear += [f"{key}: {error!r:.80}"] * (not is_clear(error, key, value))
    assert not unclear, "; ".join(unclear)
