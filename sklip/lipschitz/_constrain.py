"""The projections, for a plain torch training loop."""

from typing import Any, Self

import torch
from torch import nn
from torch.optim import Optimizer

from sklip._base.params import InstanceOf, check_param
from sklip._base.saving import public, reading, stamp_format
from sklip.lipschitz._layers import GainProjection, Limit, NormProjection, Projection


@public("sklip.lipschitz")
class Constraint:
    """The handle that :func:`constrain` returns.

    As a context manager, it calls :meth:`finish` and :meth:`remove` at the end of the
    block, or only :meth:`remove` after an error.

    Parameters
    ----------
    projection : object
        The projection that :func:`constrain` has built.
    optimizer : torch.optim.Optimizer
        The optimiser whose steps it follows.

    Examples
    --------
    >>> import torch
    >>> from sklip.lipschitz import constrain, lipschitz_bound
    >>> net = torch.nn.Linear(20, 20)
    >>> optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    >>> constraint = constrain(net, optimizer, max_norm=0.5)
    >>> constraint.finish()
    >>> constraint.remove()
    >>> lipschitz_bound(net, (20,)) <= 0.5
    True
    """

    def __init__(self, projection: Projection, optimizer: Optimizer) -> None:
        self._projection = projection
        self._hook = optimizer.register_step_post_hook(lambda *_: projection.step())

    def finish(self) -> None:
        """Project exactly, so that every layer's norm is truly within `max_norm`.

        Steps rely on an estimate in norm 2, and on the module's own precision in the
        others. Call this before you save or use the model; training may go on after
        it. Under either limit, it warns of a frozen layer that exceeds it; under
        `max_gain` it does nothing else.
        """
        self._projection.finish()

    def remove(self) -> None:
        """Stop constraining, and take the hooks off the module and the optimiser."""
        self._hook.remove()
        self._projection.detach()

    def state_dict(self) -> dict[str, Any]:
        """Return what a checkpoint needs for training to resume exactly.

        Returns
        -------
        dict
            Tensors and numbers, for ``torch.save``.
        """
        state = self._projection.state_dict() or {"sizes": {}, "vectors": {}}
        vectors = {name: torch.from_numpy(v) for name, v in state["vectors"].items()}
        return stamp_format(state | {"vectors": vectors})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Resume from a checkpoint.

        Parameters
        ----------
        state : dict
            The result of :meth:`state_dict`, for a module of the same architecture.
        """
        with reading(type(self), state) as state:
            saved = {key: state[key] for key in ("sizes", "vectors")}
        self._projection.load_state_dict(saved)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, error: object, traceback: object) -> None:
        self.remove()
        if error is None:
            self.finish()


@public("sklip.lipschitz")
def constrain(
    module: nn.Module,
    optimizer: Optimizer,
    *,
    max_norm: Limit = None,
    max_gain: Limit = None,
    norm: float = 2,
) -> Constraint:
    """Rescale a module's layers after every step of an optimiser.

    It covers dense, convolutional (transposed too) and batch-norm layers. Biases and
    other parameters are free, and a frozen weight stays as it is. Give one of the two
    limits.

    Parameters
    ----------
    module : torch.nn.Module
        The module that is being trained. Its weights are changed in place.
    optimizer : torch.optim.Optimizer
        Each call of its ``step`` ends with the projection.
    max_norm : float or dict, default=None
        LCC: the limit on each layer's operator norm. A dict gives one for each of
        ``"linear"``, ``"conv"`` and ``"batch_norm"``; a kind left out is free.
    max_gain : float or dict, default=None
        MaxGain: the limit on each layer's largest gain, in the same forms. It is
        measured on the forward passes, with gradients, since the last step.
    norm : float, default=2
        1, 2 or ``np.inf`` for `max_norm`; any number from 1 up for `max_gain`.

    Returns
    -------
    Constraint
        A handle and context manager, which ends with an exact projection.

    Examples
    --------
    >>> import torch
    >>> from sklip.lipschitz import constrain, lipschitz_bound
    >>> net = torch.nn.Linear(1, 1)
    >>> optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    >>> x = torch.linspace(-1, 1, 20)[:, None]
    >>> with constrain(net, optimizer, max_norm=2):
    ...     for _ in range(50):
    ...         optimizer.zero_grad()
    ...         (net(x) - 5 * x).square().mean().backward()
    ...         optimizer.step()
    >>> round(lipschitz_bound(net, (1,)), 3)
    2.0
    """
    check_param("optimizer", optimizer, InstanceOf(Optimizer, "a torch optimiser"))
    if (max_norm is None) == (max_gain is None):
        raise ValueError("Give exactly one of max_norm and max_gain.")
    if max_gain is None:
        return Constraint(NormProjection(module, max_norm, norm), optimizer)
    return Constraint(GainProjection(module, max_gain, norm), optimizer)
