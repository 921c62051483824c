import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sklip._sgt.forest import Forest, forest, saving
from sklip._sgt.forest.records import NODE
from tests.saved.files import FOLDER, load
from tests.trees import streams

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.InconsistentVersionWarning"
)


def trees_of(name):
    model = load(FOLDER / "format_1", name)
    return model, model._stream.booster.forest


@pytest.mark.parametrize("name", ["SGTRegressor", "SGTClassifier-challenger"])
def test_one_more_field_in_a_node_does_not_stop_an_old_model(monkeypatch, name):
    expected = trees_of(name)[1].nodes
    # First, so that a copy by position would shift every other field.
    wider = np.dtype([("new", "f8"), *((k, NODE[k]) for k in NODE.names)], align=True)
    for module in forest, saving:
        monkeypatch.setattr(module, "NODE", wider)
    found = trees_of(name)[1].nodes
    assert not found["new"].any()
    for field in NODE.names:
        assert_array_equal(found[field], expected[field])


def test_trees_of_format_1_have_no_weights_also_after_more_learning():
    model, trees = trees_of("SGTRegressor")
    n_nodes = trees.n_nodes
    assert trees.node_weights() is None
    model.partial_fit(*streams.values(3000, width=5))
    assert trees.n_nodes > n_nodes
    assert Forest.from_state(trees.state()).node_weights() is None


def test_a_forest_of_a_newer_format_is_refused():
    state = trees_of("SGTRegressor")[1].state() | {"_sklip_format": 99}
    with pytest.raises(ValueError, match="newer sklip"):
        Forest.from_state(state)


@pytest.mark.parametrize("field", ["child", "feature"])
def test_a_node_that_points_outside_is_refused(field):
    state = trees_of("SGTRegressor")[1].state()
    state["nodes"][field][0] = len(state["nodes"]) + 100
    with pytest.raises(ValueError, match="truncated or damaged"):
        Forest.from_state(state)


def test_trees_that_are_cut_short_at_any_node_are_refused():
    state = trees_of("SGTClassifier")[1].state(histograms=False)
    for size in range(len(state["nodes"])):
        short = {key: state[key][:size] for key in ("nodes", "stats")}
        with pytest.raises(ValueError, match="its nodes are incomplete"):
            Forest.from_state(state | short)
