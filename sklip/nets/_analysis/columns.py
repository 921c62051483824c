"""The user's columns: which may move, in what units, and how finely they are stored."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
import torch
from scipy import sparse

from sklip._base.params import Real, check_param, invalid_parameter
from sklip._input import frames

Features = Iterable[Any] | str | int | None

_MOST_NAMES_SHOWN = 12


@dataclass(frozen=True)
class Movement:
    """The columns that may move, and the size of one unit in each."""

    #: The names of all columns, or their positions.
    names: Any
    positions: np.ndarray
    units: np.ndarray
    #: Whether the user chose the columns.
    is_named: bool

    @classmethod
    def of(cls, names: Any, features: Features, scales: Any) -> Self:
        """Check the arguments `features` and `scales` against the columns' `names`."""
        listed = list(range(len(names)))
        if features is not None:
            listed = _listed_positions(names, features)
        units = dict.fromkeys(listed, 1.0)
        if hasattr(scales, "items"):  # A dict, or a pandas Series such as `X.std()`.
            pairs = [(_position("scales", names, k), v) for k, v in scales.items()]
        elif scales is None:
            pairs = []
        elif np.shape(scales) == (len(listed),):
            pairs = list(zip(listed, scales, strict=True))
        else:
            expected = (
                "a mapping from columns to sizes, or one size for each of the "
                f"{len(listed)} columns that may move"
            )
            raise invalid_parameter("scales", expected, scales)
        for position, size in pairs:
            if position in units:
                label = f"scales[{names[position]!r}]"
                units[position] = check_param(label, size, Real(0))
        positions = sorted(units)
        sizes = np.array([units[i] for i in positions])
        return cls(names, np.array(positions), sizes, features is not None)

    def matrix(self) -> Any:
        """Return the matrix from a move, in units, to the change of all columns."""
        n_moving = len(self.positions)
        entries = (self.units, (self.positions, np.arange(n_moving)))
        return sparse.csr_array(entries, shape=(len(self.names), n_moving))

    def describe(self, is_meant: np.ndarray) -> str:
        """Return the names of some of the columns that may move, for a message."""
        return _shown([self.names[i] for i in self.positions[is_meant]])


def _shown(names: Any) -> str:
    more = ", ..." if len(names) > _MOST_NAMES_SHOWN else ""
    return ", ".join(map(repr, names[:_MOST_NAMES_SHOWN])) + more


def _listed_positions(names: Any, features: Any) -> list[int]:
    if isinstance(features, str) or not isinstance(features, Iterable):
        features = [features]
    # As objects, so that a list may mix names and positions.
    wanted = np.array(list(features), dtype=object).ravel().tolist()
    if wanted and all(isinstance(each, bool | np.bool_) for each in wanted):
        if len(wanted) != len(names):
            raise ValueError(
                f"features is a mask of {len(wanted)} columns, but X has {len(names)}."
            )
        positions = np.flatnonzero(wanted).tolist()
    else:
        positions = [_position("features", names, each) for each in wanted]
    if not positions:
        raise ValueError("features must name at least one column that may move.")
    return positions


def _position(argument: str, names: Any, column: Any) -> int:
    """Return the position of a column that is given by name or by position."""
    if column in names:
        return int(names.index(column))
    is_position = isinstance(column, Integral) and not isinstance(names[0], Integral)
    positions = range(-len(names), len(names))
    if (is_position or isinstance(names, range)) and column in positions:
        return int(column) % len(names)
    raise ValueError(
        f"{argument} names the column {column!r}, which X does not have. Its columns "
        f"are {_shown(names)}."
    )


def take_columns(X: Any, positions: Any) -> Any:
    """Return columns of `X` in the same kind of container; an int gives a vector."""
    frame = frames.as_frame(X)
    if frame is None:
        return (X.tocsr() if sparse.issparse(X) else _as_table(X))[:, positions]
    if isinstance(frame, nw.DataFrame):
        return frame[:, np.asarray(positions).tolist()].to_native()
    return frame.iloc[:, positions]


def _as_table(X: Any) -> np.ndarray:
    # As in scikit-learn, a list that mixes text and numbers keeps its numbers.
    table = np.asarray(X)
    is_mixed = isinstance(X, list) and table.dtype.kind in "US"
    return (np.array(X, dtype=object) if is_mixed else table).reshape(len(table), -1)


def n_columns(X: Any) -> int:
    """Return the number of values in a row. A list of texts has one."""
    is_table = sparse.issparse(X) or frames.as_frame(X) is not None
    return int((X if is_table else _as_table(X)).shape[1])


def roundoff(X: Any) -> np.ndarray:
    """Return the largest relative error of storing a value: one, or one a column."""
    if isinstance(X, torch.Tensor):
        return np.array([torch.finfo(X.dtype).eps / 2 if X.is_floating_point() else 0])
    if (frame := frames.as_frame(X)) is None:
        dtypes = [(X if sparse.issparse(X) else np.asarray(X)).dtype]
    else:
        dtypes = [frames.column_values(c).dtype for c in frames.split_columns(frame)]
    # Whole numbers and objects turn into float64 once they move.
    return np.array(
        [np.finfo(d if d.kind == "f" else float).eps / 2 for d in dtypes], float
    )
