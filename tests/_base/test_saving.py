"""The serialiser and the upgrades, on classes made for the purpose."""

import pickle
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple

import numpy as np
import pytest

from sklip import _migrations
from sklip._base.plain import from_plain, to_plain
from sklip._base.saving import Versioned

NODE = np.dtype([("value", "f8"), ("child", "i8")])


class Leaf(NamedTuple):
    value: float


class Split(NamedTuple):
    feature: int


@dataclass
class Tree:
    nodes: Annotated[np.ndarray, NODE, "nodes"]
    sums: Annotated[np.ndarray | None, "nodes"]
    parts: dict[int, list[Leaf | Split]]
    codes: dict[Any, int]
    rng: np.random.Generator
    loss: Any = None
    size: int = field(init=False)

    def __post_init__(self):
        self.size = len(self.nodes)


def new_tree():
    parts, rng = {3: [Leaf(0.5), Split(2)]}, np.random.default_rng(1)
    return Tree(np.ones(2, NODE), np.zeros(2), parts, {"1": 0, 1: 1}, rng)


def test_a_round_trip_names_no_class_and_shares_no_array():
    tree = new_tree()
    data = pickle.dumps(state := to_plain(tree))
    assert b"Leaf" not in data
    assert "size" not in state
    loaded = from_plain(Tree, state)
    assert list(map(type, loaded.parts[3])) == [Leaf, Split]
    assert (loaded.parts, loaded.codes, loaded.size) == (tree.parts, tree.codes, 2)
    assert loaded.rng.random() == tree.rng.random()
    assert not np.shares_memory(loaded.sums, state["sums"])
    assert not np.shares_memory(tree.sums, state["sums"])


def test_a_users_dataclass_is_left_to_pickle():
    tree = new_tree()
    tree.loss = Leaf(1.0)
    assert from_plain(Tree, to_plain(tree)).loss is tree.loss


def test_every_field_is_required_and_axes_must_agree():
    state = to_plain(new_tree())
    for key in state:
        with pytest.raises(KeyError, match=key):
            from_plain(Tree, {k: v for k, v in state.items() if k != key})
    with pytest.raises(ValueError, match="damaged: sums has 1 nodes, not 2"):
        from_plain(Tree, state | {"sums": np.zeros(1)})


def test_records_load_by_name():
    saved = np.array([(1, 2.5, 7)] * 2, [("child", "i4"), ("value", "f4"), ("x", "u1")])
    state = to_plain(new_tree())
    assert from_plain(Tree, state | {"nodes": saved}).nodes.tolist() == [(2.5, 1)] * 2
    with pytest.raises(KeyError, match="value"):
        from_plain(Tree, state | {"nodes": saved[["child"]]})


class Disc(Versioned):
    __module__ = "sklip"
    _fitted_keys = ("radius", "area")


class UsersOwn(Disc):
    pass


@pytest.fixture
def steps(monkeypatch):
    steps = [
        (2, ("Disc",), lambda state: state.setdefault("unit", "m")),
        (1, ("Disc",), lambda state: state.update(radius=state.pop("diameter") / 2)),
        (1, ("Disc",), lambda state: state.update(area=state["radius"] ** 2)),
        (1, ("UsersOwn", "Square"), lambda state: state.clear()),
    ]
    monkeypatch.setattr(_migrations, "STEPS", steps)


def load(version, **state):
    obj = UsersOwn()
    obj.__setstate__({"_sklip_format": version, **state})
    return vars(obj)


def test_steps_run_from_the_saved_format_on(steps):
    assert load(1, diameter=6) == {"radius": 3, "area": 9, "unit": "m"}
    assert load(2, radius=3, area=1) == {"radius": 3, "area": 1, "unit": "m"}
    assert load(2, unit="cm") == {"unit": "cm"}
    assert load(3) == {}


@pytest.mark.parametrize(
    ("version", "state", "message"),
    [
        (1, {}, "truncated or damaged: it lacks 'diameter'"),
        (3, {"radius": 1}, "truncated or damaged: it lacks 'area'"),
        (None, {}, "no format version"),
        (99, {}, "UsersOwn was saved in format 99 by a newer sklip"),
    ],
)
def test_an_unreadable_state_is_refused(steps, version, state, message):
    with pytest.raises(ValueError, match=message):
        load(version, **state)
