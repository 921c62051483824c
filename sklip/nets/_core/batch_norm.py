"""Batch norm on batches that are too short to have statistics of their own."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn

_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
_USUAL_MOMENTUM = 0.1


@contextmanager
def running_statistics(module: nn.Module, fullness: float) -> Iterator[None]:
    """Normalise by the running statistics, which a batch moves by its `fullness`."""
    with ExitStack() as stack:
        for layer in module.modules():
            if isinstance(layer, _BATCH_NORMS) and layer.training:
                stack.callback(layer.eval().train)
                if layer.track_running_stats:
                    follow = partial(_follow, fullness)
                    stack.enter_context(layer.register_forward_pre_hook(follow))
        yield


def _follow(fullness: float, layer: Any, inputs: tuple[Tensor]) -> None:
    weight = fullness * (_USUAL_MOMENTUM if layer.momentum is None else layer.momentum)
    # Through `data`, since autograd has kept them if the layer has already run.
    mean, variance = layer.running_mean.data, layer.running_var.data
    # One row has no variance of its own, but has a distance from the running mean.
    deviations = inputs[0].detach().transpose(0, 1).flatten(1) - mean[:, None]
    mean.add_(deviations.mean(dim=1), alpha=weight)
    variance.lerp_(deviations.square().mean(dim=1), weight)
