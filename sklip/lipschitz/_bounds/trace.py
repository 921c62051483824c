"""The graph of a module, after checks that every forward pass has the same one."""

import contextlib
from collections.abc import Iterator

import torch
from torch import nn

from sklip.lipschitz._bounds.graph import Node
from sklip.lipschitz._bounds.purity import (
    check_keeps_no_state,
    check_rows_are_independent,
)
from sklip.lipschitz._bounds.tracer import Tracer
from sklip.lipschitz._layers import Size, frozen_copy, placement


@contextlib.contextmanager
def explaining_shape(input_shape: Size) -> Iterator[None]:
    """Explain the failure of a module's first forward pass."""
    try:
        yield
    except (RuntimeError, IndexError) as error:
        raise ValueError(
            f"The module cannot take an input of shape {input_shape}, not counting "
            f"the batch axis. torch says: {error}"
        ) from error


def trace(module: nn.Module, input_shape: Size) -> list[Node]:
    """Return the nodes that the output depends on, from the input to the output."""
    module = frozen_copy(module)
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(1, *input_shape, generator=generator, device="cpu")
    x = x.to(**placement(module))
    first = Tracer(module)
    with explaining_shape(input_shape):
        output = first.run(x.clone())
    check_keeps_no_state(module, x)
    # NaN spreads to whatever reads the input, so a pass on it reveals a "constant"
    # that was computed from the input's memory, or that is random.
    first.check_repeats(torch.full_like(x, torch.nan))
    check_rows_are_independent(
        module, x, takes_nan=not first.has_user_rule, reads_sizes=first.reads_sizes
    )
    needed = {output}
    for node in (output, *reversed(first.nodes)):
        if node in needed:
            needed.update(node.inputs)
    needed.remove(output)
    return [node for node in first.nodes if node in needed] + [output]
