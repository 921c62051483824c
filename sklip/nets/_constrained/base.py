"""What the LCC and MaxGain estimators share, given their `Constraint`."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sklip._base.params import BOOL, Rules
from sklip._base.saving import State
from sklip._input.inputs import draw_seed
from sklip.lipschitz._layers import layer_gains
from sklip.nets._constrained.callbacks import Constraint
from sklip.nets._constrained.search import FEWEST_ROWS, search_limit
from sklip.nets._constrained.trainer import SCHEDULE, SOLVERS, ConstrainedNet
from sklip.nets._core import DROPOUT, NOT_NEGATIVE, ArrayDataset, BaseNet

_HELD_OUT_SHARE = 0.2
#: What an MLP has chosen, besides its limit.
CHOICES = ("batch_norm_", "dropout_")
RULES: Rules = {
    "batch_norm": [BOOL],
    "dropout": [DROPOUT],
    "spectral_decay": [NOT_NEGATIVE],
    "solver": [*SOLVERS],
    "schedule": ["cosine", "constant", SCHEDULE],
    "calibrate": [BOOL],
}


def auto_steps(n_rows: int, input_shape: tuple[int, ...], streaming: bool) -> State:
    """Return what "auto" stands for in the learning rate and the batch size."""
    is_flat = len(input_shape) == 1
    first_rate, stream_rate = (0.01, 0.004) if is_flat else (0.003, 0.001)
    return {
        "learning_rate": stream_rate if streaming else first_rate,
        "batch_size": min(max(n_rows // 16, 32), 200 if is_flat else 100),
    }


def gains(self: Any, X: ArrayLike) -> dict[str, NDArray[np.float64]]:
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


class ConstrainedMLP(BaseNet):
    """An MLP under a `_constraint`, which searches for its limit unless given one."""

    _constraint: ClassVar[Constraint]
    _trainer = ConstrainedNet
    _architecture_keys = ("hidden_layer_sizes", "batch_norm", "dropout", "solver")
    _parameter_rules: ClassVar[Rules] = {
        **RULES,
        "batch_norm": ["auto", BOOL],
        "dropout": ["auto", DROPOUT],
    }
    gains = gains

    def _keeps_numbers(self) -> bool:
        """A limit in numbers asks for the published net."""
        return self._checked_params()[self._constraint.name] not in ("auto", None)

    def _auto_values(self, streaming: bool) -> State:
        name, loose_limit = self._constraint.name, self._constraint.loose_limit
        return auto_steps(self._n_rows_seen, self._input_shape, streaming) | {
            "limit_name": name,
            name: getattr(self, f"{name}_", loose_limit),
            "batch_norm": getattr(self, "batch_norm_", True),
            "dropout": getattr(self, "dropout_", 0.0),
            "was_searched": hasattr(self, "limit_search_"),
        }

    def _tune(self, data: ArrayDataset, streaming: bool) -> None:
        name = self._constraint.name
        is_open = self._checked_params().get(name) == "auto"
        if is_open and not streaming and len(data) >= FEWEST_ROWS:
            seed = draw_seed(self.random_state)
            rng = np.random.default_rng(seed)
            self._search_limit(*data.split(_HELD_OUT_SHARE, rng), seed)
        params = self._params(streaming)
        for key in name, "batch_norm", "dropout":
            setattr(self, f"{key}_", params[key])

    def _search_limit(
        self, train: ArrayDataset, held_out: ArrayDataset, seed: int
    ) -> None:
        """Set the fitted limit, the `CHOICES` that go with it, and `limit_search_`."""
        params = self._params()
        given = {"batch_norm": self.batch_norm, "dropout": self.dropout}
        architecture = self._wanted_architecture(params)
        architecture |= {key: "auto" for key in given if given[key] == "auto"}
        found = search_limit(architecture, params, train, held_out, seed)
        setattr(self, f"{self._constraint.name}_", found.limit)
        self.batch_norm_, self.dropout_ = found.batch_norm, found.dropout
        if found.trials:
            self.limit_search_ = found.trials
