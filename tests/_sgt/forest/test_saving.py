import pytest
from numpy.lib.recfunctions import require_fields
from numpy.testing import assert_array_equal

from sklip._base.plain import from_plain, to_plain
from sklip._sgt.forest.forest import Forest
from sklip._sgt.forest.records import NODE
from tests.saved.files import FOLDER, load
from tests.trees import streams

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.InconsistentVersionWarning"
)


def trees_of(name):
    model = load(FOLDER / "format_1", name)
    return model, model._stream.booster.forest


def test_the_fields_of_a_node_are_loaded_by_name():
    trees = trees_of("SGTRegressor")[1]
    state, backwards = to_plain(trees), [(k, NODE[k]) for k in NODE.names[::-1]]
    state["nodes"] = require_fields(state["nodes"], backwards)
    assert_array_equal(from_plain(Forest, state).nodes, trees.nodes)


def test_trees_of_format_1_have_no_weights_also_after_more_learning():
    model, trees = trees_of("SGTRegressor")
    n_nodes = trees.n_nodes
    assert trees.node_weights() is None
    model.partial_fit(*streams.values(3000, width=5))
    assert trees.n_nodes > n_nodes
    assert from_plain(Forest, to_plain(trees)).node_weights() is None


@pytest.mark.parametrize("field", ["child", "feature"])
def test_a_node_that_points_outside_is_refused(field):
    state = to_plain(trees_of("SGTRegressor")[1])
    state["nodes"][field][0] = len(state["nodes"]) + 100
    with pytest.raises(ValueError, match="truncated or damaged"):
        from_plain(Forest, state)


def test_trees_that_are_cut_short_at_any_node_are_refused():
    state = to_plain(trees_of("SGTClassifier")[1])
    for size in range(len(state["nodes"])):
        short = {key: state[key][:size] for key in ("nodes", "stats", "offsets")}
        with pytest.raises(ValueError, match="its nodes are incomplete"):
            from_plain(Forest, state | short)
