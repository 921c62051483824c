"""The skorch net that trains by SVM updates, and doubles its batches by their bound."""

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from skorch import NeuralNet
from torch import nn

from sklip._base.decision import fit_temperature
from sklip._base.memory import check_memory
from sklip._base.saving import State
from sklip.lipschitz._layers import upload
from sklip.nets._architectures import MLP
from sklip.nets._core import (
    ArrayDataset,
    Batch,
    Net,
    Plan,
    Settings,
    Stopping,
    WeightedLoss,
    constant_outputs,
    default_device,
)
from sklip.nets._svm_update.step import Margins, Update, forward, solve_update

_MOST_MARGINS = 3000  # In one step, whose time and memory grow with their square.
_BYTES_PER_PAIR = 24
# The trial that gives the temperature: its rows, and its share of the fit's epochs.
_ROWS_FOR_TRIAL, _HELD_OUT_SHARE, _TRIAL_SHARE = 2000, 0.25, 1 / 3
_RARER = math.log(2)  # Classes within this factor of each other keep their biases.


@dataclass(frozen=True, kw_only=True)
class SVMUpdateSettings(Settings):
    C: float = 1.0
    targets: str = "residual"
    epsilon: float = 1.0
    multi_class: str = "ovr"
    doubling_threshold: float | None = 1.0
    shrink: float = 0.1
    max_batch_size: int = 256
    decay_per_step: float = 0.0
    tol: float = 1e-4


class SVMUpdateNet(Net):
    """A net of dense ReLU layers whose every step solves a small SVM.

    The batch size and C follow from the settings and from the number of doublings so
    far, which is all the state that the method adds.
    """

    settings_ = SVMUpdateSettings()

    @classmethod
    def parts(cls, architecture: State) -> State:
        keys = ("input_shape", "n_outputs", "hidden_layer_sizes")
        module = MLP(*(architecture[key] for key in keys), batch_norm=False).float()
        return {
            "module": module,
            "criterion": WeightedLoss(architecture["target_kind"]),
        }

    def initialize(self) -> Self:
        super().initialize()
        self.n_doublings_ = 0
        return self

    def configure(self, params: State) -> None:
        is_one_vs_rest = params["multi_class"] == "ovr" and self.n_outputs > 2
        has_many = is_one_vs_rest or self.criterion_.kind == "labels"
        n_margins = self.n_outputs if has_many else 1
        what = f"The Gram matrix of one row's {n_margins:,} margins"
        check_memory(_BYTES_PER_PAIR * n_margins**2, what, "Use fewer outputs.")
        wanted = max(params["batch_size"], params["max_batch_size"])
        largest = min(wanted, max(1, _MOST_MARGINS // n_margins))
        super().configure(params | {"max_batch_size": largest})

    def plan(self, data: ArrayDataset) -> Plan:
        settings, train, valid, loss = self.settings_, data, None, "train_loss"
        if settings.early_stopping:
            train, valid = data.split(settings.validation_fraction, self.rng_)
            loss = "valid_loss"
        stopping = Stopping(settings.n_iter_no_change, settings.tol, loss)
        return Plan(train, valid, settings.max_epochs, stopping=stopping)

    def calibrate(self, data: ArrayDataset, architecture: State) -> float:
        """Return the divisor of the logits that suits a short trial's held-out rows.

        The hinge loss holds margins near 1, so they mean much the same in a whole fit.
        It gives -1 to every class that it cannot find, however rare. So the biases of
        the rarer classes are lowered by their log odds, if those rows gain by it.
        """
        trial = self.build(architecture, self.seed, self.device)
        trial.configure(vars(self.settings_) | {"callbacks": (), "verbose": False})
        sample = data.subset(trial.rng_.permutation(len(data))[:_ROWS_FOR_TRIAL])
        if len(sample if sample.groups is None else np.unique(sample.groups)) < 2:
            return 1.0
        train, valid = sample.split(_HELD_OUT_SHARE, trial.rng_)
        trial.run(Plan(train, None, math.ceil(_TRIAL_SHARE * len(self.history))))
        with default_device(self.device):
            logits = trial.forward(valid)
        temperature = fit_temperature(logits.numpy(), valid.y, valid.weights)
        prior = constant_outputs(data, self.n_outputs, self.criterion_.kind)
        # The temperature already sets the odds of the two commonest classes.
        shift = (prior - prior.topk(min(2, len(prior)))[0][-1] + _RARER).clamp(max=0)
        rows = valid.to(logits.device).take(np.arange(len(valid)))
        plain, shifted = (
            self.criterion_(logits / temperature + one, rows[1], rows.weights)
            for one in (0, shift)
        )
        if shifted < plain and (bias := self._layers()[-1].bias).requires_grad:
            bias.detach().add_(upload(min(temperature, 1) * shift, bias))
        return temperature

    def _layers(self) -> list[nn.Linear]:
        return [layer for layer in self.module_ if isinstance(layer, nn.Linear)]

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
        layers = self._layers()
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
        if can_grow and update.bound_term > (settings.doubling_threshold or math.inf):
            self.n_doublings_ += 1
            return False
        # A few rows can all be fitted, noise included, so less of their step is taken.
        # The solved step is already shorter, hence a lower root than in the other nets.
        rate = settings.rate_share * settings.learning_rate * self.fullness_**0.4
        update.gradients.add_to_layers(rate * update.alpha)
        if settings.decay_per_step:
            for layer in layers:
                if layer.weight.requires_grad:
                    layer.weight.mul_(1 - self.fullness_ * settings.decay_per_step)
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
        if not steps:  # Every margin has reached its target.
            self.stop()

    def get_state(self, *, caches: bool = True) -> State:
        return super().get_state(caches=caches) | {"n_doublings": self.n_doublings_}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self.n_doublings_ = state["n_doublings"]
