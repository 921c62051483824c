"""The base of every trainer: skorch's hooks around the one training loop."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse
from sklearn.utils import ClassifierTags, Tags
from skorch import NeuralNet
from skorch.callbacks import EarlyStopping, LRScheduler, PrintLog
from torch import Tensor, nn

from sklip._base.decision import logits_to_codes, logits_to_proba
from sklip._base.memory import check_memory
from sklip._base.progress import progress_bar
from sklip._base.saving import State, reading, stamp_format
from sklip.nets._core.bags import bag_weights, dense_widths, out_of_bag
from sklip.nets._core.batch_norm import running_statistics
from sklip.nets._core.batches import ArrayDataset, Batch
from sklip.nets._core.callbacks import (
    NamedCallbacks,
    renew_callbacks,
    suited_to_a_stream,
    watching_held_out_rows,
)
from sklip.nets._core.devices import CPU, default_device, to_host
from sklip.nets._core.plan import Plan
from sklip.nets._core.runtime import (
    bare_adam_step,
    seeded,
    seeded_epoch,
    suitable_threads,
)
from sklip.nets._core.settings import Settings
from sklip.nets._core.state import RestorableNet

# With fewer rows than these, a chunk takes a shorter step, and uses batch norm's
# running statistics. The batches of a fit are all alike, so fewer rows do there.
_FULL_CHUNK, _FEWEST_IN_A_CHUNK, _FEWEST_IN_A_FIT = 64, 32, 8
_EPOCHS_KEPT_OF_A_STREAM = 100
# A unit's float32 output before and after its activation, and a gradient.
_BYTES_PER_UNIT = 12
_SURELY_AVAILABLE = 2**26


@dataclass
class _Reiterable:
    """An iterable that starts a new iterator each time it is used."""

    start: Callable[[], Iterator[Any]]

    def __iter__(self) -> Iterator[Any]:
        return self.start()


class Net(RestorableNet):
    """A `NeuralNet` that is seeded and silent, and whose steps never wait for a GPU.

    An estimator calls `build`, and then `configure` and `learn` for each fit or chunk.
    A trainer is a subclass that makes its `parts` and its `plan`, which `run` follows.
    It may have its own `batches` and `train_step`.

    The criterion takes `(outputs, targets, weights)`. All random numbers come from
    `rng_`; `is_stochastic=False` says that the module draws none, which saves seeding
    torch at each step. The history keeps batch records for the last epoch only.
    """

    settings_: Any = Settings()
    #: With several, the module has `each_bag`, as `sklip.nets._core.bags` says.
    n_bags = 1
    # The net's copies of `settings_.callbacks`, and what `own_callbacks` last gave.
    copies_: NamedCallbacks = []
    own_: list[tuple[str, type, tuple[Any, ...]]] = []
    skips_optimizer_hooks_ = False
    # The steps that a run has made, and has planned. Outside `run`, none are planned.
    step_ = n_steps_ = 0
    # The share of a full batch that a short chunk has. Its rate and its gradient are
    # each scaled by the root of that. A row then moves the weights as far as it would
    # in a full batch, under Adam or SGD, and Adam's second moments keep their size.
    fullness_ = 1.0

    def __init__(
        self,
        module: nn.Module,
        *,
        input_shape: tuple[int, ...],
        n_outputs: int,
        seed: int,
        is_stochastic: bool = True,
        n_bags: int = 1,
        **kwargs: Any,
    ) -> None:
        defaults = {"train_split": None, "verbose": 0, "optimizer": None}
        super().__init__(module, **defaults | kwargs)
        self.input_shape, self.n_outputs = input_shape, n_outputs
        self.seed, self.is_stochastic, self.n_bags = seed, is_stochastic, n_bags

    @classmethod
    def parts(cls, architecture: State) -> State:
        """Return the module, the criterion and the optimiser, as arguments."""
        raise NotImplementedError

    @classmethod
    def build(cls, architecture: State, seed: int, device: torch.device) -> Self:
        """Return an untrained net. Its `architecture` is plain data."""
        sizes = {key: architecture[key] for key in ("input_shape", "n_outputs")}
        # On the CPU one seed gives the same weights for any device. A user's module may
        # make tensors that are not moved with it.
        is_foreign = architecture.get("module") is not None
        where = device if is_foreign else CPU
        with seeded(seed, where), seeded(seed, CPU), default_device(where):
            parts = cls.parts(architecture)
            return cls(**parts, **sizes, seed=seed, device=device).initialize()

    def initialize(self) -> Self:
        super().initialize()
        self.rng_ = np.random.default_rng(self.seed)
        self.module_.eval()
        return self

    def initialize_optimizer(self, triggered_directly: None = None) -> Self:
        if self.optimizer is None:
            self.optimizer_ = None
            return self
        return super().initialize_optimizer()

    def get_default_callbacks(self) -> NamedCallbacks:
        return []

    def own_callbacks(self, settings: Any) -> list[tuple[str, type, tuple[Any, ...]]]:
        """Return sklip's callbacks as comparable (name, class, arguments)."""
        return []

    def configure(self, params: State) -> None:
        """Take settings from `params`. A callback starts afresh only if it changed."""
        old, settings = self.settings_, self.settings_.from_params(params)
        own = self.own_callbacks(settings)
        if (own, settings.callbacks) != (self.own_, old.callbacks):
            epoch = self.history[-1]["epoch"] + 1 if self.history else 1
            copies = renew_callbacks(
                settings.callbacks, old.callbacks, self.copies_, epoch
            )
            running = dict(self.callbacks_)
            made = [
                (name, running[name])
                if (name, kind, arguments) in self.own_
                else (name, kind(*arguments).initialize())
                for name, kind, arguments in own
            ]
            self.own_, self.copies_, self.callbacks = own, copies, made + copies
            # As in skorch, `PrintLog` runs last, to show what the others record.
            self.callbacks_ = sorted(
                self.callbacks, key=lambda pair: isinstance(pair[1], PrintLog)
            )
        self.settings_, self.batch_size = settings, settings.batch_size
        for group in self._groups():
            group["weight_decay"] = settings.weight_decay
            if not self.history:  # Where a user's LRScheduler starts from.
                group["lr"] = settings.learning_rate
        # Only a user's callback could have put a hook on the optimiser.
        is_adam = isinstance(self.optimizer_, torch.optim.Adam | torch.optim.AdamW)
        self.skips_optimizer_hooks_ = is_adam and not settings.callbacks

    def _groups(self) -> list[State]:
        return self.optimizer_.param_groups if self.optimizer_ else []

    def take_over(self, other: Self) -> None:
        """Go on with the settings and the very callbacks of `other`."""
        for name in ("settings_", "own_", "copies_", "callbacks", "callbacks_"):
            setattr(self, name, getattr(other, name))
        self.configure(vars(other.settings_))

    @property
    def needs_held_out_rows(self) -> bool:
        """Whether one of the callbacks watches held-out rows."""
        return bool(watching_held_out_rows(self.callbacks_))

    def plan(self, data: ArrayDataset) -> Plan:
        """Split the rows of a fit or a chunk, and say how to train on them."""
        raise NotImplementedError

    def learn(self, data: ArrayDataset) -> ArrayDataset | None:
        """Make a whole fit, or one pass of a stream. Return the rows held out."""
        plan = self.plan(data)
        self.run(plan)
        return plan.held_out

    def run(self, plan: Plan) -> None:
        """Train. Unlike skorch's `partial_fit`, this lets Ctrl-C through."""
        settings, listed, rows = self.settings_, self.callbacks_, plan.train
        active = suited_to_a_stream(listed) if settings.streaming else listed
        if plan.held_out is None and (watching := watching_held_out_rows(active)):
            raise ValueError(
                f"The callback {watching[0]} watches held-out rows, and this fit has "
                "none. Set early_stopping=True, or have it watch the training rows."
            )
        _check_batch_memory(self.module_, min(self.batch_size, len(rows)))
        bar = progress_bar(settings.verbose, plan.n_epochs, settings.label, "epoch")
        threads = suitable_threads(self.module_, self.batch_size)
        self.callbacks_, self.stopping_ = active, False
        if settings.streaming:
            # A young net has little to lose, so for it a sixteenth of its rows is full.
            full = min(self.batch_size, _FULL_CHUNK, settings.n_rows_seen / 16)
            self.fullness_ = len(rows) / max(full, len(rows))
        self.step_ = 0
        self.n_steps_ = plan.n_epochs * math.ceil(len(rows) / self.batch_size)
        try:
            with bar, threads, default_device(self.device), torch.enable_grad():
                self.notify("on_train_begin", X=rows.X, y=rows.y)
                for epoch in range(plan.n_epochs):
                    if self.stopping_:
                        break
                    bar.set_postfix(self._run_epoch(plan, epoch), refresh=False)
                    bar.update()
                if plan.stopping and plan.stopping.best_weights:
                    self.module_.load_state_dict(plan.stopping.best_weights)
                self.notify("on_train_end", X=rows.X, y=rows.y)
        finally:
            self.callbacks_, self.n_steps_, self.fullness_ = listed, 0, 1.0
            self.module_.eval().zero_grad()
        _check_finite(self.module_)
        if settings.streaming:
            del self.history[:-_EPOCHS_KEPT_OF_A_STREAM]

    def stop(self) -> None:
        """End the run when the current epoch ends."""
        self.stopping_ = True

    def scale_rate(self, factor: float) -> None:
        """Take `factor` times the learning rate, unless a user's scheduler sets it."""
        if not any(isinstance(one, LRScheduler) for _, one in self.callbacks_):
            factor *= self.settings_.rate_share * math.sqrt(self.fullness_)
            for group in self._groups():
                group["lr"] = factor * self.settings_.learning_rate

    def _run_epoch(self, plan: Plan, epoch: int) -> State:
        """Run one epoch, and return its mean losses."""
        train, valid = plan.train, plan.held_out
        datasets = {"dataset_train": train, "dataset_valid": valid}
        self.scale_rate(plan.schedule(epoch, self.step_, self.n_steps_))
        self.notify("on_epoch_begin", **datasets)
        steps = self._steps(plan, epoch, self.get_iterator(train, training=True))
        if plan.average:
            steps = plan.average.around(self.module_, steps)
        run = self.run_single_epoch
        with seeded_epoch(self.rng_, self.device if self._may_draw else CPU):
            losses = {"train_loss": run(steps, True, "train", self.train_step)}
        if valid:
            losses["valid_loss"] = self.validate(valid)
        self.on_epoch_end(self, **datasets)
        rule = plan.stopping
        if rule and rule.monitor in losses:
            self.stopping_ |= rule.update(losses[rule.monitor], self.copy_weights)
        for _, callback in self.callbacks_:
            try:
                callback.on_epoch_end(self, **datasets)
            except KeyboardInterrupt:
                # This is how skorch's early stopping asks to stop.
                is_stopper = isinstance(callback, EarlyStopping)
                if not (is_stopper and callback.misses_ >= callback.patience):
                    raise
                self.stop()
        return losses

    def validate(self, rows: ArrayDataset) -> float:
        """Score the held-out rows, and return the loss that a stopping rule watches."""
        batches = self.get_iterator(rows)
        return self.run_single_epoch(batches, False, "valid", self.validation_step)

    def _steps(self, plan: Plan, epoch: int, batches: Any) -> Iterator[Batch]:
        """Yield an epoch's training batches, each under its learning rate."""
        last = plan.schedule(epoch, self.step_, self.n_steps_)
        for batch in batches:
            # Set only on a change, so that a rate which a callback has set stays.
            if (factor := plan.schedule(epoch, self.step_, self.n_steps_)) != last:
                self.scale_rate(last := factor)
            yield batch
            self.step_ += 1

    def get_dataset(self, X: Any, y: Any = None) -> ArrayDataset:
        if isinstance(X, ArrayDataset):
            return X
        X, y = to_host(X), to_host(y)
        X = X.tocsr() if sparse.issparse(X) else np.asarray(X)
        y = None if y is None else np.asarray(y)
        return ArrayDataset(X.astype(np.float32, copy=False), y, shape=self.input_shape)

    def get_iterator(self, dataset: ArrayDataset, training: bool = False) -> Any:
        return _Reiterable(partial(self.batches, self.place(dataset), training))

    def place(self, data: ArrayDataset) -> ArrayDataset:
        """Return `data` where its batches are cut."""
        return data.to(self.device).preload()

    def batches(self, data: ArrayDataset, training: bool) -> Iterator[Batch]:
        """Yield the batches of one pass."""
        return data.batches(self.batch_size, self.rng_ if training else None)

    def on_epoch_begin(self, net: NeuralNet, **kwargs: Any) -> None:
        done = self.history[-1] if self.history else {"epoch": 0}
        done["batches"] = []
        self.history.append({"batches": [], "epoch": done["epoch"] + 1})
        if groups := self._groups():
            self.history[-1]["lr"] = groups[0]["lr"]

    def on_batch_begin(self, net: NeuralNet, **kwargs: Any) -> None:
        self.batch_records_.append({})  # Indexing skorch's history is slow.

    def run_single_epoch(
        self,
        iterator: Iterable[Batch] | None,
        training: bool,
        prefix: str,
        step_fn: Callable[[Batch], dict[str, Tensor]],
        **fit_params: Any,
    ) -> Any:
        if iterator is None:
            return None
        self.module_.train(training)
        records = self.batch_records_ = self.history[-1]["batches"]
        first = len(records)
        for batch in iterator:
            self.notify("on_batch_begin", batch=batch, training=training)
            if self.module_.training != training:
                self.module_.train(training)  # A callback has made a prediction.
            step = step_fn(batch)
            records[-1][f"{prefix}_loss"] = step["loss"].detach()
            records[-1][f"{prefix}_batch_size"] = len(batch[0])
            self.notify("on_batch_end", batch=batch, training=training, **step)
        return self._record_losses(records[first:], prefix)

    def _record_losses(self, records: list[State], prefix: str) -> float:
        """Fetch an epoch's losses in one transfer, and return their mean."""
        name = f"{prefix}_loss"
        losses = torch.stack([record[name] for record in records]).tolist()
        for record, loss in zip(records, losses, strict=True):
            record[name] = loss
        sizes = [record[f"{prefix}_batch_size"] for record in records]
        if not math.isfinite(mean := float(np.dot(sizes, losses) / sum(sizes))):
            raise non_finite_error(f"The loss became {mean}")
        is_best = all(mean < epoch.get(name, math.inf) for epoch in self.history)
        self.history[-1].update(
            {name: mean, f"{name}_best": is_best, f"{prefix}_batch_count": len(records)}
        )
        return mean

    def train_step(self, batch: Batch, **fit_params: Any) -> dict[str, Tensor]:
        for group in self._groups():  # `zero_grad`, less its overhead.
            for parameter in group["params"]:
                parameter.grad = None
        outputs = self.training_outputs(batch)
        if (n_bags := self.n_bags) > 1:
            targets = torch.cat([batch[1]] * n_bags)
            weights = bag_weights(batch, n_bags)
            loss = self.criterion_(outputs.flatten(0, 1), targets, weights)
            # Each bag gets the gradient that it would get alone.
            total, outputs = n_bags * loss, outputs.detach().mean(dim=0)
        else:
            total = loss = self.criterion_(outputs, batch[1], batch.weights)
        if total.requires_grad:  # Every layer may be frozen.
            total.backward()
        named = _Reiterable(self.module_.named_parameters)
        self.notify(
            "on_grad_computed", named_parameters=named, batch=batch, training=True
        )
        if self.fullness_ < 1:
            self._scale_gradients(math.sqrt(self.fullness_))
        if self.skips_optimizer_hooks_:
            bare_adam_step(self.optimizer_)
        else:
            self.optimizer_.step()
        return {"loss": loss, "y_pred": outputs.detach()}

    def _scale_gradients(self, factor: float) -> None:
        for group in self._groups():
            group["weight_decay"] = factor * self.settings_.weight_decay
            for parameter in group["params"]:
                if parameter.grad is not None:
                    parameter.grad.mul_(factor)

    @property
    def _may_draw(self) -> bool:
        return self.is_stochastic or bool(self.settings_.callbacks)

    def training_outputs(self, batch: Batch) -> Tensor:
        """Run the module in training mode, with dropout seeded by `rng_`."""
        fewest = _FEWEST_IN_A_CHUNK if self.fullness_ < 1 else _FEWEST_IN_A_FIT
        statistics: Any = nullcontext()
        if len(batch[0]) < max(2, min(self.batch_size, fewest)):
            fullness = len(batch[0]) / _FEWEST_IN_A_CHUNK
            statistics = running_statistics(self.module_, fullness)
        # Drawn in either case, so that the order of the batches is the same.
        seed = self.rng_.bit_generator.random_raw()
        forward = self.module_.each_bag if self.n_bags > 1 else self.module_
        with statistics, seeded(seed, CPU) if self._may_draw else nullcontext():
            return forward(batch[0])

    @torch.no_grad()
    def validation_step(self, batch: Batch, **fit_params: Any) -> dict[str, Tensor]:
        if batch.bags is None:
            outputs = self.module_(batch[0])
        else:
            outputs = out_of_bag(self.module_.each_bag(batch[0]), batch.bags)
        loss = self.criterion_(outputs, batch[1], batch.weights)
        return {"loss": loss, "y_pred": outputs}

    def held_out_outputs(self, rows: ArrayDataset) -> np.ndarray:
        """Return the outputs for the rows that `learn` held out, each out of bag."""
        with default_device(self.device):
            steps = map(self.validation_step, self.get_iterator(rows))
            return torch.cat([step["y_pred"] for step in steps]).cpu().numpy()

    # With the next four, skorch's scoring callbacks work, on class positions.

    @property
    def classes_(self) -> np.ndarray:
        return np.arange(self.n_outputs)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if self.criterion.kind != "values":
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        return tags

    def predict_proba(self, X: Any) -> np.ndarray:
        y, kind = self.forward(X).numpy(), self.criterion_.kind
        return y if kind == "values" else logits_to_proba(y, kind == "labels")

    def predict(self, X: Any) -> np.ndarray:
        y, kind = self.forward(X).numpy(), self.criterion_.kind
        return y if kind == "values" else logits_to_codes(y, kind == "labels")

    def __getstate__(self) -> State:
        return stamp_format(
            super().__getstate__() | {"settings_": vars(self.settings_)}
        )

    def __setstate__(self, state: State) -> None:
        with reading(type(self), state) as state:
            settings = self.settings_.from_params(state["settings_"])
            super().__setstate__(state | {"settings_": settings})


def _check_batch_memory(module: nn.Module, n_rows: int) -> None:
    width = sum(dense_widths(module))
    if (n_bytes := _BYTES_PER_UNIT * n_rows * width) > _SURELY_AVAILABLE:
        what = f"A batch of {n_rows:,} rows in a net of {width:,} units"
        check_memory(n_bytes, what, "Lower batch_size or hidden_layer_sizes.")


@torch.no_grad()
def _check_finite(module: nn.Module) -> None:
    """Catch an overflow in the last step or a running variance, which no loss shows."""
    variances = [b for key, b in module.named_buffers() if key.endswith("running_var")]
    values = [one.flatten() for one in (*module.parameters(), *variances)]
    # The largest magnitude is NaN if any value is, and is quicker than `isfinite`.
    if not math.isfinite(torch.cat(values).abs_().max()):
        raise non_finite_error("The weights overflowed")


def non_finite_error(what: str) -> ValueError:
    """Return the error for training that has diverged."""
    return ValueError(
        f"{what} during training (NaN or infinite). Scale the features, for example "
        "with StandardScaler, or lower learning_rate."
    )
