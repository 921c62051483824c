"""Moving tensors to and from a GPU with few waits, and keeping it from using TF32."""

import functools
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

_TF32_LOCK = threading.Lock()
# One entry for each open `without_tf32` block; the first has what undoes them all.
_tf32_blocks: list[ExitStack] = []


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


@contextmanager
def without_tf32(device: torch.device) -> Iterator[None]:
    """Have a GPU compute float32 in full for a block, then put torch's switches back.

    By default cuDNN rounds a convolution's operands to TF32, with 10 bits of mantissa.
    That moves logits by 1e-3, which is more than a small certified radius allows for.
    The switches are shared by all threads, so the last block to end restores them.
    """
    if device.type != "cuda":
        yield
        return
    with _TF32_LOCK:
        _tf32_blocks.append(ExitStack() if _tf32_blocks else _turn_tf32_off())
    try:
        yield
    finally:
        with _TF32_LOCK:
            _tf32_blocks.pop().close()


def _turn_tf32_off() -> ExitStack:
    undo = ExitStack()
    cudnn: Any = torch.backends.cudnn
    # Torch 2.9 added a second set of switches. Setting the first keeps both in step,
    # but torch refuses to read it once a user has set the second.
    with suppress(RuntimeError):
        if cudnn.allow_tf32:
            cudnn.allow_tf32 = False
            undo.callback(setattr, cudnn, "allow_tf32", True)
    with suppress(RuntimeError):
        if (found := torch.get_float32_matmul_precision()) != "highest":
            torch.set_float32_matmul_precision("highest")
            undo.callback(torch.set_float32_matmul_precision, found)
    if hasattr(cudnn, "conv"):
        for switch in cudnn.conv, cudnn.rnn, torch.backends.cuda.matmul:
            if switch.fp32_precision == "tf32":
                switch.fp32_precision = "ieee"
                undo.callback(setattr, switch, "fp32_precision", "tf32")
    return undo
