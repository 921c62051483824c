"""What the LCC and MaxGain estimators share: the training recipe and the analysis."""

import copy
import itertools
import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import check_is_fitted
from skorch.callbacks import Callback
from torch import nn

from sklip._common.inputs import check_memory
from sklip._common.params import (
    check_bool,
    check_int,
    check_option,
    check_real,
    invalid_parameter,
)
from sklip._common.progress import progress_bar
from sklip.lipschitz import lipschitz_bound
from sklip.lipschitz._layers import layer_gains
from sklip.nets._analysis import certified_radius
from sklip.nets._architectures import MLP, check_sizes
from sklip.nets._constrained.callbacks import SpectralDecay
from sklip.nets._core import (
    BaseNet,
    BaseNetClassifier,
    BaseNetRegressor,
    Blueprint,
    KeepBest,
    LearningRate,
    Net,
    Progress,
    Rows,
    copy_callbacks,
    fit_temperature,
    watching_held_out_rows,
)

Schedule = str | Mapping[int, float]

# A float32 weight, its gradient and Adam's two moments.
_BYTES_PER_WEIGHT = 16

SOLVERS: dict[str, dict[str, Any]] = {
    "adam": {"optimizer": torch.optim.Adam, "optimizer__fused": True},
    "sgd": {
        "optimizer": torch.optim.SGD,
        "optimizer__momentum": 0.9,
        "optimizer__nesterov": True,
    },
}


