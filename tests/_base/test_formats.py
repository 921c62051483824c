"""Upgrades, on classes made for the purpose."""

import numpy as np
import pytest

from sklip._base import saving as formats
from sklip._base.saving import Upgrade, Versioned, load_records


def halve(state):
    state["radius"] = state.pop("diameter") / 2


def square(state):
    state["area"] = state["radius"] ** 2


class Base(Versioned):
    _upgrades = {1: Upgrade(step=halve), 2: Upgrade(added={"unit": "m"})}
    _fitted_keys = ("radius", "area")


class Derived(Base):
    _upgrades = {1: Upgrade(step=square)}


class UsersOwn(Derived):
    pass


@pytest.fixture(autouse=True)
def format_3(monkeypatch):
    monkeypatch.setattr(formats, "FORMAT_VERSION", 3)


def load(version, **state):
    obj = UsersOwn()
    obj.__setstate__({"_sklip_format": version, **state})
    return vars(obj)


def test_steps_run_from_the_saved_format_on_with_bases_first():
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
        (4, {}, "UsersOwn was saved in format 4 by a newer sklip"),
    ],
)
def test_an_unreadable_state_is_refused(version, state, message):
    with pytest.raises(ValueError, match=message):
        load(version, **state)


def test_records_load_by_name():
    saved = np.array([(1, 2.5, 7)], dtype=[("a", "i4"), ("b", "f4"), ("gone", "u1")])
    loaded = load_records(saved, np.dtype([("b", "f8"), ("a", "i8")]), 2)
    assert loaded.tolist() == [(2.5, 1), (0.0, 0)]
    with pytest.raises(KeyError, match="new"):
        load_records(saved, np.dtype([("new", "f8")]))
