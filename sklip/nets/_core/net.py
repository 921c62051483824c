"""The skorch net inside every estimator: skorch's hooks around a lean training loop."""

import contextlib
import copy
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse
from sklearn.utils import ClassifierTags, Tags
from skorch import NeuralNet
from skorch.callbacks import Callback, EarlyStopping, LRScheduler
from skorch.history import History
from torch import nn

from sklip.nets._core.adam import bare_adam_step
from sklip.nets._core.batches import Batch, Rows
from sklip.nets._core.runtime import one_thread, seeded
from sklip.nets._core.user_callbacks import fit_for_a_stream, watching_held_out_rows

Step = dict[str, torch.Tensor]

BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
CONVOLUTIONS = (
    *(nn.Conv1d, nn.Conv2d, nn.Conv3d),
    *(nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d),
)
# Below this many multiplications in a forward pass, a second thread costs more than it
# saves. One thread also makes the result independent of the machine's core count.
_SERIAL_WORK = 30_000_000
_FEWEST_ROWS_FOR_STATISTICS = 8


class _Epochs:
    """An iterable that starts a new pass over the rows each time it is used."""

    def __init__(self, start: Callable[[], Iterator[Batch]]) -> None:
        self.start = start

    def __iter__(self) -> Iterator[Batch]:
        return self.start()


