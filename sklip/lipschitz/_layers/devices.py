"""Moving tensors to and from a GPU with few waits."""

import functools
from collections.abc import Sequence
from typing import Any

import torch


def upload(tensor: torch.Tensor, *target: Any) -> torch.Tensor:
    """Return `tensor.to(*target)`, and do not wait if that goes up to a GPU."""
    # From memory that is not pinned, CUDA has taken its copy when the call returns.
    options: Any = {"non_blocking": tensor.is_cpu}
    return tensor.to(*target, **options)


def constant(values: tuple[float, ...], like: torch.Tensor) -> torch.Tensor:
    """Return `values` on the device and in the dtype of `like`. Do not change it."""
    return _constant(values, like.device, like.dtype)


@functools.lru_cache(maxsize=256)
def _constant(values: Any, device: torch.device, dtype: torch.dtype) -> torch.Tensor:
    return upload(torch.tensor(values, dtype=dtype, device="cpu"), device)


def fetch(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Return `tensors` on the CPU after one wait. Those there keep their memory."""
    copies = [one.detach().to("cpu", non_blocking=one.is_cuda) for one in tensors]
    for device in {one.device for one in tensors if one.is_cuda}:
        torch.cuda.synchronize(device)
    return copies
