"""What "auto" means for the limit, the batch norm and the dropout of an MLP."""

import copy
import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from sklip._base.params import is_auto
from sklip._base.progress import progress_bar
from sklip._base.saving import State, Upgrade
from sklip._input.inputs import draw_seed
from sklip.nets._constrained.base import BaseConstrained
from sklip.nets._constrained.descent import Descent, Trial, best_of
from sklip.nets._constrained.trainer import CONSTRAINT
from sklip.nets._core import ArrayDataset, DivergedError, Net

_HELD_OUT_SHARE = 0.2
#: With fewer rows, the held-out ones cannot tell limits apart.
FEWEST_ROWS = 30
#: What an MLP has chosen, besides its limit.
CHOICES = ("batch_norm_", "dropout_")
_DROPOUT_FOR_TEXT = 0.3


def _upgrade(state: State) -> None:
    if "net_" in state:
        name = "max_gain" if "max_gain" in state else "max_norm"
        state.setdefault(f"{name}_", state.get(name))
        state.update({key: state["_blueprint"]["options"][key[:-1]] for key in CHOICES})


class AutoLimitMLP(BaseConstrained):
    """An MLP that searches for its limit, unless it is given one."""

    _upgrades = {1: Upgrade(step=_upgrade)}

    @property
    def _loose_limit(self) -> float:
        """What seldom binds on standardised features. It serves without a search."""
        return 3.0 if self._is_on_gains else 4.0

    @property
    def _finds_limit(self) -> bool:
        name = self._limit_name
        return is_auto(name, getattr(self, name), ", a number, a dict or None")

    @property
    def _finds_batch_norm(self) -> bool:
        return is_auto("batch_norm", self.batch_norm, ", True or False")

    def _limit(self) -> Any:
        if self._finds_limit:
            return getattr(self, f"{self._limit_name}_", self._loose_limit)
        return super()._limit()

    def _batch_norm(self) -> Any:
        if self._finds_batch_norm:
            return getattr(self, "batch_norm_", True)
        return self.batch_norm

    def _dropout(self) -> Any:
        if is_auto("dropout", self.dropout):
            return getattr(self, "dropout_", 0.0)
        return self.dropout

    def _learn(
        self, data: ArrayDataset, streaming: bool, *args: Any, **kwargs: Any
    ) -> ArrayDataset | None:
        self._choose(data, streaming)
        return super()._learn(data, streaming, *args, **kwargs)

    def _choose(self, data: ArrayDataset, streaming: bool) -> None:
        """Set the fitted limit and the `CHOICES`, by a search if one is due."""
        limit = copy.copy(self._limit())
        if self._finds_limit and not streaming and len(data) >= FEWEST_ROWS:
            seed = draw_seed(self.random_state)
            parts = data.split(_HELD_OUT_SHARE, np.random.default_rng(seed))
            limit = self._search_limit(*parts, seed)
        setattr(self, f"{self._limit_name}_", limit)
        self.batch_norm_, self.dropout_ = self._batch_norm(), self._dropout()

    def _search_limit(
        self, train: ArrayDataset, held_out: ArrayDataset, seed: int
    ) -> float:
        """Return the best limit, and set `limit_search_` and the `CHOICES` for it."""
        is_text = _is_like_tagged_text(train.X, self._n_outputs)
        self.dropout_ = _DROPOUT_FOR_TEXT if is_text else 0.0
        settings = self._settings(streaming=False)
        own = [entry for entry in settings.own_callbacks if entry[0] != CONSTRAINT]
        quiet = replace(settings, own_callbacks=own, callbacks=(), verbose=False)

        def make_net(batch_norm: bool) -> Net:
            self._blueprint = self._draw_up()
            self._blueprint["options"]["batch_norm"] = batch_norm
            net = self._build_net(seed, train.device)
            net.configure(quiet)
            return net

        descent = Descent(
            make_net=make_net,
            train=train,
            held_out=held_out,
            on_gains=self._is_on_gains,
            norm=self.norm,
        )
        is_open = self._finds_batch_norm and not is_text
        batch_norm = None if is_open else bool(self._batch_norm())
        trials = []
        with progress_bar(self.verbose, None, self._limit_name, "limit") as bar:
            try:
                for trial in descent.trials(batch_norm, self._loose_limit):
                    trials.append(trial)
                    bar.update()
            except DivergedError:  # A net may diverge freely, and not under a limit.
                if not trials:
                    return self._give_up_search()
        self.limit_search_ = _as_columns(trials, self._target_kind == "values")
        limit, self.batch_norm_, *_ = best_of(trials)
        return limit

    def _give_up_search(self) -> float:
        """Return the loose limit, with the `CHOICES` that go with it."""
        warnings.warn(
            f"The search for {self._limit_name} diverged, so the net is trained with "
            f"{self._loose_limit:g}. Scale the features, or lower learning_rate.",
            UserWarning,
            stacklevel=2,
        )
        self.batch_norm_ = self._batch_norm()
        return self._loose_limit


def _is_like_tagged_text(X: Any, n_outputs: int) -> bool:
    """Tell whether wide rows, nearly all zeros, have many classes or labels.

    A limit that stops a net learning such rows by heart also stops it telling the
    labels apart. Dropout does the one without the other, and batch norm makes it quick.
    """
    if X.shape[1] < 500 or n_outputs < 10:
        return False
    n_nonzero = np.count_nonzero(X.data if sparse.issparse(X) else X)
    return bool(n_nonzero < 0.1 * X.shape[0] * X.shape[1])


def _as_columns(trials: Iterable[Trial], is_halved: bool) -> dict[str, np.ndarray]:
    """Return a column for each field. Training minimises half the squared error."""
    columns = zip(Trial._fields, map(np.array, zip(*trials, strict=True)), strict=True)
    return {
        name: 2 * column if is_halved and name.endswith("loss") else column
        for name, column in columns
    }
