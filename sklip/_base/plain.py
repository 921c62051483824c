"""The serialiser: dataclasses and named tuples to plain data and back.

It follows the fields' annotations, through lists, tuples, dicts and optional values, so
a saved state names no class. A value of any other type, such as a user's loss, is left
to pickle. A field with `init=False` is not saved, and `__post_init__` may derive it.

    @dataclass
    class Tree:
        nodes: Annotated[np.ndarray, NODE, "nodes"]  # a record dtype, and the axes
        sums: Annotated[np.ndarray, "nodes", "outputs"]

Kernels check no index, so loading refuses axes of one name and different lengths. A
class may check more in `check_loaded()`, and may define `compacted()` to be saved as a
copy without its spare room.
"""

import functools
from dataclasses import fields, is_dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

import numpy as np
from scipy import sparse

#: For each attribute, the names of its leading axes.
Axes = dict[str, tuple[str, ...]]


def damaged(owner: str, cause: str) -> ValueError:
    """Return the error for a state that no release of sklip can have saved."""
    return ValueError(f"This saved {owner} is truncated or damaged: {cause}.")


def to_plain(value: Any, hint: Any = None) -> Any:
    """Return a copy of `value` as plain data. `hint` is its type, if not its class."""
    return _convert(value, hint or type(value), is_loading=False)


def from_plain(hint: Any, data: Any) -> Any:
    """Undo `to_plain`. A missing field raises KeyError, even if it has a default."""
    return _convert(data, hint, is_loading=True)


def _convert(value: Any, hint: Any, is_loading: bool) -> Any:
    if value is None and not _saved_fields(hint):
        return None
    origin, args = _parts(hint)
    if origin in (Union, UnionType):
        return _convert(value, _choose(args, value), is_loading)
    if origin is Annotated:
        if is_loading and isinstance(args[1], np.dtype):
            return load_records(value, args[1])
        return _convert(value, args[0], is_loading)
    if origin is dict and args[0] is Any:  # skops would turn such keys into text.
        if is_loading:
            return dict(zip(value["keys"], value["values"], strict=True))
        return {"keys": list(value), "values": list(value.values())}
    if origin is dict:
        return {k: _convert(v, args[1], is_loading) for k, v in value.items()}
    if origin in (list, tuple):
        hints = args if origin is tuple and ... not in args else args[:1] * len(value)
        pairs = zip(value, hints, strict=True)
        return origin(_convert(item, one, is_loading) for item, one in pairs)
    if _saved_fields(hint):
        return _load(hint, value) if is_loading else _save(hint, value)
    if hint is np.random.Generator:
        return _load_generator(value) if is_loading else value.bit_generator.state
    # Models learn in place, and a loaded array may be a read-only map.
    if isinstance(value, np.ndarray):
        return np.array(value)
    return value.copy() if sparse.issparse(value) else value


@functools.cache
def _parts(hint: Any) -> tuple[Any, tuple[Any, ...]]:
    return get_origin(hint), get_args(hint)


def _choose(members: tuple[Any, ...], value: Any) -> Any:
    """Return the member of a union that a value, or its plain form, belongs to."""
    members = tuple(one for one in members if one is not NoneType)
    for one in members:
        names = _saved_fields(one).keys()
        if type(value) is one or (type(value) is dict and names == value.keys()):
            return one
    return members[0] if len(members) == 1 or type(value) is dict else Any


@functools.cache
def _saved_fields(cls: Any) -> dict[str, Any]:
    """Return the annotations of a dataclass or named tuple, and else none."""
    is_data = is_dataclass(cls)
    names = (
        [one.name for one in fields(cls) if one.init]
        if is_data
        else getattr(cls, "_fields", ())
    )
    hints = get_type_hints(cls, include_extras=True) if names else {}
    return {name: hints[name] for name in names}


def _save(cls: type, instance: Any) -> dict[str, Any]:
    compact = instance.compacted() if hasattr(cls, "compacted") else instance
    state = {}
    for name, hint in _saved_fields(cls).items():
        value = getattr(compact, name)
        # An array that `compacted` has made is a copy already, and may be large.
        is_new = value is not getattr(instance, name, None)
        is_copy = is_new and type(value) is np.ndarray and value.base is None
        state[name] = value if is_copy else to_plain(value, hint)
    return state


def _load(cls: type, state: Any) -> Any:
    if not isinstance(state, dict):
        raise damaged(cls.__name__, "it has no fields")
    hints = _saved_fields(cls)
    values = {name: from_plain(hint, state[name]) for name, hint in hints.items()}
    check_axes(cls, values, {name: _axes(hint) for name, hint in hints.items()})
    instance = cls(**values)
    if hasattr(cls, "check_loaded"):
        instance.check_loaded()
    return instance


def _axes(hint: Any) -> tuple[str, ...]:
    notes = getattr(hint, "__metadata__", ())
    return tuple(note for note in notes if isinstance(note, str))


def _load_generator(state: dict[str, Any]) -> np.random.Generator:
    rng = np.random.default_rng(0)
    rng.bit_generator.state = state
    return rng


def check_axes(owner: type, arrays: dict[str, Any], axes: Axes, **lengths: int) -> None:
    """Refuse loaded `arrays` unless axes of one name have one length, or that given.

    An array that is absent or None is passed over.
    """
    for key, names in axes.items():
        array: Any = arrays.get(key)
        for name, length in zip(names, getattr(array, "shape", ()), strict=False):
            if lengths.setdefault(name, length) != length:
                cause = f"{key} has {length} {name}, not {lengths[name]}"
                raise damaged(owner.__name__, cause)
        if sparse.issparse(array):
            try:
                array.check_format(full_check=True)
            except ValueError as error:
                raise damaged(owner.__name__, f"in {key}, {error}") from error


def load_records(
    saved: np.ndarray, dtype: np.dtype, size: int | None = None
) -> np.ndarray:
    """Copy records by field name into `size` zeroed ones, not by position."""
    records = np.zeros(len(saved) if size is None else size, dtype=dtype)
    for name in dtype.names or ():
        if name not in (saved.dtype.names or ()):
            raise KeyError(name)
        records[name][: len(saved)] = saved[name]
    return records
