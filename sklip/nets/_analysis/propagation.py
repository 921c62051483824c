"""Follows rows through a pipeline's steps, with the moves and rounding that reach each.

A step may be anything at all where no moving column reaches it, since its outputs are
constants then. The steps run on the rows as the user stores them, as `predict` does.
"""

import copy
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from sklip._base.arrays import entries, to_dense
from sklip._base.overrides import library_class, overridden_method
from sklip._base.wrappers import flatten
from sklip._input import frames
from sklip._input.encoder import Encoder
from sklip._input.tables import numeric_cells
from sklip._input.times import SPAN
from sklip.lipschitz._layers import dual_norm
from sklip.nets._analysis.affine import (
    Affine,
    Branch,
    affine_form,
    branches,
    diagonal,
    is_imputer,
    selection,
)
from sklip.nets._analysis.columns import Movement, n_columns, roundoff, take_columns

ADVICE = (
    "To measure in the units that the net sees, pass the net alone, as in "
    "`pipeline[-1]` with `pipeline[:-1].transform(X)`."
)


@dataclass(frozen=True)
class Stage:
    """The rows between two steps. The three arrays are dense or CSR.

    After a move d, exact arithmetic would change a row by ``slopes @ d``. The computed
    row differs from the exact one by at most ``error + error_slopes @ abs(d)``.
    """

    values: Any
    #: Of shape (n_columns, n_moving).
    slopes: Any
    #: Of shape (n_rows, n_columns).
    error: Any
    #: Of shape (n_columns, n_moving). Rounding grows with the values, so with the move.
    error_slopes: Any

    def through(self, matrix: Any, values: Any) -> "Stage":
        """Return the stage after `matrix`, without any rounding of its own."""
        size = abs(matrix)
        error, error_slopes = self.error @ size.T, size @ self.error_slopes
        return Stage(values, matrix @ self.slopes, error, error_slopes)

    def reached_by(self) -> np.ndarray:
        """Mark the moving columns that have an effect here, if only by rounding."""
        return self.error_slopes.sum(axis=0) > 0


class Propagation:
    """Runs steps on `X`, and keeps what the imputers among them find."""

    def __init__(self, X: Any, movement: Movement, norm: float) -> None:
        self.movement, self.norm = movement, norm
        moving = take_columns(X, movement.positions)
        if (numbers := numeric_cells(moving, 0)) is None:
            raise ValueError("The pipeline's steps need X to have rows and columns.")
        unit = sparse.diags_array(np.broadcast_to(roundoff(moving), numbers.shape[1]))
        placed = selection(movement.positions, len(movement.names))
        slopes = movement.matrix()
        self.start = Stage(X, slopes, _sizes(numbers) @ unit @ placed, slopes @ unit)
        #: Marks the moving cells that hold no number, or is None if there are none.
        self.missing = _missing(numbers)
        #: For each row, the shortest move that makes a value a placeholder, such as -1.
        self.to_placeholder = np.full(numbers.shape[0], np.inf)

    def run(self, steps: list[Any], stage: Stage) -> Stage:
        """Return the stage after `steps`, or refuse one that a move cannot pass."""
        for step in steps:
            parts = branches(step)
            form = None if parts else affine_form(step)
            if not parts and form is None:
                self._check_fixed(stage, _why_not_affine(step))
            # A step may overwrite its input.
            values = step.transform(copy.deepcopy(stage.values))
            if parts:
                stage = self._run_branches(step, parts, stage, values)
            elif form is None:
                stage = self._constant(values)
            else:
                if is_imputer(step):
                    self._check_imputer(step, stage)
                stage = _after_affine(form, stage, values)
        return stage

    def _constant(self, values: Any) -> Stage:
        width = n_columns(values)
        slopes = sparse.csr_array((width, len(self.movement.positions)))
        error = sparse.csr_array((len(self.to_placeholder), width))
        return Stage(values, slopes, error, slopes)

    def _check_fixed(self, stage: Stage, reason: str) -> None:
        if (reached := stage.reached_by()).any():
            noun = "column" if reached.sum() == 1 else "columns"
            raise ValueError(
                f"{reason}, so a move of the {noun} {self.movement.describe(reached)} "
                "cannot be carried through it. Pass features= with only the columns "
                f"that may move, and the others are held fixed. {ADVICE}"
            )

    def _run_branches(
        self, step: Any, parts: list[Branch], stage: Stage, values: Any
    ) -> Stage:
        width, places = stage.slopes.shape[0], _fitted_places(step, stage)
        uses, ends = np.zeros(width, int), []
        for part in parts:
            uses[slice(None) if part.columns is None else places[part.columns]] += 1
        for part in parts:
            inputs, positions = stage, np.arange(width)
            if part.columns is not None:
                given = take_columns(stage.values, places[part.columns])
                positions = np.ravel(places[part.columns])
                inputs = stage.through(selection(positions, width), given)
            if uses[positions].max() > 1 and _works_in_place(part.transformer):
                reason = f"A step with copy=False in the {type(step).__name__}"
                self._check_fixed(inputs, f"{reason} overwrites what another one reads")
            end = self.run(flatten(part.transformer), inputs)
            if part.weight != 1:
                weights = diagonal(np.full(end.slopes.shape[0], part.weight))
                end = _after_affine(Affine(weights), end, end.values)
            ends.append(end)
        return Stage(
            values,
            _stack(sparse.vstack, [end.slopes for end in ends]),
            _stack(sparse.hstack, [end.error for end in ends]),
            _stack(sparse.vstack, [end.error_slopes for end in ends]),
        )

    def _check_imputer(self, step: Any, stage: Stage) -> None:
        """Allow for the ways in which an imputer is not the identity."""
        reached = np.flatnonzero(stage.error_slopes.sum(axis=1))
        if not len(reached):
            return
        placeholder = step.missing_values
        is_number = isinstance(placeholder, Real) and not np.isnan(float(placeholder))
        numbers: Any = numeric_cells(stage.values, 0)
        if library_class(step).__name__ in ("KNNImputer", "IterativeImputer") and (
            (numbers == placeholder if is_number else np.isnan(numbers)).any()
        ):
            reason = "fills the gaps in these rows from their other columns"
            self._check_fixed(stage, f"The step {type(step).__name__} {reason}")
        if is_number:
            # A value jumps where it meets the placeholder, or leaves it.
            numbers = to_dense(numbers[:, reached])
            gaps = abs(numbers - placeholder) - 2 * to_dense(stage.error[:, reached])
            slopes = (abs(stage.slopes) + stage.error_slopes)[reached]
            distances = gaps.clip(min=0) / row_norms(slopes, dual_norm(self.norm))
            nearest = np.fmin.reduce(distances, 1)
            self.to_placeholder = np.fmin(self.to_placeholder, nearest)
            self._hold((numbers == placeholder) @ slopes > 0)

    def _hold(self, cells: np.ndarray) -> None:
        if cells.any():
            self.missing = cells if self.missing is None else self.missing | cells

    def encode(self, encoder: Encoder, stage: Stage) -> Stage:
        """Return the stage before the soft clip, given one of the encoder's table."""
        schema, table, reach = encoder.schema, stage.values, stage.error_slopes
        if (gaps := _missing(table)) is not None:  # Among them, those of times.
            self._hold(gaps @ reach > 0)
        if (is_category := reach[schema.categorical].sum(axis=0) > 0).any():
            if self.movement.is_named:
                raise ValueError(
                    "A category cannot move by a distance, so leave "
                    f"{self.movement.describe(is_category)} out of features."
                )
            self._hold(np.tile(is_category, (table.shape[0], 1)))
        # Text and times are read as float64, and a point in time to the microsecond.
        unit = diagonal(np.finfo(float).eps * (reach.sum(axis=1) > 0))
        error = stage.error + _sizes(table) @ unit
        if points := [j for j, kind in schema.times.items() if kind != SPAN]:
            error = error + 1e-6 * np.isin(range(schema.n_features), points)
        # Scaling is in float64 too, which the allowance for float32 inputs covers.
        picked = selection(encoder.columns, schema.n_features)
        scaling = diagonal(1 / encoder.scale) @ picked
        return replace(stage, error=error).through(scaling, table)


