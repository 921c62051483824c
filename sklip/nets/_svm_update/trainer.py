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

from sklip.nets._core import Batch, Net, Rows, Step
from sklip.nets._svm_update.step import Margins, Update, forward, solve_update


@dataclass(frozen=True)
class Rule:
    """The checked parameters of the update."""

    C: float
    batch_size: int
    max_batch_size: int
    doubling_threshold: float
    shrink: float
    targets: str
    multi_class: str
    epsilon: float
    learning_rate: float
    weight_decay: float


class SVMUpdateNet(Net):
    """A net of dense ReLU layers whose every step solves a small SVM.

    Set `rule_` before training. The batch size and C follow from it and from the number
    of doublings so far, which is all the state that the method adds.
    """

    rule_: Rule

    def initialize(self) -> Self:
        super().initialize()
        self.n_doublings_ = 0
        return self

    @property
    def C_(self) -> float:
        return self.rule_.C * self.rule_.shrink**self.n_doublings_

    def _size(self) -> int:
        rule = self.rule_
        return min(rule.batch_size * 2**self.n_doublings_, rule.max_batch_size)

    def batches(self, rows: Rows, training: bool) -> Iterator[Batch]:
        """Yield every row once, besides in the batches whose steps are discarded."""
        if not training:
            yield from super().batches(rows, training)
            return
        left, self.n_rows_ = self.rng_.permutation(len(rows)), len(rows)
        while len(left):
            self.batch_size = self._size()
            # Even sizes, since a short last batch would have a needlessly high bound.
            size = math.ceil(len(left) / math.ceil(len(left) / self.batch_size))
            before = self.n_doublings_
            yield rows.take(left[:size])
            accepted = self.n_doublings_ == before
            left = left[size:] if accepted else self.rng_.permutation(left)

    @torch.no_grad()
    def train_step(self, batch: Batch, **fit_params: Any) -> Step:
        rule, record = self.rule_, self.batch_records_[-1]
        layers = [layer for layer in self.module_ if isinstance(layer, nn.Linear)]
        inputs, logits = forward(layers, batch[0])
        margins = Margins.of(logits, batch[1], rule.multi_class)
        costs = torch.full_like(margins.values, self.C_)
        if batch.weights is not None:
            costs *= batch.weights.reshape(len(costs), -1)
        update = solve_update(
            layers,
            inputs,
            margins,
            costs,
            epsilon=rule.epsilon,
            residual=rule.targets == "residual",
            seed=int(self.rng_.integers(2**31)),
        )
        record.update(C=self.C_, bound_term=0.0, accepted=False)
        if update is not None:
            record["bound_term"] = update.bound_term
            record["shortfall_bound"] = update.shortfall_bound
            record["accepted"] = self._apply_or_double(update, layers)
        return {"loss": margins.hinge(batch.weights), "y_pred": logits}

    def _apply_or_double(self, update: Update, layers: list[nn.Linear]) -> bool:
        rule = self.rule_
        can_grow = self._size() < min(rule.max_batch_size, self.n_rows_)
        if can_grow and update.bound_term > rule.doubling_threshold:
            self.n_doublings_ += 1
            return False
        update.gradients.add_to(layers, rule.learning_rate * update.alpha)
        if rule.weight_decay:
            for layer in layers:
                layer.weight.mul_(1 - rule.weight_decay)
        return True

    @torch.no_grad()
    def validation_step(self, batch: Batch, **fit_params: Any) -> Step:
        logits = self.module_(batch[0])
        margins = Margins.of(logits, batch[1], self.rule_.multi_class)
        return {"loss": margins.hinge(batch.weights), "y_pred": logits}

    def on_epoch_end(self, net: NeuralNet, **kwargs: Any) -> None:
        epoch = self.history[-1]
        steps = [record for record in epoch["batches"] if record.get("accepted")]
        epoch.update(batch_size=self._size(), C=self.C_, n_steps=len(steps))
        for name in ("bound_term", "shortfall_bound"):
            epoch[name] = statistics.fmean([step[name] for step in steps] or [0.0])

    def get_state(self) -> dict[str, Any]:
        return {**super().get_state(), "n_doublings": self.n_doublings_}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self.n_doublings_ = state["n_doublings"]


class StopWhenFitted(Callback):
    """Stop after an epoch that needed no step, or once the training loss stalls."""

    def __init__(self, patience: float, tol: float) -> None:
        self.patience = patience
        self.tol = tol

    def on_train_begin(self, net: Net, **kwargs: Any) -> None:
        self.best_loss_, self.misses_ = math.inf, 0

    def on_epoch_end(self, net: Net, **kwargs: Any) -> None:
        epoch = net.history[-1]
        improved = epoch["train_loss"] < self.best_loss_ - self.tol
        self.misses_ = 0 if improved else self.misses_ + 1
        self.best_loss_ = min(self.best_loss_, epoch["train_loss"])
        if self.misses_ >= self.patience or not epoch["n_steps"]:
            net.stop()
