"""Saving the results of comparisons."""

import copy
import pickle

import pytest
from sklearn.datasets import load_iris
from sklearn.dummy import DummyClassifier

from sklip._base.saving import FORMAT_VERSION
from sklip.evaluation import Comparison, compare, compare_ranks

TABLE = compare([DummyClassifier()], *load_iris(return_X_y=True))
RANKS = compare_ranks({"a": [0.7, 0.8, 0.9], "b": [0.8, 0.7, 0.95]})


@pytest.mark.parametrize("result", [TABLE, RANKS], ids=["table", "ranks"])
def test_a_result_is_copied_whole_and_refused_if_newer(result, monkeypatch):
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)
    assert repr(copy.deepcopy(result)) == repr(result)
    with monkeypatch.context() as patch:
        patch.setattr("sklip._base.saving.FORMAT_VERSION", FORMAT_VERSION + 1)
        data = pickle.dumps(result)
    with pytest.raises(ValueError, match="newer sklip"):
        pickle.loads(data)


def test_a_table_of_format_1_is_only_its_columns():
    data = b"\x80\x02csklip.evaluation\nComparison\n)\x81X\x04\x00\x00\x00meanK\x01s."
    table = pickle.loads(data)
    assert (type(table), table) == (Comparison, {"mean": 1})


def test_truncated_ranks_are_refused():
    state = RANKS.__getstate__()
    del state["p_value"]
    with pytest.raises(ValueError, match="truncated or damaged: it lacks 'p_value'"):
        object.__new__(type(RANKS)).__setstate__(state)
