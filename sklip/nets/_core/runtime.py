"""What torch runs with: its random numbers, threads and optimiser step."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn
from torch.optim.adam import adam
from torch.optim.adamw import adamw

_CONVOLUTIONS = (
    *(nn.Conv1d, nn.Conv2d, nn.Conv3d),
    *(nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d),
)
# Below this many multiplications in a forward pass, a second thread costs more than it
# saves. One thread also makes the result independent of the machine's core count.
_SERIAL_WORK = 30_000_000

_GENERATOR_LOCK = threading.RLock()
_THREADS_LOCK = threading.Lock()
_threads_found: list[int] = []


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's global generators for a block, then put them back.

    Initialisers and dropout draw from these generators, which all threads share. So
    one thread at a time is let in, and the block should be short.
    """
    generators = [torch.default_generator]
    if device.type == "cuda":
        torch.cuda.init()
        generators.append(torch.cuda.default_generators[device.index])
    with _GENERATOR_LOCK:
        states = [generator.get_state() for generator in generators]
        try:
            for generator in generators:
                generator.manual_seed(seed)
            yield
        finally:
            for generator, state in zip(generators, states, strict=True):
                generator.set_state(state)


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

    The optimiser's bookkeeping would slow an MLP by 8%.
    """
    (group,) = optimizer.param_groups
    parameters = [p for p in group["params"] if p.grad is not None]
    states = [optimizer.state[p] for p in parameters]
    if not all(states):
        optimizer.step()  # This creates the moments.
        return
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
