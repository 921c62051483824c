"""A net's state as plain data, under keys that outlast a change of architecture."""

import copy
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from sklip._common.formats import State


def copy_state(state: Any, *, tensors: bool) -> Any:
    """Copy nested dicts and lists, turning arrays into `tensors`, or the reverse."""
    if isinstance(state, dict):
        return {key: copy_state(value, tensors=tensors) for key, value in state.items()}
    if isinstance(state, list):
        return [copy_state(value, tensors=tensors) for value in state]
    if tensors and isinstance(state, np.ndarray):
        return torch.from_numpy(np.array(state))
    if not tensors and isinstance(state, torch.Tensor):
        return state.detach().cpu().numpy().copy()
    return copy.deepcopy(state)


def load_optimizer(
    optimizer: torch.optim.Optimizer,
    names: list[str],
    moments: State,
    rates: list[State],
) -> None:
    """Load the `rates`, and the `moments` of the parameters that have these `names`."""
    # Format 1 numbered the moments, and only a module can tell whose they are.
    positions = {name: i for i, name in enumerate(names)}
    numbered = {positions.get(key, key): value for key, value in moments.items()}
    # The other options are this torch's and this device's, not the saved ones.
    fresh = optimizer.state_dict()["param_groups"]
    groups = [options | rate for options, rate in zip(fresh, rates, strict=True)]
    optimizer.load_state_dict({"state": numbered, "param_groups": groups})
    # A fused step pairs a weight with its moments in memory order.
    for weight, loaded in optimizer.state.items():
        for name, moment in loaded.items():
            if not weight.is_contiguous() and moment.shape == weight.shape:
                loaded[name] = torch.empty_like(weight).copy_(moment)


def layer_names(weights: Mapping[str, Any]) -> dict[str, str]:
    """Name each numbered layer of a `state_dict` by its kind: "3" may be "dense#2".

    A layer keeps this name when dropout or an activation is put ahead of it.
    """
    names, counts = {}, Counter[str]()
    for key, weight in weights.items():
        if found := re.fullmatch(r"((.+\.)?\d+)\.weight", key):
            kind = (found[2] or "") + {1: "norm", 2: "dense"}.get(weight.ndim, "conv")
            counts[kind] += 1
            names[found[1]] = f"{kind}#{counts[kind]}"
    return names


def rename_layers(state: Any, names: Mapping[str, str]) -> Any:
    """Return nested dicts with `names` applied to keys such as "3" and "3.bias"."""
    if not isinstance(state, dict):
        return state
    renamed = {}
    for key, value in state.items():
        layer, _, tensor = str(key).rpartition(".")
        name = f"{names[layer]}.{tensor}" if layer in names else names.get(key, key)
        renamed[name] = rename_layers(value, names)
    return renamed


def name_saved_layers(state: State) -> None:
    """Key the saved `net_` of an estimator's state by `layer_names`."""
    if net := state.get("net_"):
        state["net_"] = rename_layers(net, layer_names(net["module"]))
