"""Checks that a module is a fixed function of each row alone, as one trace assumes."""

import functools
import hashlib
import inspect
import itertools
import pickle
import random
import types
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sklip.lipschitz._layers import describe, without_tf32

_N_ATTEMPTS = 10
_DEEPEST_STATE = 5
# An output that is zero but for rounding has no size to be compared with.
_SMALL = 1e-2
_MODULE_KEYS = set(vars(nn.Module()))
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
# As in a prediction, which never sends more rows at once.
_MOST_ROWS, _MOST_VALUES = 4096, 2**18


def check_keeps_no_state(module: nn.Module, x: Tensor) -> None:
    """Raise if each pass on `x` changes something that a later pass might read."""
    if not _runs_user_code(module):
        return
    # One pass without a change is enough: other threads may draw random numbers too.
    before = _snapshot(module)
    for _ in range(_N_ATTEMPTS):
        _run(module, x)
        after = _snapshot(module)
        changes = [change for change in after if after[change] != before.get(change)]
        if not changes:
            return
        before = after
    raise ValueError(
        f"{changes[0]} in each forward pass, even in evaluation mode. A module that is "
        "random or keeps state has no Lipschitz bound."
    )


def _is_library_code(code: Any) -> bool:
    return (code.__module__ or "").partition(".")[0] in ("torch", "sklip")


def _runs_user_code(module: nn.Module) -> bool:
    # torch has no public list of a layer's hooks, so this looks in its attributes.
    return any(
        not _is_library_code(type(layer))
        or any(v for k, v in vars(layer).items() if "forward" in k)
        for layer in module.modules()
    )


def _snapshot(module: nn.Module) -> dict[str, Any]:
    """Return a summary of each piece of state, by the message for its change."""
    generators = {
        "Python": random.getstate(),
        "NumPy": np.random.get_state(),  # noqa: NPY002
        "torch": torch.default_generator,
    }
    found = {
        f"The module draws from {library}'s random numbers": _summary(state)
        for library, state in generators.items()
    }
    for name, layer in module.named_modules():
        held = vars(layer) | dict(layer.named_buffers(recurse=False))
        if not _is_library_code(type(layer)):
            held = vars(type(layer)) | held
        for key, value in held.items():
            # torch's own dicts hold layers, parameters and hooks.
            if "hooks" in key or key not in _MODULE_KEYS:
                found[f"{describe(name, layer)} changes {key!r}"] = _summary(value)
    return found


def _summary(value: Any, depth: int = 0) -> Any:
    """Return plain data that differs if `value` has changed."""
    inner = functools.partial(_summary, depth=depth + 1)
    if isinstance(value, bool | int | float | str | np.generic | itertools.count):
        return repr(value)
    if isinstance(value, Tensor | np.ndarray):
        return _digest(value)
    if isinstance(value, torch.Generator):
        return _digest(value.get_state())
    if isinstance(value, _GENERATORS):
        return pickle.dumps(value)
    if depth > _DEEPEST_STATE or isinstance(value, nn.Module | type | types.ModuleType):
        return None
    if isinstance(value, dict | list | tuple | set):
        items = value.values() if isinstance(value, dict) else value
        # A hook may well collect activations. The trace notices if they are read back.
        return [inner(item) for item in items if not isinstance(item, Tensor)]
    if inspect.isfunction(value):
        return inner(list(_variables_of(value)))
    return inner(vars(value)) if hasattr(value, "__dict__") else None


def _variables_of(function: types.FunctionType) -> Iterator[Any]:
    """Yield the outer variables and defaults that a user's function can read."""
    if not _is_library_code(function):
        outer = inspect.getclosurevars(function)
        yield from (*outer.nonlocals.values(), *outer.globals.values())
        yield from function.__defaults__ or ()


def _digest(array: Any) -> Any:
    if isinstance(array, Tensor):
        array = getattr(array, "plain", array).detach().to_dense().cpu().flatten()
        array = array.contiguous().view(torch.uint8).numpy()
    return hashlib.blake2b(array.tobytes()).digest()


def check_rows_are_independent(
    module: nn.Module, x: Tensor, *, takes_nan: bool, reads_sizes: bool
) -> None:
    """Raise if the output for a row depends on the other rows, or on their number.

    `x` is one row. A module that cannot take a batch is never asked to, and passes.
    """
    generator = torch.Generator().manual_seed(0)
    most = min(max(_MOST_VALUES // max(x.numel(), 1), 16), _MOST_ROWS)
    shape = (most if reads_sizes else 3, *x.shape[1:])
    rows = torch.randn(shape, generator=generator, device="cpu").to(x)
    # Larger rows activate units that the others leave at zero.
    rows[1] *= 10
    rows[2] *= 100
    batch, pair = _outputs(module, rows[:3]), _outputs(module, rows[:2])
    if batch is None or pair is None:
        return
    # NaN reaches whatever reads it, however slightly.
    others = (
        torch.full_like(rows[:3], torch.nan) if takes_nan else -30 * rows[:3].flip(0)
    )
    agree = [_agree(pair, batch[:2])]
    for i, row in enumerate(rows[:3].split(1)):
        agree.append(_agree(_run(module, row).reshape(1, -1), batch[i : i + 1]))
        among_others = _run(module, torch.cat([others[:i], row, others[i + 1 :]]))
        agree.append(_agree(among_others[i].reshape(1, -1), batch[i : i + 1]))
    if reads_sizes and (many := _outputs(module, rows)) is not None:
        agree.append(_agree(many[:3], batch))
    if not torch.stack(agree).all():
        raise ValueError(
            f"{describe('', module)} mixes rows, or is random: its output for one row "
            "changes with the others in the batch, or with their number, so it has no "
            "Lipschitz bound. Look for an operation along axis 0, such as a softmax or "
            "a mean with dim=0."
        )


def _run(module: nn.Module, rows: Tensor) -> Tensor:
    with torch.no_grad(), without_tf32(rows.device):
        return module(rows.clone())


def _outputs(module: nn.Module, rows: Tensor) -> Tensor | None:
    """Return a flat output for each row, or None if the module gives no such thing."""
    try:
        outputs = _run(module, rows)
    except (RuntimeError, IndexError, ValueError):
        return None
    return (
        outputs.reshape(len(rows), -1) if outputs.shape[:1] == rows.shape[:1] else None
    )


def _agree(first: Tensor, second: Tensor) -> Tensor:
    """Tell whether rows are equal, but for the rounding that a batch's size changes."""
    if first.shape != second.shape:
        return second.new_zeros((), dtype=torch.bool)
    size = second.nan_to_num(0.0, 0.0, 0.0).abs().amax(1, keepdim=True) + _SMALL
    is_close = (first - second).abs() <= torch.finfo(second.dtype).eps ** 0.4 * size
    return (is_close | ~second.isfinite()).all()
