"""Collecting the gradients that one backward pass sends to all calls of a layer."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.autograd.function import once_differentiable

from sklip._forest import Routed


class Call(NamedTuple):
    """The rows of one forward pass, and the gradient of its outputs."""

    batch: Routed
    gradient: torch.Tensor


Learner = Callable[[list[Call]], None]


class Collector:
    """Hands a layer the gradients of all its calls, once in each backward pass.

    A triplet loss pulls on one call and pushes on another. Taken one at a time, these
    gradients would pass tests that their sum fails.
    """

    def __init__(self) -> None:
        self.received: list[tuple[Learner, Call]] = []
        # Every call depends on this, so autograd reaches it after the last of them.
        self.anchor = torch.empty(0, device="cpu", requires_grad=True)
        # The hook holds no layer: a cycle would keep its histograms in memory.
        self.anchor.register_hook(partial(_deliver, self.received))

    def watch(
        self, learn: Learner, batch: Routed, outputs: Callable[[], torch.Tensor]
    ) -> torch.Tensor:
        """Return `outputs()`, whose gradient will go to `learn`."""
        return _Receive.apply(self.anchor, self.received, learn, batch, outputs)


def _deliver(received: list[tuple[Learner, Call]], _: torch.Tensor) -> None:
    learn, calls = received[0][0], [call for _, call in reversed(received)]
    received.clear()
    learn(calls)


class _Receive(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, anchor: torch.Tensor, *arguments: Any) -> torch.Tensor:
        ctx.received, ctx.learn, ctx.batch, outputs = arguments
        return outputs()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        ctx.received.append((ctx.learn, Call(ctx.batch, gradient.detach())))
        return torch.empty(0, device="cpu"), None, None, None, None
