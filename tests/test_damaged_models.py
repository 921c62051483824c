"""No array of a saved model can be lost or cut short without a clear error."""

import copy

import numpy as np
import pytest
from scipy import sparse

from tests.discovery import NEIGHBOURS, quick, sample

FOREST = {"regressor": None, "n_estimators": 2}
MODELS = [
    *(quick(name) for name in NEIGHBOURS),
    quick("JaccardEmbedding", method="linear"),
    quick("JaccardEmbedding", **FOREST),
    quick("PACBayesSVC"),
    quick("PACBayesSVC", kernel="linear"),
]
# These describe the fit, and nothing is computed from them.
RECORDS = {"loss_curve_", "certified_rows_", "oob_embedding_"}


def fitted_state(model, layout=np.asarray):
    X, y = sample(model)
    return copy.deepcopy(model).fit(layout(X), y).__getstate__()


def refuses(model, state, message="truncated or damaged"):
    with pytest.raises(ValueError, match=message):
        object.__new__(type(model)).__setstate__(state)


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_a_missing_attribute_is_refused(model):
    state = fitted_state(model)
    for key in state.keys() - model.__getstate__().keys() - {"oob_embedding_"}:
        refuses(model, {k: v for k, v in state.items() if k != key})


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_an_array_that_is_cut_short_on_any_axis_is_refused(model):
    state = fitted_state(model)
    for key in state.keys() - RECORDS:
        for axis in np.flatnonzero(getattr(state[key], "shape", ())):
            cut = state[key][(slice(None),) * axis + (slice(-1),)]
            refuses(model, state | {key: cut})


def test_a_sparse_index_past_the_end_is_refused():
    state = fitted_state(quick("BRkNN"), sparse.csr_array)
    state["_search"]["points"].indices[0] = 5
    refuses(quick("BRkNN"), state, "in points")


@pytest.mark.parametrize("key", ["orders_", "sample_counts_"])
def test_chains_that_point_past_the_end_are_refused(key):
    state = fitted_state(quick("ECCkNN"))
    refuses(quick("ECCkNN"), state | {key: state[key] + 1}, "its chains")


def test_out_of_bag_rows_must_be_the_training_rows():
    model = quick("MLkNN", embedding=quick("JaccardEmbedding", **FOREST))
    state = fitted_state(model)
    state["embedding_"].oob_embedding_ = np.zeros((200, 2))
    refuses(model, state, "other rows")