def _why_not_affine(step: Any) -> str:
    name = type(step).__name__
    if getattr(step, "clip", False):
        name += " with clip=True"
    elif method := overridden_method(step):
        name += f", which overrides {method!r},"
    return f"The step {name} is not known to be affine"


def _fitted_places(step: Any, stage: Stage) -> np.ndarray:
    """Return where each column that `step` was fitted on stands now.

    A ColumnTransformer finds a frame's columns by name, and needs only those it uses.
    """
    names = frames.column_names(stage.values)
    fitted = getattr(step, "feature_names_in_", None)
    if names is None or fitted is None or not set(names).intersection(fitted):
        return np.arange(stage.slopes.shape[0])
    places = {name: i for i, name in enumerate(names)}
    return np.array([places.get(name, -1) for name in fitted])


def _works_in_place(transformer: Any) -> bool:
    return any(
        name.rpartition("__")[2] == "copy" and value is False
        for step in flatten(transformer)
        if hasattr(step, "get_params")
        for name, value in step.get_params().items()
    )


def _after_affine(form: Affine, stage: Stage, values: Any) -> Stage:
    """Return the stage after an affine step, whose outputs are `values`."""
    if form.is_exact:
        return stage.through(form.matrix, values)
    unit, size = roundoff(values).max(), abs(form.matrix)
    # A sum of n products rounds n times; a subtraction, a cast and a division add 3.
    relative = unit * ((size != 0).sum(axis=1).max() + 3)
    numbers: Any = numeric_cells(stage.values, 0)
    constant = np.zeros(size.shape[0])
    if form.centre is not None:
        centre_error = unit if form.centres_first else relative
        constant += size @ _sizes(form.centre) * centre_error
        numbers = numbers - form.centre if form.centres_first else numbers
    if form.shift is not None:
        constant += 2 * unit * _sizes(form.shift)
    error = stage.error + relative * _sizes(numbers)
    error_slopes = stage.error_slopes + relative * abs(stage.slopes)
    end = Stage(values, stage.slopes, error, error_slopes).through(form.matrix, values)
    return replace(end, error=to_dense(end.error) + constant) if constant.any() else end


def _sizes(numbers: Any) -> Any:
    """Return absolute values. A missing one is never rounded, and counts as 0."""
    sizes = abs(numbers).astype(np.float64, copy=False)
    np.nan_to_num(entries(sizes)[0], copy=False)
    return sizes


def _missing(numbers: Any) -> np.ndarray | None:
    return np.isnan(to_dense(numbers)) if np.isnan(entries(numbers)[0]).any() else None


def _stack(join: Any, blocks: list[Any]) -> Any:
    return join([sparse.csr_array(block) for block in blocks], format="csr")


def row_norms(array: Any, norm: float) -> np.ndarray:
    """Return the norm of each row of a dense or CSR array."""
    if not array.shape[0] or not array.shape[1]:
        return np.zeros(array.shape[0])
    measure = sparse.linalg.norm if sparse.issparse(array) else np.linalg.norm
    with np.errstate(over="ignore"):
        return measure(array, norm, axis=1)
