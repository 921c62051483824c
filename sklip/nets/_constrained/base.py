"""What the LCC and MaxGain estimators share, given their `Constraint`."""

import math
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sklip._base.params import BOOL, Rules
from sklip._base.saving import State
from sklip._input.bags import N_BAGS, count_bags
from sklip.lipschitz._layers import layer_gains
from sklip.nets._constrained.callbacks import LCC, Constraint
from sklip.nets._constrained.recipes import is_wide
from sklip.nets._constrained.trainer import SCHEDULE, SOLVERS, ConstrainedNet
from sklip.nets._core import DROPOUT, EPOCHS, NOT_NEGATIVE, ArrayDataset, BaseNet

_MOST_BAGS, _INPUTS_OF_ALL_BAGS = 6, 6000
_FEWEST_ROWS_TO_HOLD_OUT = 30
_SUM_OVER_SPECTRAL_NORM = 5
LAYER_KEYS = ("hidden_layer_sizes", "batch_norm", "dropout", "solver")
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
        `module_`, in the order in which they run. Each is the largest over the bags.
    """
    net = self._fitted()
    return layer_gains(net.module, net.batches(X), net.norm)


class ConstrainedMLP(BaseNet):
    """Coded bags of MLPs under a `_constraint`, or the published net on numbers."""

    _constraint: ClassVar[Constraint]
    _is_searched = False
    _trainer = ConstrainedNet
    _architecture_keys = (*LAYER_KEYS, "n_bags")
    _parameter_rules: ClassVar[Rules] = {
        **RULES,
        "batch_norm": ["auto", BOOL],
        "calibrate": ["auto", BOOL],
        "n_bags": N_BAGS,
        "dropout": ["auto", DROPOUT],
        "max_epochs": ["auto", EPOCHS],
        "early_stopping": ["auto", BOOL],
    }
    gains = gains

    @property
    def _n_numbers(self) -> int | None:
        return self._encoder.n_numbers if self._encoder else None

    def _keeps_numbers(self, table: Any, weights: Any) -> bool:
        """A limit in numbers asks for the published net."""
        return self._checked_params()[self._constraint.name] not in ("auto", None)

    def _bags_of_a_fit(self) -> int:
        if (n_bags := self._checked_params()["n_bags"]) != "auto":
            return n_bags
        if self._encoder is None or self._checked_params()["batch_norm"] is True:
            return 1
        most = max(_INPUTS_OF_ALL_BAGS // self._input_shape[0], 2)
        return min(count_bags(_MOST_BAGS, max(self._n_rows_seen, 1)), most)

    def _auto_values(self, streaming: bool) -> State:
        constraint, given = self._constraint, self._checked_params()
        n_rows, n_bags = max(self._n_rows_seen, 1), self._bags_of_a_fit()
        if given["n_bags"] == "auto" and (streaming or hasattr(self, "net_")):
            n_bags = self.net_.n_bags if hasattr(self, "net_") else 1
        is_default = given.get(constraint.name) == given["n_bags"] == "auto"
        values = auto_steps(n_rows, self._input_shape, streaming) | {
            "limit_name": constraint.name,
            constraint.name: constraint.loose_limit,
            "was_searched": self._is_searched,
            "n_bags": n_bags,
            "batch_norm": True,
            "dropout": 0.0,
            "max_epochs": 40,
            # A loose limit alone would let the net learn noise.
            "early_stopping": n_bags > 1
            or (is_default and n_rows >= _FEWEST_ROWS_TO_HOLD_OUT),
            "calibrate": n_bags > 1,
        }
        if self._encoder is not None or n_bags > 1:
            values |= self._coded_recipe(n_rows, streaming)
        if constraint is LCC and given["norm"] != 2:  # A sum over a row or a column.
            values[constraint.name] *= _SUM_OVER_SPECTRAL_NORM
        for key in constraint.name, "batch_norm", "dropout":
            values[key] = getattr(self, f"{key}_", values[key])
        return values

    def _coded_recipe(self, n_rows: int, streaming: bool) -> State:
        limit = self._constraint.coded_limit
        values = {self._constraint.name: limit, "batch_norm": False}
        if streaming:  # One pass over new rows needs many steps, and no dropout.
            return values | {"batch_size": min(max(n_rows // 16, 32), 64)}
        root = math.sqrt(n_rows)
        is_text = is_wide(self._input_shape[0], self._n_numbers)
        # Many classes take longer to learn. Text is learned soon, by costly steps.
        n_pairs = self._n_outputs / 2 if self._target_kind == "classes" else 1
        length = 0.5 if is_text else math.sqrt(np.clip(n_pairs, 1, 3))
        return values | {
            "dropout": 0.3 if is_text else min(10 / root, 0.1),
            "batch_size": round(np.clip(2 * root, 32, 1024)),
            "max_epochs": round(np.clip(length * 2500 / root, 4, 60)),
        }

    def _wanted_architecture(self, params: State) -> State:
        return super()._wanted_architecture(params) | {"n_numbers": self._n_numbers}

    def _train(self, data: ArrayDataset, streaming: bool, *args: Any) -> Any:
        params = self._params(streaming)
        for key in self._constraint.name, "batch_norm", "dropout":
            setattr(self, f"{key}_", params[key])
        return super()._train(data, streaming, *args)
