"""Which device a net runs on."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import torch
from torch import nn

from sklip._base.params import invalid_parameter
from sklip.nets._core.codes import Codes

CPU = torch.device("cpu")
# Each weight of these is used once for each row.
_DENSE = (nn.Linear, nn.BatchNorm1d, nn.LayerNorm, nn.PReLU, Codes)


def resolve_device(device: str | torch.device) -> torch.device:
    """Return the device of this name, if this process can use it."""
    try:
        chosen = torch.device(device) if isinstance(device, str) else device
    except RuntimeError:
        chosen = None
    if not isinstance(chosen, torch.device) or chosen.type not in ("cpu", "cuda"):
        raise invalid_parameter("device", "'auto', 'cpu', 'cuda' or 'cuda:N'", device)
    if chosen.type == "cpu":
        return CPU
    n_gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if (chosen.index or 0) >= n_gpus:
        raise ValueError(
            f"device={device!r} is not available: torch finds {n_gpus or 'no'} CUDA "
            "GPU on this machine. Use device='auto' or device='cpu'."
        )
    try:
        current = torch.cuda.current_device()
    except RuntimeError as error:  # As in a process forked after CUDA was used.
        raise ValueError(f"device={device!r} is not available: {error}") from error
    return torch.device("cuda", current if chosen.index is None else chosen.index)


def choose_device(
    device: str | torch.device, get_module: Callable[[], nn.Module], fewest_weights: int
) -> torch.device:
    """Return where a net runs. "auto" takes a GPU only if that can be faster."""
    if device != "auto":
        return resolve_device(device)
    # Unlike `is_available`, counting the GPUs does not start CUDA.
    if torch.cuda.device_count() and _is_worth_a_gpu(get_module(), fewest_weights):
        with suppress(ValueError):
            return resolve_device("cuda")
    return CPU


def _is_worth_a_gpu(module: nn.Module, fewest_weights: int) -> bool:
    """Tell whether a step has enough arithmetic to outweigh starting GPU kernels.

    Convolutional, recurrent and attention layers use each weight many times.
    """
    layers = [m for m in module.modules() if list(m.parameters(recurse=False))]
    n_weights = sum(p.numel() for p in module.parameters())
    return n_weights >= fewest_weights or not all(isinstance(m, _DENSE) for m in layers)


def default_device(device: torch.device) -> AbstractContextManager[object]:
    """If the user has changed torch's default device, make it `device` for a block.

    Otherwise do nothing, since the override slows every torch call.
    """
    return nullcontext() if torch.get_default_device() in (CPU, device) else device


def to_host(value: Any) -> Any:
    """Return a tensor, from any device, as an array; and anything else as it is."""
    if not isinstance(value, torch.Tensor):
        return value
    is_unknown_to_numpy = value.dtype == torch.bfloat16
    return (value.float() if is_unknown_to_numpy else value).detach().cpu().numpy()
