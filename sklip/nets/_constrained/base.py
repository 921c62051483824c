"""What the LCC and MaxGain estimators share: their parameters and their bounds."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from sklip._common.formats import State
from sklip._common.params import check_bool, check_option, check_real
from sklip.lipschitz import lipschitz_bound
from sklip.lipschitz._layers import (
    check_gain_norm,
    check_limits,
    check_norm,
    layer_gains,
)
from sklip.nets._analysis import certified_radius
from sklip.nets._architectures import check_sizes
from sklip.nets._constrained.callbacks import (
    LipschitzConstraint,
    MaxGain,
    SpectralDecay,
)
from sklip.nets._constrained.modules import build_module
from sklip.nets._constrained.trainer import (
    CONSTRAINT,
    SOLVERS,
    ConstrainedNet,
    ConstrainedSettings,
)
from sklip.nets._core import BaseNet, FittedNet, NetClassifierMixin


class Method(NamedTuple):
    """How layers are limited, and the estimator's attribute that holds the limit."""

    callback: type
    check_norm: Callable[[Any], float]
    limit_name: str


LCC = Method(LipschitzConstraint, check_norm, "max_norm")
MAXGAIN = Method(MaxGain, check_gain_norm, "max_gain")


class BaseConstrained(BaseNet):
    """A net, an MLP unless a subclass says otherwise, trained under a projection."""

    _method: Method
    spectral_decay = 0.0

    def _settings(self, streaming: bool) -> ConstrainedSettings:
        is_flat = len(self._input_shape) == 1
        first_rate, stream_rate = (0.01, 0.004) if is_flat else (0.003, 0.001)
        largest_batch = 200 if is_flat else 100
        auto = {
            "learning_rate": stream_rate if streaming else first_rate,
            "batch_size": min(max(self._n_rows_seen // 16, 32), largest_batch),
        }
        own = self._regularisers()
        return ConstrainedSettings.of(self, streaming, auto, own_callbacks=own)

    def _regularisers(self) -> list[Any]:
        callback, check_norm, name = self._method
        limit = copy.copy(getattr(self, name))  # The user may edit a dict in place.
        check_norm(self.norm)
        check_limits(name, limit)
        found: list[Any] = [(CONSTRAINT, callback, (limit, self.norm))]
        if decay := check_real("spectral_decay", self.spectral_decay, 0, closed="left"):
            found.append(("sklip_spectral_decay", SpectralDecay, (decay,)))
        return found

    def _describe(self) -> State:
        options: State = {
            "batch_norm": check_bool("batch_norm", self.batch_norm),
            "dropout": check_real("dropout", self.dropout, 0, 1, closed="left"),
        }
        # A user's module may keep the sizes that it has.
        if self.hidden_layer_sizes is not None or not hasattr(self, "module"):
            sizes = check_sizes("hidden_layer_sizes", self.hidden_layer_sizes)
            options["hidden_layer_sizes"] = sizes
        solver = check_option("solver", self.solver, SOLVERS)
        return {"solver": solver, "options": options}

    def _make_net(self, blueprint: State, **options: Any) -> ConstrainedNet:
        is_foreign = blueprint.get("module") is not None
        return ConstrainedNet(
            build_module(blueprint),
            is_stochastic=is_foreign or blueprint["options"]["dropout"] > 0,
            **SOLVERS[blueprint["solver"]],
            **options,
        )

    def _fitted(self) -> FittedNet:
        net, name = super()._fitted(), self._method.limit_name
        return replace(net, norm=self.norm, limit=(name, getattr(self, name)))

    def lipschitz_bound(self, norm: float | None = None) -> float:
        """Return an upper bound on the fitted net's Lipschitz constant.

        It bounds a classifier's logits, and a regressor's predictions in the units of
        `y`: they move by at most this many times as much as the input.

        Parameters
        ----------
        norm : {1, 2, np.inf}, default=None
            The norm of both input and output. None takes the estimator's `norm`.

        Returns
        -------
        bound : float
            See :func:`sklip.lipschitz.lipschitz_bound`.
        """
        net = self._fitted()
        module: Any = net.module
        if net.target_scale is not None:
            module = copy.deepcopy(module).cpu().double()
            module[-1].weight.detach().mul_(torch.tensor(net.target_scale)[:, None])
        norm = net.norm if norm is None else norm
        return lipschitz_bound(module, net.input_shape, norm)

    def gains(self, X: ArrayLike) -> dict[str, NDArray[np.float64]]:
        """Return each layer's gain ``|W x| / |x|`` on each row, in the `norm` in use.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows to pass through the net.

        Returns
        -------
        gains : dict of ndarray of shape (n_samples,)
            Keyed by the names of the dense, convolutional and batch-norm layers of
            `module_`, in the order in which they run.
        """
        net = self._fitted()
        return layer_gains(net.module, net.batches(X), net.norm)


class ConstrainedClassifier(NetClassifierMixin, BaseConstrained):
    """A constrained net for classes or labels, whose predictions can be certified."""

    _fitted_keys = (*NetClassifierMixin._fitted_keys, "temperature_")

    def certified_radius(
        self, X: ArrayLike, norm: float | None = None
    ) -> NDArray[np.float64]:
        """Return, for each row, a distance within which its prediction cannot change.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows to certify.
        norm : {1, 2, np.inf}, default=None
            The norm of the perturbation. None takes the estimator's `norm`.

        Returns
        -------
        radius : ndarray of shape (n_samples,)
            See :func:`sklip.nets.certified_radius`, which also takes a pipeline.
        """
        return certified_radius(self, X, self.norm if norm is None else norm)
