"""What the LCC and MaxGain estimators share: their parameters and trainer."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sklip._base.params import check_bool, check_option, check_real
from sklip._base.saving import State
from sklip.lipschitz._layers import (
    check_gain_norm,
    check_limits,
    check_norm,
    layer_gains,
)
from sklip.nets._analysis import CertificateMixin
from sklip.nets._architectures import check_sizes
from sklip.nets._constrained.binding import warn_if_one_class
from sklip.nets._constrained.callbacks import (
    LipschitzConstraint,
    MaxGain,
    SpectralDecay,
)
from sklip.nets._constrained.recipes import build_module
from sklip.nets._constrained.trainer import (
    CONSTRAINT,
    SOLVERS,
    ConstrainedNet,
    ConstrainedSettings,
)
from sklip.nets._core import ArrayDataset, BaseNet, FittedNet, NetClassifierMixin


class BaseConstrained(BaseNet):
    """A net, an MLP unless a subclass says otherwise, trained under a projection."""

    #: The parameter that holds the limit, which is on gains or else on norms.
    _limit_name = "max_norm"
    spectral_decay = 0.0

    @property
    def _is_on_gains(self) -> bool:
        return self._limit_name == "max_gain"

    def _limit(self) -> Any:
        """Return the limit to train under, with "auto" resolved."""
        return getattr(self, self._limit_name)

    def _batch_norm(self) -> Any:
        return self.batch_norm

    def _dropout(self) -> Any:
        return self.dropout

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
        name, on_gains = self._limit_name, self._is_on_gains
        callback = MaxGain if on_gains else LipschitzConstraint
        limit = copy.copy(self._limit())  # The user may edit a dict in place.
        (check_gain_norm if on_gains else check_norm)(self.norm)
        check_limits(name, limit)
        found: list[Any] = [(CONSTRAINT, callback, (limit, self.norm))]
        if decay := check_real("spectral_decay", self.spectral_decay, 0, closed="left"):
            found.append(("sklip_spectral_decay", SpectralDecay, (decay,)))
        return found

    def _describe(self) -> State:
        options: State = {
            "batch_norm": check_bool("batch_norm", self._batch_norm()),
            "dropout": check_real("dropout", self._dropout(), 0, 1, closed="left"),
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
        limit = self._limit_name, self._limit()
        return replace(super()._fitted(), norm=self.norm, limit=limit)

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


class ConstrainedClassifier(CertificateMixin, NetClassifierMixin, BaseConstrained):
    """A constrained net for classes or labels, whose predictions can be certified."""

    _fitted_keys = (*NetClassifierMixin._fitted_keys, "temperature_")

    def _learn(
        self, data: ArrayDataset, streaming: bool, *args: Any, **kwargs: Any
    ) -> ArrayDataset | None:
        held_out = super()._learn(data, streaming, *args, **kwargs)
        if not streaming:
            warn_if_one_class(
                self._fitted(),
                data,
                self.net_.batch_size,
                on_gains=self._is_on_gains,
                was_chosen=hasattr(self, "limit_search_"),
            )
        return held_out
