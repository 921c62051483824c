"""What torch runs with: its modes, random numbers, threads and optimiser step."""

import copy
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

import numpy as np
import torch
from torch import nn
from torch.optim.adam import adam
from torch.optim.adamw import adamw

from sklip.lipschitz._layers import GlobalSetting, default_modes

_CONVOLUTIONS = (
    *(nn.Conv1d, nn.Conv2d, nn.Conv3d),
    *(nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d),
)
# Below this many multiplications in a forward pass, a second thread costs more than it
# saves. One thread also makes the result independent of the machine's core count.
_SERIAL_WORK = 30_000_000

_GENERATOR_LOCKS: dict[torch.device, threading.RLock] = {}
_THREADS_LOCK = threading.Lock()
_threads_found: list[int] = []


def _default_to_float32(undo: ExitStack) -> None:
    if (found := torch.get_default_dtype()) != torch.float32:
        torch.set_default_dtype(torch.float32)
        undo.callback(torch.set_default_dtype, found)


_FLOAT32 = GlobalSetting(_default_to_float32)


@contextmanager
def torch_defaults() -> Iterator[None]:
    """Run a block as in a new process, whatever modes and dtype the caller has set.

    It decorates each entry point that builds, trains or evaluates a net.
    """
    with default_modes(), _FLOAT32:
        yield


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the global generator of one device for a block, then put it back.

    Initialisers and dropout draw from this generator, which all threads share, so one
    thread at a time is let in. A GPU's block goes outside the CPU's, never inside.
    """
    generator = torch.default_generator
    if device.type == "cuda":
        torch.cuda.init()
        generator = torch.cuda.default_generators[device.index]
    with _GENERATOR_LOCKS.setdefault(device, threading.RLock()):
        state = generator.get_state()
        try:
            generator.manual_seed(seed)
            yield
        finally:
            generator.set_state(state)


def seeded_epoch(
    rng: np.random.Generator, device: torch.device
) -> AbstractContextManager[None]:
    """Seed a GPU's generator for a whole epoch. The CPU's is seeded at each step.

    After each seeding, cuDNN rebuilds its dropout state, and the host waits for that.
    """
    if device.type != "cuda":
        return nullcontext()
    # A copy draws the seed, so that every device gets the same batches.
    return seeded(copy.deepcopy(rng).bit_generator.random_raw(), device)


@contextmanager
def suitable_threads(module: nn.Module, batch_size: int) -> Iterator[None]:
    """Keep a small net on one of torch's threads for a block, then put that back."""
    work = batch_size * sum(p.numel() for p in module.parameters())
    # A convolution uses each weight many times, so counting them would be wrong.
    if work >= _SERIAL_WORK or any(
        isinstance(m, _CONVOLUTIONS) for m in module.modules()
    ):
        yield
        return
    # A thread that starts during another's block inherits the 1, so every block
    # restores the value that the first of them found.
    with _THREADS_LOCK:
        own = torch.get_num_threads()
        found = _threads_found[0] if _threads_found else own
        _threads_found.append(found)
    try:
        if own != 1:
            torch.set_num_threads(1)
        yield
    finally:
        with _THREADS_LOCK:
            _threads_found.pop()
            if found != 1:
                torch.set_num_threads(found)


def bare_adam_step(optimizer: torch.optim.Adam | torch.optim.AdamW) -> None:
    """Do what a fused Adam or AdamW of one group does in `step()`, without hooks.

    The optimiser's bookkeeping would slow an MLP by 8%, and it asks CUDA about graph
    capture even for weights on the CPU, which fails in a forked process.
    """
    (group,) = optimizer.param_groups
    parameters = [p for p in group["params"] if p.grad is not None]
    states = [optimizer.state[p] for p in parameters]
    for parameter, state in zip(parameters, states, strict=True):
        if not state:
            state["step"] = parameter.new_zeros((), dtype=torch.float32)
            state["exp_avg"] = torch.zeros_like(parameter)
            state["exp_avg_sq"] = torch.zeros_like(parameter)
    beta1, beta2 = group["betas"]
    step = adamw if isinstance(optimizer, torch.optim.AdamW) else adam
    with torch.no_grad():
        step(
            parameters,
            [p.grad for p in parameters],
            [state["exp_avg"] for state in states],
            [state["exp_avg_sq"] for state in states],
            [],
            [state["step"] for state in states],
            fused=True,
            amsgrad=False,
            maximize=False,
            beta1=beta1,
            beta2=beta2,
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            eps=group["eps"],
        )
