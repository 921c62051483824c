"""A graph's inputs: the user's columns, and the reader's table that they become."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from sklip._base.arrays import to_dense
from sklip._input import frames
from sklip._input.categories import LARGEST_EXACT, is_blank, meaning, plain
from sklip._input.events import is_events
from sklip._input.schema import Schema
from sklip._input.tables import open_table, read_table
from sklip._onnx.graph import ML, Graph

_OUTPUTS = "label", "probabilities", "prediction"


class Columns:
    """The columns of `X`, as a model's `schema` reads them, or else by their types."""

    def __init__(self, X: Any, schema: Schema | None) -> None:
        reader = BaseEstimator()  # It keeps the names.
        if schema and schema.names and is_events(X):
            reader.feature_names_in_ = schema.names
        self.cells = open_table(reader, X, reset=not vars(reader))
        names = frames.column_names(X) or getattr(reader, "feature_names_in_", [])
        self.names = list(map(str, names))
        columns = frames.split_columns(self.cells) if self.names and not schema else []
        text = [j for j, column in enumerate(columns) if _has_text(column)]
        self.table, self.schema = read_table(
            reader, X, schema, learn=not schema, categorical_features=text
        )
        for name in {*self.names} & {"", *_OUTPUTS}:
            raise ValueError(
                f"No ONNX input can be named {name!r}, since the outputs are 'label', "
                "'probabilities' and 'prediction'. Rename the column, and fit again."
            )
        self.keys, self.codes = {}, {}
        for j in self.schema.categorical:
            self.keys[j], self.codes[j] = self._categories(j)

    def _categories(self, j: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a column's values, as exact doubles or else as text, and codes."""
        codes = self.schema.exported_codes(j)
        if all(not isinstance(v, str) and abs(v) < LARGEST_EXACT for v in codes):
            # The model takes 0.1 for one category in single and in double precision.
            twins = {_twin(v): code for v, code in codes.items() if type(v) is float}
            keys = np.fromiter(codes := twins | codes, float)
        elif self.names:
            keys = np.array(list(map(str, codes)), object)
        else:
            raise ValueError(
                f"Column {j} holds categories that no matrix of doubles can. Fit and "
                "export the model with a data frame."
            )
        return keys, np.fromiter(codes.values(), float)

    def build(self, g: Graph) -> str:
        """Declare the inputs, and return the table, with a code for each category."""
        width = self.schema.n_features
        if not self.names:
            matrix = g.input("X", float, width)
            if not (self.keys or self.schema.blank):
                return matrix
        parts = []
        for j in range(width):
            keys = self.keys.get(j, np.zeros(0))
            if self.names:
                column = g("Unsqueeze", g.input(self.names[j], keys.dtype), [1])
            else:
                column = g("Gather", matrix, [j], axis=1)
            if len(keys):
                column = g(
                    "LabelEncoder",
                    column,
                    domain=ML,
                    keys_tensor=keys,
                    values_tensor=self.codes[j],
                    default_tensor=np.array([np.nan]),
                )
            elif j in self.keys or j in self.schema.blank:  # The model knows no value.
                column = g("Mul", column, np.nan)
            parts.append(column)
        return g("Concat", *parts, axis=1)

    def feeds(self, rows: slice) -> dict[str, np.ndarray]:
        """Return some rows as a server would pass them, with categories as they are."""
        columns = list(np.array(to_dense(self.table[rows]).T, order="C"))
        for j, keys in self.keys.items():
            cells = frames.column_values(frames.get_column(self.cells[rows], j))
            convert, gap = (str, "") if keys.dtype == object else (_number, np.nan)
            values = [gap if is_blank(v) else convert(plain(v)) for v in cells]
            columns[j] = np.array(values, keys.dtype)
        if not self.names:
            return {"X": np.column_stack(columns)}
        return dict(zip(self.names, columns, strict=True))


def _has_text(column: Any) -> bool:
    return any(isinstance(value, str) for value in frames.factorize(column)[0])


def _twin(value: float) -> float:
    """Return a fraction in the other precision, if the reader matches the two."""
    narrow = float(np.float32(value))
    return narrow if meaning(narrow) == value else meaning(value)


def _number(value: Any) -> float:
    return float(value) if isinstance(value, int | float) else np.nan