class Net(NeuralNet):
    """A `NeuralNet` that is seeded and silent, and whose steps never wait for a GPU.

    It takes `Rows`, and a criterion `(outputs, targets, weights)`. All its random
    numbers come from `rng_`. The history keeps batch records for the last epoch only.
    Another way of training overrides `train_step`, or `batches` too; `optimizer=None`
    leaves the optimiser out.
    """

    callbacks_: list[tuple[str, Callback]]
    optimizer_: Any
    # Whether the optimiser is a fused Adam that no user's callback can be watching.
    bare_adam = False
    # Whether a forward pass may use torch's generator, which then has to be locked.
    draws_numbers = True
    # Whether a run is one chunk of a stream, which some callbacks sit out.
    streaming = False
    # During a run, what `callbacks_` is outside it.
    lasting_callbacks_: list[tuple[str, Callback]] | None = None
    # The shape that the module wants for one row, if rows may come flat.
    input_shape_: tuple[int, ...] | None = None

    def __init__(self, module: nn.Module, *, seed: int = 0, **kwargs: Any) -> None:
        defaults = {"train_split": None, "verbose": 0, "optimizer": None}
        super().__init__(module, **{**defaults, **kwargs})
        self.seed = seed

    def initialize(self) -> Self:
        super().initialize()
        self.rng_ = np.random.default_rng(self.seed)
        self.stopping_ = False
        self.module_.eval()
        return self

    def initialize_optimizer(self, triggered_directly: None = None) -> Self:
        if self.optimizer is None:
            self.optimizer_ = None
        else:
            super().initialize_optimizer()
        return self

    def get_default_callbacks(self) -> list[tuple[str, Callback]]:
        return []

    def get_dataset(self, X: Any, y: Any = None) -> Rows:
        if isinstance(X, Rows):
            return X
        inputs = X.cpu().numpy() if torch.is_tensor(X) else X
        inputs = X.tocsr() if sparse.issparse(X) else np.asarray(inputs)
        targets = None if y is None else np.asarray(y)
        return Rows(
            inputs.astype(np.float32, copy=False), targets, shape=self.input_shape_
        )

    def get_iterator(self, dataset: Rows, training: bool = False) -> Iterable[Batch]:
        rows = dataset.to(self.device).settle()
        return _Epochs(partial(self.batches, rows, training))

    def batches(self, rows: Rows, training: bool) -> Iterator[Batch]:
        """Yield the batches of one pass."""
        return rows.batches(self.batch_size, self.rng_ if training else None)

    def run(
        self,
        train: Rows,
        valid: Rows | None = None,
        *,
        epochs: int,
        callbacks: Sequence[Callback] = (),
    ) -> None:
        """Train for `epochs`, with `callbacks` before the net's own for this run only.

        Unlike skorch's `partial_fit`, this lets Ctrl-C through.
        """
        kept, own = self.callbacks_, self._running_callbacks()
        if valid is None and (watching := watching_held_out_rows(own)):
            raise ValueError(
                f"The callback {watching[0]} watches held-out rows, and this fit has "
                "none. Set early_stopping=True, or have it watch the training rows."
            )
        passing = [(type(one).__name__, one.initialize()) for one in callbacks]
        self.callbacks_, self.stopping_ = [*passing, *own], False
        self.lasting_callbacks_ = kept
        try:
            with self.threads(), torch.enable_grad():
                self.notify("on_train_begin", X=train.X, y=train.y)
                self._run_epochs(train, valid, epochs)
                self.notify("on_train_end", X=train.X, y=train.y)
        finally:
            self.callbacks_, self.lasting_callbacks_ = kept, None
            self.module_.zero_grad()
            self.module_.eval()

    def _running_callbacks(self) -> list[tuple[str, Callback]]:
        return fit_for_a_stream(self.callbacks_) if self.streaming else self.callbacks_

    def is_scheduled(self) -> bool:
        """Tell whether a user's `LRScheduler` sets the learning rate."""
        return any(isinstance(one, LRScheduler) for _, one in self._running_callbacks())

    def stop(self) -> None:
        """End the run when the current epoch ends."""
        self.stopping_ = True

    def threads(self) -> contextlib.AbstractContextManager[None]:
        """Return a context that keeps a small net on one thread."""
        work = self.batch_size * sum(p.numel() for p in self.module_.parameters())
        has_maps = any(isinstance(m, CONVOLUTIONS) for m in self.module_.modules())
        is_small = work < _SERIAL_WORK and not has_maps
        return one_thread() if is_small else contextlib.nullcontext()

    def _run_epochs(self, train: Rows, valid: Rows | None, epochs: int) -> None:
        datasets = {"dataset_train": train, "dataset_valid": valid}
        training = self.get_iterator(train, training=True)
        validation = None if valid is None else self.get_iterator(valid)
        for _ in range(epochs):
            self.notify("on_epoch_begin", **datasets)
            self.run_single_epoch(training, True, "train", self.train_step)
            self.run_single_epoch(validation, False, "valid", self.validation_step)
            self._end_epoch(datasets)
            if self.stopping_:
                break

    def _end_epoch(self, datasets: dict[str, Rows | None]) -> None:
        self.on_epoch_end(self, **datasets)
        for _, callback in self.callbacks_:
            try:
                callback.on_epoch_end(self, **datasets)
            except KeyboardInterrupt:
                # This is how skorch's early stopping asks to stop.
                is_stopper = isinstance(callback, EarlyStopping)
                if not (is_stopper and callback.misses_ >= callback.patience):
                    raise
                self.stop()

    def on_epoch_begin(self, net: NeuralNet, **kwargs: Any) -> None:
        done = self.history[-1] if self.history else {"epoch": 0}
        done["batches"] = []
        self.history.append({"batches": [], "epoch": done["epoch"] + 1})

    def on_batch_begin(self, net: NeuralNet, **kwargs: Any) -> None:
        self.batch_records_.append({})

    def run_single_epoch(
        self,
        iterator: Iterable[Batch] | None,
        training: bool,
        prefix: str,
        step_fn: Callable[[Batch], Step],
        **fit_params: Any,
    ) -> None:
        if iterator is None:
            return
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
        self._record_losses(records[first:], prefix)

    def _record_losses(self, records: list[dict[str, Any]], prefix: str) -> None:
        """Fetch an epoch's losses from the device in one transfer, and average them."""
        name = f"{prefix}_loss"
        losses = torch.stack([record[name] for record in records]).tolist()
        for record, loss in zip(records, losses, strict=True):
            record[name] = loss
        sizes = [record[f"{prefix}_batch_size"] for record in records]
        mean = sum(map(math.prod, zip(losses, sizes, strict=True))) / sum(sizes)
        if not math.isfinite(mean):
            raise non_finite_error(f"The loss became {mean}")
        is_best = all(mean < epoch.get(name, math.inf) for epoch in self.history)
        self.history[-1].update(
            {name: mean, f"{name}_best": is_best, f"{prefix}_batch_count": len(records)}
        )

    def train_step(self, batch: Batch, **fit_params: Any) -> Step:
        for group in self.optimizer_.param_groups:
            for parameter in group["params"]:
                parameter.grad = None
        step = self.train_step_single(batch)
        if self.callbacks_:
            named = _Epochs(self.module_.named_parameters)
            self.notify(
                "on_grad_computed", named_parameters=named, batch=batch, training=True
            )
        if self.bare_adam:
            bare_adam_step(self.optimizer_)
        else:
            self.optimizer_.step()
        return step

    def train_step_single(self, batch: Batch, **fit_params: Any) -> Step:
        inputs, targets = batch
        outputs = self.training_outputs(inputs)
        loss = self.criterion_(outputs, targets, batch.weights)
        loss.backward()
        return {"loss": loss, "y_pred": outputs.detach()}

    def training_outputs(self, inputs: torch.Tensor) -> torch.Tensor:
        """Run the module in training mode, with dropout drawn from `rng_`."""
        # A handful of rows has no usable statistics: normalise by the running ones.
        fewest = max(2, min(self.batch_size, _FEWEST_ROWS_FOR_STATISTICS))
        layers = self.module_.modules() if len(inputs) < fewest else ()
        frozen = [m.eval() for m in layers if isinstance(m, BATCH_NORMS) and m.training]
        if self.draws_numbers:
            with seeded(self.rng_.bit_generator.random_raw(), self.device):
                outputs = self.module_(inputs)
        else:
            self.rng_.bit_generator.random_raw()  # Keeps the batches the same.
            outputs = self.module_(inputs)
        for layer in frozen:
            layer.train()
        return outputs

    def validation_step(self, batch: Batch, **fit_params: Any) -> Step:
        with torch.no_grad():
            outputs = self.module_(batch[0])
            loss = self.criterion_(outputs, batch[1], batch.weights)
        return {"loss": loss, "y_pred": outputs}

    # With the next four, skorch's scoring callbacks work, on class positions.

    @property
    def classes_(self) -> np.ndarray:
        return np.arange(self.n_outputs_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if self.criterion.kind != "values":
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        return tags

    def predict_proba(self, X: Any) -> np.ndarray:
        outputs = self.forward(X)
        if self.criterion_.kind == "classes":
            return outputs.softmax(dim=1).numpy()
        return (
            outputs.sigmoid() if self.criterion_.kind == "labels" else outputs
        ).numpy()

    def predict(self, X: Any) -> np.ndarray:
        scores = self.predict_proba(X)
        if self.criterion_.kind == "classes":
            return scores.argmax(axis=1)
        return scores > 0.5 if self.criterion_.kind == "labels" else scores

    def __getstate__(self) -> dict[str, Any]:
        # Checkpoint may pickle the net during a run, whose own callbacks stay behind.
        state = super().__getstate__()
        if self.lasting_callbacks_ is not None:
            state.update(callbacks_=self.lasting_callbacks_, lasting_callbacks_=None)
        return state

    def get_state(self) -> dict[str, Any]:
        """Return a copy, as plain data, of all that training goes on from."""
        state = {
            "module": to_arrays(self.module_.state_dict()),
            "seed": self.seed,
            "rng": self.rng_.bit_generator.state,
            "history": [{**epoch, "batches": []} for epoch in self.history],
            "callbacks": {
                name: to_arrays(callback.state_dict())
                for name, callback in self.callbacks_
                if hasattr(callback, "state_dict")
            },
        }
        if self.optimizer_ is not None:
            saved = self.optimizer_.state_dict()
            state["optimizer"] = to_arrays(saved["state"])
            state["rates"] = [
                {key: float(group[key]) for key in ("lr", "initial_lr") if key in group}
                for group in saved["param_groups"]
            ]
        return state

    def set_state(self, state: dict[str, Any]) -> None:
        """Go back to what `get_state` returned, copying it."""
        self.module_.load_state_dict(to_tensors(state["module"]))
        self.rng_.bit_generator.state = state["rng"]
        self.history = History(copy.deepcopy(state["history"]))
        for name, callback in self.callbacks_:
            if name in state["callbacks"]:
                callback.load_state_dict(to_tensors(state["callbacks"][name]))
        if self.optimizer_ is not None:
            # The other options are this torch's and this device's, not the saved ones.
            fresh = self.optimizer_.state_dict()["param_groups"]
            groups = [a | b for a, b in zip(fresh, state["rates"], strict=True)]
            moments = to_tensors(state["optimizer"])
            self.optimizer_.load_state_dict({"state": moments, "param_groups": groups})
            _match_layouts(self.optimizer_)


def _match_layouts(optimizer: torch.optim.Optimizer) -> None:
    """Lay moments out like their weights: a fused step pairs them in memory order."""
    for weight, moments in optimizer.state.items():
        for name, moment in moments.items():
            if not weight.is_contiguous() and moment.shape == weight.shape:
                moments[name] = torch.empty_like(weight).copy_(moment)


def non_finite_error(what: str) -> ValueError:
    """Return the error for training that has diverged."""
    return ValueError(
        f"{what} during training (NaN or infinite). Scale the features, for example "
        "with StandardScaler, or lower learning_rate."
    )


def to_arrays(state: Any) -> Any:
    """Copy nested dicts and lists, turning tensors into arrays."""
    if isinstance(state, torch.Tensor):
        return state.detach().cpu().numpy().copy()
    if isinstance(state, dict):
        return {key: to_arrays(value) for key, value in state.items()}
    if isinstance(state, list):
        return [to_arrays(value) for value in state]
    return copy.deepcopy(state)


def to_tensors(state: Any) -> Any:
    """Copy nested dicts and lists, turning arrays into tensors."""
    if isinstance(state, np.ndarray):
        return torch.from_numpy(np.array(state))
    if isinstance(state, dict):
        return {key: to_tensors(value) for key, value in state.items()}
    if isinstance(state, list):
        return [to_tensors(value) for value in state]
    return copy.deepcopy(state)
