"""The Lipschitz regularisers as skorch callbacks, and the two constraints."""

import copy
import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import torch
from skorch import NeuralNet
from skorch.callbacks import Callback, Checkpoint, EarlyStopping
from torch import nn

from sklip._base.params import Real, Rule, Rules, check_param
from sklip._base.saving import State, Versioned, public
from sklip.lipschitz._layers import (
    GainProjection,
    Limit,
    NormProjection,
    Projection,
    check_limits,
    power_iteration,
    start_vector,
    upload,
    weighted_layers,
)


class _ProjectionCallback(Versioned, Callback):
    """Runs a projection during training, and keeps only its plain state in between."""

    projection_: Projection | None = None

    def _make_projection(self, module: nn.Module) -> Projection:
        raise NotImplementedError

    def initialize(self) -> Self:
        self._release()
        self.state_: dict[str, Any] = {}
        return self

    def _release(self) -> None:
        if self.projection_ is not None:
            self.projection_.detach()
        self.projection_ = None

    def on_train_begin(self, net: NeuralNet, **kwargs: Any) -> None:
        self._release()
        self.projection_ = self._make_projection(net.module_)
        # set_params may have replaced the module without initialising the callbacks.
        if self.state_.get("n_weights") == _count_weights(net.module_):
            self.projection_.load_state_dict(self.state_["projection"])
        else:
            self.state_ = {}
        self._follow_restorers(net)

    def _follow_restorers(self, net: NeuralNet) -> None:
        """Move behind the callbacks that load earlier weights when training ends."""
        entries = list(net.callbacks_)
        own = next(i for i, (_, one) in enumerate(entries) if one is self)
        restorers = [
            i
            for i, (_, one) in enumerate(entries)
            if isinstance(one, Checkpoint | EarlyStopping) and one.load_best
        ]
        entries.insert(max([own, *restorers]), entries.pop(own))
        net.callbacks_ = entries

    def on_batch_end(
        self, net: NeuralNet, training: bool = False, **kwargs: Any
    ) -> None:
        if training and self.projection_ is not None:
            self.projection_.step()

    def on_train_end(self, net: NeuralNet, **kwargs: Any) -> None:
        if self.projection_ is not None:
            self.projection_.finish()
            sizes = self.state_.get("n_weights") or _count_weights(net.module_)
            projection = self.projection_.state_dict()
            self.state_ = {"n_weights": sizes, "projection": projection}
        self._release()

    def state_dict(self) -> dict[str, Any]:
        """Return, as plain data, what training needs in order to go on exactly."""
        return self.state_

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from a `state` that `state_dict` returned."""
        self._release()
        self.state_ = copy.deepcopy(state)

    def _pack(self, state: State) -> None:
        state["projection_"] = None


def _count_weights(module: nn.Module) -> list[int]:
    return [p.numel() for p in module.parameters() if not nn.parameter.is_lazy(p)]


@public("sklip.nets")
class LipschitzConstraint(_ProjectionCallback):
    """A skorch callback that keeps each layer's operator norm within a limit (LCC).

    After every step it rescales the dense, convolutional and batch-norm layers that
    exceed the limit. When training ends it projects once more, exactly, so that the
    limit holds on the finished module. A frozen layer stays as it is, with a warning if
    it exceeds the limit.

    Parameters
    ----------
    max_norm : float, dict or None
        The limit on every layer, or a dict with a limit for some of ``"linear"``,
        ``"conv"`` and ``"batch_norm"``. Layers without a limit are left free.
    norm : {1, 2, np.inf}, default=2
        The vector norm that induces the operator norm.

    Examples
    --------
    >>> import numpy as np, torch
    >>> from skorch import NeuralNetRegressor
    >>> from sklip.nets import LipschitzConstraint
    >>> X = np.linspace(-1, 1, 100, dtype=np.float32)[:, None]
    >>> net = NeuralNetRegressor(
    ...     torch.nn.Linear(1, 1), lr=0.5, train_split=None, verbose=0,
    ...     callbacks=[LipschitzConstraint(max_norm=2)],
    ... ).fit(X, 10 * X)
    >>> round(net.module_.weight.item(), 3)
    2.0
    """

    def __init__(self, max_norm: Limit, norm: float = 2) -> None:
        self.max_norm = max_norm
        self.norm = norm

    def _make_projection(self, module: nn.Module) -> Projection:
        return NormProjection(module, self.max_norm, self.norm)


@public("sklip.nets")
class MaxGain(_ProjectionCallback):
    """A skorch callback that limits each layer's gain on the training data (MaxGain).

    A layer's gain on an input x is ``|W x| / |x|``. After every step, the dense,
    convolutional and batch-norm layers whose largest gain in the minibatch exceeded
    the limit are rescaled. The limit holds only approximately, and certifies nothing.
    A frozen layer stays as it is, with a warning if it exceeds the limit.

    Parameters
    ----------
    max_gain : float, dict or None, default=2.0
        The limit on every layer, or a dict with a limit for some of ``"linear"``,
        ``"conv"`` and ``"batch_norm"``. Layers without a limit are left free.
    norm : float, default=2
        The vector norm, from 1 to ``np.inf``.

    Examples
    --------
    >>> import numpy as np, torch
    >>> from skorch import NeuralNetRegressor
    >>> from sklip.nets import MaxGain
    >>> X = np.linspace(-1, 1, 100, dtype=np.float32)[:, None]
    >>> net = NeuralNetRegressor(
    ...     torch.nn.Linear(1, 1), lr=0.05, max_epochs=50, train_split=None, verbose=0,
    ...     callbacks=[MaxGain(max_gain=2)],
    ... ).fit(X, 10 * X)
    >>> round(net.module_.weight.item())
    2
    """

    def __init__(self, max_gain: Limit = 2.0, norm: float = 2) -> None:
        self.max_gain = max_gain
        self.norm = norm

    def _make_projection(self, module: nn.Module) -> Projection:
        return GainProjection(module, self.max_gain, self.norm)


class SpectralDecay(Callback):
    """Add the gradient of `coefficient` / 2 times each weight's squared spectral norm.

    A convolution's kernel counts as a matrix with a row for each output channel.
    """

    def __init__(self, coefficient: float) -> None:
        largest = torch.finfo(torch.float32).max
        self.coefficient = check_param("spectral_decay", coefficient, Real(0, largest))

    def initialize(self) -> Self:
        self.vectors_: dict[str, torch.Tensor] = {}
        return self

    def on_train_begin(self, net: NeuralNet, **kwargs: Any) -> None:
        layers = list(weighted_layers(net.module_))
        self.kernels_ = {name for name, _, kind in layers if kind == "conv"}
        self.weights_ = {n: m.weight for n, m, kind in layers if kind != "batch_norm"}
        for name, weight in self.weights_.items():
            if name not in self.vectors_:
                self.vectors_[name] = start_vector(self._matrix(name))
            self.vectors_[name] = upload(self.vectors_[name], weight.device)

    def _matrix(self, name: str) -> torch.Tensor:
        weight = self.weights_[name].detach()  # A dense one may have an axis of bags.
        return weight.flatten(1) if name in self.kernels_ else weight

    def on_grad_computed(self, net: NeuralNet, *args: Any, **kwargs: Any) -> None:
        for name, weight in self.weights_.items():
            if weight.is_leaf and weight.grad is not None:
                matrix, vector = self._matrix(name), self.vectors_[name]
                power_iteration(matrix, vector)
                # With v the top right singular vector, the gradient is (W v) v'.
                gradient = (matrix @ vector.mT) * vector
                weight.grad.add_(gradient.view(weight.shape), alpha=self.coefficient)

    def state_dict(self) -> dict[str, torch.Tensor]:
        return self.vectors_

    def load_state_dict(self, state: dict[str, torch.Tensor]) -> None:
        self.vectors_ = state


class Constraint(NamedTuple):
    """All that tells LCC from MaxGain."""

    #: The parameter that holds the limit.
    name: str
    callback: type[Callback]
    #: The norms that it can measure in, as a parameter's rule.
    norms: list[Any]
    #: What "auto" is for the published net, where it seldom binds on scaled features.
    loose_limit: float
    #: What "auto" is for a net that encodes. Without batch norm, layers must be larger.
    coded_limit: float

    def rules(self, *words: str) -> Rules:
        """Return the rules for `norm` and the limit, which may be one of `words`."""

        def checked_copy(limits: Mapping[str, Any]) -> dict[str, Any]:
            check_limits(self.name, limits)
            return dict(limits)

        by_kind = Rule("a dict", lambda value: isinstance(value, Mapping), checked_copy)
        limit = [*words, Real(0, closed="right"), by_kind, None]
        return {"norm": self.norms, self.name: limit}


LCC = Constraint("max_norm", LipschitzConstraint, [1, 2, math.inf], 4.0, 8.0)
MAX_GAIN = Constraint("max_gain", MaxGain, [Real(1, closed="both")], 3.0, 6.0)
CONSTRAINTS = {one.name: one for one in (LCC, MAX_GAIN)}
