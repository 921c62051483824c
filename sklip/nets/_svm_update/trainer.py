"""The skorch net that trains by SVM updates, and doubles its batches by their bound."""

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import torch
from skorch import NeuralNet
from skorch.callbacks import Callback
from torch import nn

from sklip._base.params import check_int, check_option, check_real
from sklip._base.saving import State, Upgrade
from sklip.nets._core import (
    ArrayDataset,
    Batch,
    KeepBest,
    Net,
    Patience,
    Settings,
    parameter,
)
from sklip.nets._pickle_names import stable_name
from sklip.nets._svm_update.step import Margins, Update, forward, solve_update

_LARGEST = float(torch.finfo(torch.float32).max)


def _check_threshold(name: str, value: object) -> float:
    return math.inf if value is None else check_real(name, value, 0)


@stable_name("Rule")
@dataclass(frozen=True, kw_only=True)
class SVMUpdateSettings(Settings):
    C: float = parameter(1.0, check_real, 0, _LARGEST)
    targets: str = "residual"
    epsilon: float = parameter(1.0, check_real, 0, _LARGEST)
    multi_class: str = parameter("ovr", check_option, ("ovr", "crammer_singer"))
    doubling_threshold: float = parameter(1.0, _check_threshold)
    shrink: float = parameter(0.1, check_real, 0, 1, closed="right")
    max_batch_size: int = parameter(256, check_int, 1)
    weight_decay: float = parameter(0.0, check_real, 0, 1, closed="left")
    tol: float = parameter(1e-4, check_real, 0, closed="left")


def _upgrade_net(state: State) -> None:
    state["settings_"] = state.pop("rule_", SVMUpdateSettings())
    del state["given_callbacks_"]


@stable_name()
class SVMUpdateNet(Net):
    """A net of dense ReLU layers whose every step solves a small SVM.

    The batch size and C follow from the settings and from the number of doublings so
    far, which is all the state that the method adds.
    """

    settings_ = SVMUpdateSettings()
    _upgrades = {1: Upgrade(step=_upgrade_net)}

    def initialize(self) -> Self:
        super().initialize()
        self.n_doublings_ = 0
        return self

    def learn(self, data: ArrayDataset) -> ArrayDataset | None:
        settings, train, valid = self.settings_, data, None
        patience = Patience(settings.n_iter_no_change, settings.tol)
        stoppers = [_StopWhenFitted(patience)]
        if settings.early_stopping:
            train, valid = data.split(settings.validation_fraction, self.rng_)
            stoppers = [_StopWhenFitted(Patience(math.inf)), KeepBest(patience)]
        self.run([(train, valid)] * settings.max_epochs, stoppers)
        return valid

    @property
    def C_(self) -> float:
        return self.settings_.C * self.settings_.shrink**self.n_doublings_

    def _size(self) -> int:
        settings = self.settings_
        return min(settings.batch_size * 2**self.n_doublings_, settings.max_batch_size)

    def batches(self, data: ArrayDataset, training: bool) -> Iterator[Batch]:
        """Yield every row once, besides in the batches whose steps are discarded."""
        if not training:
            yield from super().batches(data, training)
            return
        left, self.n_rows_ = self.rng_.permutation(len(data)), len(data)
        while len(left):
            self.batch_size = self._size()
            # Even sizes, since a short last batch would have a needlessly high bound.
            size = math.ceil(len(left) / math.ceil(len(left) / self.batch_size))
            before = self.n_doublings_
            yield data.take(left[:size])
            accepted = self.n_doublings_ == before
            left = left[size:] if accepted else self.rng_.permutation(left)

    @torch.no_grad()
    def train_step(self, batch: Batch, **fit_params: Any) -> dict[str, torch.Tensor]:
        settings, record = self.settings_, self.batch_records_[-1]
        layers = [layer for layer in self.module_ if isinstance(layer, nn.Linear)]
        inputs, logits = forward(layers, batch[0])
        margins = Margins.of(logits, batch[1], settings.multi_class)
        costs = torch.full_like(margins.values, self.C_)
        if batch.weights is not None:
            costs *= batch.weights.reshape(len(costs), -1)
        update = solve_update(
            layers,
            inputs,
            margins,
            costs,
            epsilon=settings.epsilon,
            residual=settings.targets == "residual",
            seed=int(self.rng_.integers(2**31)),
        )
        record.update(C=self.C_, bound_term=0.0, accepted=False)
        if update is not None:
            record["bound_term"] = update.bound_term
            record["shortfall_bound"] = update.shortfall_bound
            record["accepted"] = self._apply_or_double(update, layers)
        return {"loss": margins.hinge(batch.weights), "y_pred": logits}

    def _apply_or_double(self, update: Update, layers: list[nn.Linear]) -> bool:
        settings = self.settings_
        can_grow = self._size() < min(settings.max_batch_size, self.n_rows_)
        if can_grow and update.bound_term > settings.doubling_threshold:
            self.n_doublings_ += 1
            return False
        update.gradients.add_to(layers, settings.learning_rate * update.alpha)
        if settings.weight_decay:
            for layer in layers:
                if layer.weight.requires_grad:
                    layer.weight.mul_(1 - settings.weight_decay)
        return True

    @torch.no_grad()
    def validation_step(
        self, batch: Batch, **fit_params: Any
    ) -> dict[str, torch.Tensor]:
        logits = self.module_(batch[0])
        margins = Margins.of(logits, batch[1], self.settings_.multi_class)
        return {"loss": margins.hinge(batch.weights), "y_pred": logits}

    def on_epoch_end(self, net: NeuralNet, **kwargs: Any) -> None:
        epoch = self.history[-1]
        steps = [record for record in epoch["batches"] if record.get("accepted")]
        epoch.update(batch_size=self._size(), C=self.C_, n_steps=len(steps))
        for name in ("bound_term", "shortfall_bound"):
            epoch[name] = statistics.fmean([step[name] for step in steps] or [0.0])

    def get_state(self, *, caches: bool = True) -> State:
        return super().get_state(caches=caches) | {"n_doublings": self.n_doublings_}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self.n_doublings_ = state["n_doublings"]


class _StopWhenFitted(Callback):
    """Stop after an epoch that needed no step, or once the training loss stalls."""

    def __init__(self, patience: Patience) -> None:
        self.patience = patience

    def on_epoch_end(self, net: Net, **kwargs: Any) -> None:
        self.patience.update(net.history[-1]["train_loss"])
        if self.patience.is_exhausted or not net.history[-1]["n_steps"]:
            net.stop()
