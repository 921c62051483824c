"""A net's state as plain data, under keys that outlast a change of architecture."""

import copy
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from skorch import NeuralNet
from skorch.history import History

from sklip._base.saving import State
from sklip.nets._core.callbacks import NamedCallbacks


class RestorableNet(NeuralNet):
    """A `NeuralNet` that can go back to an earlier state, or go on from a saved one."""

    callbacks_: NamedCallbacks
    optimizer_: Any

    @contextmanager
    def undo_on_failure(self) -> Iterator[None]:
        """Put the net, which trains in place, back as it was if the block raises."""
        state = self.get_state(caches=False)
        attributes = [(one, dict(vars(one))) for _, one in self.copies_]
        try:
            yield
        except BaseException:
            for callback, before in attributes:
                callback.__dict__ = before
            self.set_state(state)
            raise

    def module_state(self, *, caches: bool) -> State:
        """Return the `state_dict`. `caches` are statistics that are slow to copy."""
        return self.module_.state_dict()

    def copy_weights(self) -> State:
        """Return a copy of the weights."""
        return copy.deepcopy(self.module_state(caches=False))

    def get_state(self, *, caches: bool = True) -> State:
        """Return a copy, as plain data, of all that training goes on from.

        Without `caches` it is a quick snapshot, whose tensors stay on their device.
        """
        parameters = dict(self.module_.named_parameters())
        state = {
            "module": self.module_state(caches=caches),
            "trainable": {name: one.requires_grad for name, one in parameters.items()},
            "seed": self.seed,
            "rng": self.rng_.bit_generator.state,
            "callbacks": {
                name: callback.state_dict()
                for name, callback in self.callbacks_
                if hasattr(callback, "state_dict")
            },
        }
        if self.optimizer_ is not None:
            moments = self.optimizer_.state
            state["optimizer"] = {
                name: moments[one] for name, one in parameters.items() if one in moments
            }
            state["rates"] = [
                {key: float(group[key]) for key in ("lr", "initial_lr") if key in group}
                for group in self.optimizer_.param_groups
            ]
        history = [{**epoch, "batches": []} for epoch in self.history]
        return copy_state(state, tensors=not caches) | {"history": history}

    def set_state(self, state: State) -> None:
        """Go back to what `get_state` returned, copying it."""
        self.history = History(copy.deepcopy(state["history"]))
        state = copy_state(state, tensors=True)
        self.module_.load_state_dict(state["module"])
        for name, one in self.module_.named_parameters():
            one.requires_grad_(state["trainable"].get(name, one.requires_grad))
        self.rng_.bit_generator.state = state["rng"]
        for name, callback in self.callbacks_:
            if name in state["callbacks"]:
                callback.load_state_dict(state["callbacks"][name])
        if self.optimizer_ is not None:
            names = [name for name, _ in self.get_all_learnable_params()]
            _load_optimizer(self.optimizer_, names, state["optimizer"], state["rates"])


def copy_state(state: Any, *, tensors: bool) -> Any:
    """Copy nested dicts and lists, turning arrays into `tensors`, or the reverse."""
    if isinstance(state, torch.Tensor):
        tensor = state.detach() if state.requires_grad else state
        return tensor.clone() if tensors else tensor.cpu().numpy().copy()
    if isinstance(state, dict):
        return {key: copy_state(value, tensors=tensors) for key, value in state.items()}
    if isinstance(state, list):
        return [copy_state(value, tensors=tensors) for value in state]
    if tensors and isinstance(state, np.ndarray):
        return torch.from_numpy(np.array(state))
    return state if isinstance(state, int | float | str) else copy.deepcopy(state)


def _load_optimizer(
    optimizer: torch.optim.Optimizer,
    names: list[str],
    moments: State,
    rates: list[State],
) -> None:
    """Load the `rates`, and the `moments` of the parameters that have these `names`."""
    # torch keys the moments by position, and such keys are passed on as they are.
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


def add_outputs(
    state: State, wider: Mapping[str, Any], moved: np.ndarray, gap: float
) -> None:
    """Fit a net's `state` to the `wider` `state_dict`, with its outputs now at `moved`.

    A new output starts constant, `gap` below the lowest bias.
    """
    for name, saved in state["module"].items():
        shape = tuple(getattr(wider.get(name), "shape", ()))
        if not shape or saved.shape == shape:
            continue
        axis = int(saved.shape[0] == shape[0])  # Bags come before outputs.
        if saved.shape != (*shape[:axis], len(moved), *shape[axis + 1 :]):
            raise ValueError(
                f"Classes cannot be added to this module: {name} would change its "
                f"shape from {saved.shape} to {shape}, and not only by rows."
            )
        rows, is_bias = (slice(None),) * axis + (moved,), saved.ndim == axis + 1
        start = saved.min(axis, keepdims=True) - gap if is_bias else 0
        state["module"][name] = _spread(saved, shape, rows, start)
        moments = state.get("optimizer", {}).get(name, {})
        for key, moment in moments.items():
            if np.shape(moment) == saved.shape:
                # With no second moment, Adam's first steps would be 3 times too long.
                start = moment.mean(axis, keepdims=True) if key == "exp_avg_sq" else 0
                moments[key] = _spread(moment, shape, rows, start)


def _spread(values: np.ndarray, shape: Any, rows: Any, others: Any) -> np.ndarray:
    spread = np.full(shape, others, values.dtype)
    spread[rows] = values
    return spread


def layer_names(weights: Mapping[str, Any]) -> dict[str, str]:
    """Name each numbered layer of a `state_dict` by its kind: "3" may be "dense#2".

    A layer keeps this name when dropout or an activation is put ahead of it.
    """
    names, counts = {}, Counter[str]()
    for key, weight in weights.items():
        if found := re.fullmatch(r"((.+\.)?\d+)\.weight", key):
            n_bag_axes = np.ndim(weights.get(f"{found[1]}.bias", 0)) == 2
            kind = {1: "norm", 2: "dense"}.get(weight.ndim - n_bag_axes, "conv")
            kind = (found[2] or "") + kind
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
