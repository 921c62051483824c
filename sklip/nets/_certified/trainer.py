"""The skorch net that trains orthogonal layers for a radius."""

import copy
import math
from collections import deque
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from skorch import NeuralNet
from torch import Tensor

from sklip._base.arrays import to_dense
from sklip._base.decision import fit_temperature
from sklip._base.saving import State
from sklip.lipschitz._layers import fetch
from sklip.nets._architectures import check_size, count_connections
from sklip.nets._certified.geometry import measure
from sklip.nets._certified.layers import orthogonal_mlp, orthogonalise, project_gradient
from sklip.nets._certified.loss import MarginLoss, distances
from sklip.nets._core import ArrayDataset, Batch, Net, Plan, Settings, WeightedLoss

# As shares of the gap between the classes: the default radius, and the least that a
# cautious run trains for. Such a run also trains for a multiple of the radius wanted.
_AUTO_RADIUS, _CAUTIOUS_RADIUS, _CAUTIOUS_FACTOR = 0.1, 0.25, 1.5
# A full run has two steps for each row, within `_STEPS`. If `_EPOCHS` are more it has
# those, up to `_MOST_STEPS`.
_STEPS, _EPOCHS, _MOST_STEPS = (100, 800), 15, 20_000
# Whether each trial is cautious, and its share of a full run.
_TRIALS = ((True, 1 / 20), (True, 1 / 8), (False, 1 / 5))
_FEWEST_ROWS_FOR_TRIALS = 4
_CLEAR_WIN = 2  # In standard errors.
_WARM_UP = 0.1
# A stream never ends, so its loss stays as it is early in a fit.
_STREAM_PROGRESS = 0.25
# Adam moves each entry as far, so a wider matrix than this needs a shorter step.
_USUAL_SIDE = 128
_ROWS_FOR_GEOMETRY, _ROWS_FOR_TEMPERATURE = 256, 1000
_MOST_LOGITS = 2**18
_OWN_STATE = ("gap", "is_cautious", "first_rows", "unseen")

_OPTIONS: dict[str, Any] = {
    "optimizer": torch.optim.Adam,
    "optimizer__betas": (0.9, 0.99),
    "optimizer__fused": True,
    "is_stochastic": False,
}


@dataclass(frozen=True, kw_only=True)
class CertifiedSettings(Settings):
    #: "auto" leaves the radius to the data, and `max_epochs` to trial runs.
    radius: Any = "auto"


