"""Tensors that report any use of them which the tracer does not intercept."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from sklip.lipschitz._bounds.graph import leaves, map_leaves


class Sealed(Tensor):
    """What a traced module holds in place of a tensor that depends on the input.

    The tracer unseals the arguments of each call that it sees. So torch comes to the
    methods below only from elsewhere: TorchScript, an extension or another thread.
    """

    plain: Tensor
    report: Callable[[Any], None]

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        for leaf in leaves((args, kwargs)):
            if isinstance(leaf, Sealed):
                leaf.report(func)
        return func(*unseal(args), **unseal(kwargs or {}))

    __torch_dispatch__: Any = __torch_function__


def seal(tensor: Tensor, report: Callable[[Any], None]) -> Sealed:
    """Return a stand-in for `tensor`, which calls `report` with each unseen use."""
    sealed = tensor.as_subclass(Sealed)
    sealed.plain, sealed.report = tensor, report
    return sealed


def unseal(value: Any) -> Any:
    """Return nested arguments with their plain tensors."""
    return map_leaves(
        lambda leaf: leaf.plain if isinstance(leaf, Sealed) else leaf, value
    )