class RegularisedNet(BaseNet):
    """A net, an MLP unless a subclass says otherwise, trained under a projection."""

    hidden_layer_sizes: Sequence[int] | int | None
    norm: float
    batch_norm: bool
    dropout: float
    spectral_decay: float = 0.0
    weight_decay: float
    solver: str
    learning_rate: float | str
    schedule: Schedule
    batch_size: int | str
    max_epochs: int
    early_stopping: bool
    validation_fraction: float
    n_iter_no_change: int
    callbacks: Sequence[Any] | None
    verbose: bool | int

    _net_class: type[Net] = Net

    @abstractmethod
    def _make_constraint(self) -> Callback:
        """Return the callback that projects the weights."""

    def _store(self, arguments: dict[str, Any]) -> None:
        """Keep the arguments of `__init__`, given its `locals()`."""
        for name, value in arguments.items():
            if name != "self":
                setattr(self, name, value)

    def _check_parameters(self) -> None:
        check_bool("batch_norm", self.batch_norm)
        check_real("dropout", self.dropout, 0, 1, closed="left")
        check_real("spectral_decay", self.spectral_decay, 0, closed="left")
        check_real("weight_decay", self.weight_decay, 0, closed="left")
        check_option("solver", self.solver, SOLVERS)
        if not _is_auto("learning_rate", self.learning_rate):
            check_real("learning_rate", self.learning_rate, 0)
        _check_schedule(self.schedule)
        if not _is_auto("batch_size", self.batch_size):
            check_int("batch_size", self.batch_size, 1)
        check_int("max_epochs", self.max_epochs, 1)
        check_bool("early_stopping", self.early_stopping)
        check_real("validation_fraction", self.validation_fraction, 0, 1)
        check_int("n_iter_no_change", self.n_iter_no_change, 1)

    def _describe(self, X: Any, n_outputs: int) -> Blueprint:
        options = self._module_options()
        widths = [X.shape[1], *options["hidden_layer_sizes"], n_outputs]
        self._check_size(sum(map(math.prod, itertools.pairwise(widths))))
        return {"solver": self.solver, "options": options}

    def _check_size(self, n_weights: int) -> None:
        check_memory(
            _BYTES_PER_WEIGHT * self._n_copies() * n_weights,
            f"Training a net of {n_weights:,} weights",
            "Use smaller hidden_layer_sizes or fewer features.",
        )

    def _n_copies(self) -> int:
        """Return how many copies of the module a fit holds."""
        return 1

    def _module_options(self) -> dict[str, Any]:
        sizes = check_sizes("hidden_layer_sizes", self.hidden_layer_sizes)
        return {
            "hidden_layer_sizes": sizes,
            "batch_norm": bool(self.batch_norm),
            "dropout": float(self.dropout),
        }

    def _make_module(self, blueprint: Blueprint) -> nn.Module:
        shape, n_outputs = blueprint["input_shape"], blueprint["n_outputs"]
        return MLP(shape, n_outputs, **blueprint["options"])

    def _make_net(self, blueprint: Blueprint, **settings: Any) -> Net:
        net = self._net_class(
            self._make_module(blueprint).float(),
            callbacks=self._make_callbacks(),
            **SOLVERS[blueprint["solver"]],
            **settings,
        )
        net.callback_options_ = self._callback_options()
        return net

    def _make_callbacks(self) -> list[Any]:
        own = [("sklip_constraint", self._make_constraint())]
        if self.spectral_decay:
            own.append(("sklip_spectral_decay", SpectralDecay(self.spectral_decay)))
        return own + copy_callbacks(self.callbacks)

    def _callback_options(self) -> list[Any]:
        constraint = copy.deepcopy(vars(self._make_constraint()))
        return [constraint, self.spectral_decay, copy.copy(self.callbacks)]

    def _configure(self, net: Net) -> None:
        """Pass on the parameters that may change between calls of `partial_fit`."""
        if self.batch_size == "auto":
            net.batch_size = self._auto_batch_size(self._n_rows_seen)
        else:
            net.batch_size = int(self.batch_size)
        for group in net.optimizer_.param_groups:
            group["weight_decay"] = float(self.weight_decay)
        net.bare_adam = self._blueprint["solver"] == "adam" and not self.callbacks
        has_dropout = self._blueprint["options"]["dropout"] > 0
        net.draws_numbers = (
            has_dropout or self._has_foreign_module() or bool(self.callbacks)
        )
        options = self._callback_options()
        if options != net.callback_options_:
            net.callbacks = self._make_callbacks()
            net.initialize_callbacks()
            net.callback_options_ = options

    def _auto_batch_size(self, n_rows: int) -> int:
        return min(max(n_rows // 16, 32), 200)

    def _base_rate(self, streaming: bool) -> float:
        if self.learning_rate != "auto":
            return float(self.learning_rate)
        decaying, constant = self._auto_rates()
        return constant if streaming else decaying

    def _auto_rates(self) -> tuple[float, float]:
        """Return the rate that `fit` starts from, and the constant one of a stream."""
        return 0.01, 0.004

    def _rate(self, epoch: int) -> float:
        """Return the learning rate of an epoch of `fit`, counted from 0."""
        if isinstance(self.schedule, Mapping):
            factor = math.prod(f for at, f in self.schedule.items() if epoch >= at)
        elif self.schedule == "cosine":
            factor = (1 + math.cos(math.pi * epoch / self.max_epochs)) / 2
        else:
            factor = 1.0
        return self._base_rate(streaming=False) * float(factor)

    def _train(self, rows: Rows, *, streaming: bool) -> None:
        self._configure(self.net_)
        rate = self._base_rate(streaming)
        if not self.net_.history:  # Where a user's LRScheduler starts from.
            self.net_.optimizer_.param_groups[0]["lr"] = rate
        if streaming:
            self._run_net(rows, None, 1, [LearningRate(lambda epoch: rate)])
        elif self._holds_rows_out() or watching_held_out_rows(self.net_.callbacks_):
            self._fit_net(*rows.split(self.validation_fraction, self.net_.rng_))
        else:
            self._fit_net(rows, None)

    def _holds_rows_out(self) -> bool:
        return self.early_stopping

    def _fit_net(self, train: Rows, valid: Rows | None) -> None:
        name = type(self).__name__
        with progress_bar(self.verbose, self.max_epochs, name, "epoch") as bar:
            callbacks = [LearningRate(self._rate), Progress(bar)]
            if self.early_stopping:
                callbacks.append(KeepBest(self.n_iter_no_change))
            self._run_net(train, valid, self.max_epochs, callbacks)

    def _run_net(
        self, train: Rows, valid: Rows | None, epochs: int, callbacks: list[Callback]
    ) -> None:
        self.net_.run(train, valid, epochs=epochs, callbacks=callbacks)
        if self.callbacks:
            # One of them may have changed the weights after the last projection.
            constraint = dict(self.net_.callbacks_)["sklip_constraint"]
            constraint.on_train_begin(self.net_)
            constraint.on_train_end(self.net_)

    def _bounded_module(self) -> nn.Module:
        return self.module_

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
        check_is_fitted(self, "net_")
        norm = self.norm if norm is None else norm
        return lipschitz_bound(self._bounded_module(), self._input_shape, norm)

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
        batches = self._batches(X)
        return layer_gains(self.module_, batches, self.norm)


def _is_auto(name: str, value: object) -> bool:
    if isinstance(value, str) and value != "auto":
        raise invalid_parameter(name, "'auto' or a number", value)
    return isinstance(value, str)


def _check_schedule(schedule: object) -> None:
    if isinstance(schedule, Mapping):
        for epoch, factor in schedule.items():
            check_int("schedule's epoch", epoch, 0)
            check_real(f"schedule[{epoch}]", factor, 0)
    elif not isinstance(schedule, str) or schedule not in ("cosine", "constant"):
        expected = "'cosine', 'constant' or a dict from epochs to factors"
        raise invalid_parameter("schedule", expected, schedule)


class RegularisedClassifier(RegularisedNet, BaseNetClassifier):
    """Adds a temperature and certificates."""

    calibrate: bool

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_bool("calibrate", self.calibrate)

    def _holds_rows_out(self) -> bool:
        return self.early_stopping or self.calibrate

    def _train(self, rows: Rows, *, streaming: bool) -> None:
        self.temperature_: float = getattr(self, "temperature_", 1.0)
        super()._train(rows, streaming=streaming)

    def _fit_net(self, train: Rows, valid: Rows | None) -> None:
        super()._fit_net(train, valid)
        if valid is not None and self.calibrate:
            self._calibrate(valid)

    def _calibrate(self, valid: Rows) -> None:
        assert valid.y is not None
        logits = self.net_.forward(valid).numpy()
        self.temperature_ = fit_temperature(logits, valid.y, valid.weights)

    def _probabilities(self, logits: np.ndarray) -> NDArray[np.float64]:
        return super()._probabilities(logits / self.temperature_)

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


class RegularisedRegressor(RegularisedNet, BaseNetRegressor):
    """Bounds its predictions in the units of the targets."""

    def _bounded_module(self) -> nn.Module:
        module: Any = copy.deepcopy(self.module_).cpu().double()
        module[-1].weight.detach().mul_(torch.tensor(self.target_scale_)[:, None])
        return module