class CertifiedNet(Net):
    """Adam on orthogonal hidden layers and a free last one, under a `MarginLoss`.

    Rows whose classes overlap are best learned by a cautious run: a short one, for a
    longer radius than is wanted. Trial runs tell whether these rows are of that kind.

    Besides the weights, it keeps the gap between the classes, the first rows of a
    stream until they are enough to measure that, and the latest logits of rows that it
    had not learned yet, to which the temperature is fitted.
    """

    settings_: Any = CertifiedSettings()
    # The last few batches of a chunk, with their logits.
    latest_: deque[tuple[Tensor, Batch]] = deque(maxlen=0)

    @classmethod
    def parts(cls, architecture: State) -> State:
        (n_inputs,), n_outputs = architecture["input_shape"], architecture["n_outputs"]
        sizes = architecture["hidden_layer_sizes"]
        # The trial runs have copies of their own.
        check_size(count_connections(n_inputs, *sizes, n_outputs), n_copies=4)
        module = orthogonal_mlp(n_inputs, sizes, n_outputs)
        loss = MarginLoss(architecture["target_kind"])
        return {"module": module, "criterion": loss} | _OPTIONS

    def initialize(self) -> Self:
        super().initialize()
        # skorch's `fit` comes here again, and keeps the module with its geometry.
        if not hasattr(self, "gap_"):
            self.gap_, self.is_cautious_ = math.nan, False
            self.first_rows_: list[np.ndarray] | None = []
        self.unseen_: list[np.ndarray] = []
        return self

    @property
    def radius_(self) -> float:
        """The radius that is wanted, in the units of the rows."""
        radius = self.settings_.radius
        return _AUTO_RADIUS * self.gap_ if radius == "auto" else radius

    @property
    def _is_in_a_fit(self) -> bool:
        return bool(self.n_steps_) and not self.settings_.streaming

    def plan(self, data: ArrayDataset) -> Plan:
        self._measure(data)
        if self.settings_.streaming:
            return Plan(data)
        n_epochs, train, valid = self._full_run(len(data)), data, None
        if len(data) >= _FEWEST_ROWS_FOR_TRIALS:
            train, valid = data.split(self.settings_.validation_fraction, self.rng_)
            n_epochs = self._run_trials(train, valid, n_epochs)
        if not self.needs_held_out_rows:
            train, valid = data, None
        return Plan(train, valid, n_epochs, _rise_and_fall)

    def learn(self, data: ArrayDataset) -> ArrayDataset | None:
        # A step's logits come before it learns the rows, so in a stream they serve as
        # held out.
        n_batches = math.ceil(_ROWS_FOR_TEMPERATURE / self.batch_size)
        latest = self.latest_ = deque(maxlen=n_batches * self.settings_.streaming)
        try:
            held_out = super().learn(data)
        finally:
            del self.latest_
        self._calibrate(_joined(latest) if latest else None)
        return held_out

    def _measure(self, data: ArrayDataset) -> None:
        """Take the geometry from the rows so far, until they have been enough."""
        if self.first_rows_ is None:
            return
        X, y = data.X, np.asarray(data.y)
        if y.ndim == 2 and data.weights is not None:
            y = np.where(data.weights > 0, y, np.float32("nan"))
        if self.first_rows_ and self.first_rows_[1].shape[1:] != y.shape[1:]:
            self.first_rows_ = []  # Labels were added.
        is_young = self.settings_.streaming and len(data) < _ROWS_FOR_GEOMETRY
        if is_young:
            rows = [to_dense(X), y]
            X, y = self.first_rows_ = _extended(self.first_rows_, rows)
        if not is_young or len(y) >= _ROWS_FOR_GEOMETRY:
            self.first_rows_ = None
        centre, scale, self.gap_ = measure(X, y, self.rng_)
        self.module_[0].centre.copy_(torch.from_numpy(centre))
        self.module_[0].scale.fill_(scale)

    def _full_run(self, n_rows: int) -> int:
        """Return its number of epochs."""
        if self.settings_.max_epochs != "auto":
            return self.settings_.max_epochs
        n_batches = math.ceil(n_rows / self.batch_size)
        n_steps = max(np.clip(2 * n_rows, *_STEPS), _EPOCHS * n_batches)
        return math.ceil(min(n_steps, _MOST_STEPS) / n_batches)

    def _run_trials(self, train: ArrayDataset, valid: ArrayDataset, full: int) -> int:
        """Follow the best trial: return its epochs, and keep its held-out logits.

        A winner that is not cautious gets the `full` run, without the cost of a trial,
        if it clearly beats the shortest trial. A narrow win may be luck, and a full run
        on noisy rows loses far more than a short one does on clean rows.
        """
        searches = self.settings_.max_epochs == "auto"
        runs = dict.fromkeys(
            (is_cautious, math.ceil(share * full) if searches else full)
            for is_cautious, share in _TRIALS
        )
        trials = [self._trial(train, *run) for run in runs]
        scores = np.array([trial._row_scores(valid) for trial in trials])
        winner = scores.mean(axis=1).argmax()
        best, gains = trials[winner], scores[winner] - scores[0]
        self.is_cautious_, self.unseen_ = best.is_cautious_, best.unseen_
        is_clear = gains.mean() > _CLEAR_WIN * gains.std() / math.sqrt(len(gains))
        return full if is_clear and not best.is_cautious_ else len(best.history)

    def _trial(self, train: ArrayDataset, is_cautious: bool, n_epochs: int) -> Self:
        """Return a copy of the untrained net, trained without callbacks."""
        names = ("input_shape", "n_outputs", "seed", "device")
        options = {name: getattr(self, name) for name in names} | _OPTIONS
        criterion = MarginLoss(self.criterion_.kind)
        trial = type(self)(copy.deepcopy(self.module_), criterion=criterion, **options)
        quiet = {"callbacks": (), "label": f"{self.settings_.label}, trial"}
        trial.initialize().configure(vars(self.settings_) | quiet)
        trial.gap_, trial.is_cautious_ = self.gap_, is_cautious
        trial.run(Plan(train, None, n_epochs, _rise_and_fall))
        return trial

    def _row_scores(self, valid: ArrayDataset) -> np.ndarray:
        """Keep the logits of held-out rows, and return each row's weighted score.

        That is whether it is certified, if a radius was asked for. If none was, the
        user wants a good classifier first, and it is the log of its likelihood.
        """
        self.module_.train()  # The same function, more exact in float32.
        with torch.no_grad():
            batches = valid.batches(self.batch_size)
            logits = torch.cat([self.module_(batch[0]) for batch in batches]).cpu()
        y = np.asarray(valid.y)
        targets, weights = torch.from_numpy(y), valid.entry_weights()
        shuffled = self.rng_.permutation(len(valid))  # Only the last may be kept.
        self._calibrate([a[shuffled] for a in (logits.numpy(), y, weights)])
        if self.settings_.radius == "auto":
            log_loss = WeightedLoss(self.criterion_.kind)
            scores = -log_loss.entries(logits / self.temperature_, targets)
        else:
            found = distances(logits, targets, self.module_[-1].weight.detach().cpu())
            found = found if targets.ndim == 2 else found.amin(1)
            scores = found * self.module_[0].scale.item() > self.radius_
        return (scores.numpy() * weights).reshape(len(valid), -1).mean(axis=1)

    def _head_size(self) -> float:
        """Return the scale of the logits, to which the loss is blind."""
        head = self.module_[-1].weight.detach()
        head = head if self.criterion_.kind == "labels" else head - head.mean(0)
        return head.square().sum(1).mean().sqrt().item() or 1.0

    def _calibrate(self, more: list[np.ndarray] | None = None) -> None:
        """Fit `temperature_` to rows not yet learned, with `more` of them if given.

        These come as logits, targets and weights.
        """
        size = self._head_size()
        if more:
            logits, targets, weights = more
            width = logits.shape[1]  # It grows when a class is added.
            is_as_wide = self.unseen_ and self.unseen_[0].shape[1] == width
            earlier = self.unseen_ if is_as_wide else []
            n_kept = min(_ROWS_FOR_TEMPERATURE, math.ceil(_MOST_LOGITS / width))
            joined = _extended(earlier, [logits / size, targets, weights])
            self.unseen_ = [array[-n_kept:].copy() for array in joined]
        self.temperature_ = (
            size * fit_temperature(*self.unseen_) if self.unseen_ else 1.0
        )

    def on_train_begin(self, net: NeuralNet, **kwargs: Any) -> None:
        # A very short radius would leave the loss no slope at most rows.
        radius = max(self.radius_, _AUTO_RADIUS * self.gap_)
        if self.is_cautious_:
            radius = max(_CAUTIOUS_FACTOR * radius, _CAUTIOUS_RADIUS * self.gap_)
        # In a stream, a row that is far from certified may be the start of a drift.
        self.criterion_.levels_off = self._is_in_a_fit and not self.is_cautious_
        self.criterion_.radius = radius / self.module_[0].scale
        self.criterion_.head = (self.module_[-1],)
        if not self.n_steps_:  # skorch's own loop has no schedule.
            self.scale_rate(1.0)

    def _hidden_weights(self) -> list[Tensor]:
        """Return the hidden matrices that have a gradient, so not the frozen ones."""
        weights = [layer.weight for layer in list(self.module_)[:-1:2]]
        return [weight for weight in weights if weight.requires_grad]

    def train_step(self, batch: Batch, **fit_params: Any) -> dict[str, Tensor]:
        self.criterion_.progress = (
            (self.step_ + 0.5) / self.n_steps_
            if self._is_in_a_fit
            else _STREAM_PROGRESS
        )
        weights = self._hidden_weights()
        wide = [(W, W.detach().clone()) for W in weights if max(W.shape) > _USUAL_SIDE]
        step = super().train_step(batch)
        with torch.no_grad():
            for weight, before in wide:
                weight.lerp_(before, 1 - math.sqrt(_USUAL_SIDE / max(weight.shape)))
            for weight in weights:
                orthogonalise(weight)
        self.latest_.append((step["y_pred"], batch))
        return step

    @torch.no_grad()
    def on_grad_computed(self, net: NeuralNet, **kwargs: Any) -> None:
        for weight in self._hidden_weights():
            if weight.grad is not None:
                project_gradient(weight, weight.grad)

    def validation_step(self, batch: Batch, **fit_params: Any) -> dict[str, Tensor]:
        self.criterion_.progress = 1.0  # One loss throughout, so that epochs compare.
        return super().validation_step(batch)

    def get_state(self, *, caches: bool = True) -> State:
        # The arrays need no copy, since they are never changed in place.
        own = {name: getattr(self, f"{name}_") for name in _OWN_STATE}
        return super().get_state(caches=caches) | own

    def set_state(self, state: State) -> None:
        super().set_state({k: v for k, v in state.items() if k not in _OWN_STATE})
        for name in _OWN_STATE:
            setattr(self, f"{name}_", state[name])


def _rise_and_fall(epoch: int, step: int, n_steps: int) -> float:
    progress = (step + 0.5) / n_steps
    return min(progress / _WARM_UP, (1 - progress) / (1 - _WARM_UP))


def _joined(steps: deque[tuple[Tensor, Batch]]) -> list[np.ndarray]:
    """Return the logits, targets and weights of some steps."""
    outputs, batches = zip(*steps, strict=True)
    logits, targets = torch.cat(outputs), torch.cat([batch[1] for batch in batches])
    weights = torch.ones_like(targets, dtype=torch.float32)
    if batches[0].weights is not None:
        weights *= torch.cat([batch.weights for batch in batches])
    return [one.numpy() for one in fetch([logits, targets.long(), weights])]


def _extended(arrays: list[np.ndarray], more: list[Any]) -> list[np.ndarray]:
    """Return each of `arrays` with more rows, in new arrays."""
    parts = zip(arrays, more, strict=True) if arrays else zip(more, strict=True)
    return [np.concatenate(each) for each in parts]
