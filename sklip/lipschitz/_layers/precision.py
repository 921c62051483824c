"""Keeping the caller's torch settings, such as autocast and TF32, out of a result."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch

_LOCK = threading.Lock()
_BACKENDS: Any = torch.backends
# Torch 2.9 added a tree of switches, in which one that is not set follows its parent.
_HAS_SWITCH_TREE = hasattr(_BACKENDS.cudnn, "conv")


class GlobalSetting:
    """A change that all threads see: the first block makes it, and the last undoes it.

    `change` puts what undoes it on the stack that it is given.
    """

    def __init__(self, change: Callable[[ExitStack], None]) -> None:
        self._change, self._undo, self._n_blocks = change, ExitStack(), 0

    def __enter__(self) -> None:
        with _LOCK:
            if not self._n_blocks:
                self._change(self._undo)
            self._n_blocks += 1

    def __exit__(self, *error: object) -> None:
        with _LOCK:
            self._n_blocks -= 1
            if not self._n_blocks:
                self._undo.close()


def _set_to_ieee(parent: Any, switches: list[Any], undo: ExitStack) -> None:
    """Set `switches` in turn, and note the values that they have of their own.

    Torch shows only the value in force, and writing an inherited one back would pin it.
    So the root is cleared while they are read.
    """
    if all(one.fp32_precision in ("ieee", "none") for one in switches):
        return
    root, _BACKENDS.fp32_precision = _BACKENDS.fp32_precision, "none"
    for switch in switches:
        if (found := switch.fp32_precision) != "ieee":
            is_inherited = switch is not parent and found == parent.fp32_precision
            switch.fp32_precision = "ieee"
            own = "none" if is_inherited else found
            undo.callback(setattr, switch, "fp32_precision", own)
    _BACKENDS.fp32_precision = root


def _forbid_cudnn_tf32(undo: ExitStack) -> None:
    undo.callback(setattr, _BACKENDS.cudnn, "allow_tf32", _BACKENDS.cudnn.allow_tf32)
    _BACKENDS.cudnn.allow_tf32 = False


def _set_highest_matmul_precision(undo: ExitStack) -> None:
    found = torch.get_float32_matmul_precision()
    undo.callback(torch.set_float32_matmul_precision, found)
    torch.set_float32_matmul_precision("highest")


if _HAS_SWITCH_TREE:
    _cudnn, _mkldnn = _BACKENDS.cudnn, _BACKENDS.mkldnn
    # The parent goes first, so a child that follows it is never written: no value puts
    # a child's default back. Setting mkldnn's parent would set the root.
    _gpu = [_cudnn, _cudnn.conv, _cudnn.rnn, _BACKENDS.cuda.matmul]
    _cpu = [_mkldnn.conv, _mkldnn.rnn, _mkldnn.matmul]
    _ON_GPU = GlobalSetting(partial(_set_to_ieee, _cudnn, _gpu))
    _ON_CPU = GlobalSetting(partial(_set_to_ieee, _mkldnn, _cpu))
else:  # One switch serves the products of both devices.
    _ON_GPU = GlobalSetting(_forbid_cudnn_tf32)
    _ON_CPU = GlobalSetting(_set_highest_matmul_precision)


@contextmanager
def without_tf32(device: torch.device) -> Iterator[None]:
    """Have a GPU compute float32 in full for a block, then put torch's switches back.

    By default cuDNN rounds a convolution's operands to TF32, with 10 bits of mantissa.
    That moves logits by 1e-3, which is more than a small certified radius allows for.
    """
    if device.type != "cuda":
        yield
        return
    with _ON_GPU, _ON_CPU:
        yield


def _without_bfloat16() -> AbstractContextManager[None]:
    """Keep the CPU from rounding float32 operands, and leave a GPU its TF32."""
    if not _HAS_SWITCH_TREE and torch.get_float32_matmul_precision() == "high":
        return nullcontext()
    return _ON_CPU


@contextmanager
def default_modes() -> Iterator[None]:
    """Run a block with gradients, without autocast, and in full precision on a CPU."""
    with ExitStack() as stack:
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            # A module's own autocast would cache weights until the caller's block ends.
            stack.enter_context(
                torch.autocast(kind, enabled=False, cache_enabled=False)
            )
        # Entered only if needed, since they slow the prediction of a single row.
        if torch.is_inference_mode_enabled() or not torch.is_grad_enabled():
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.enable_grad())
        with _without_bfloat16():
            yield
