"""What the rows so far have shown of a table's columns: names, kinds and categories."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse

from sklip._base.params import invalid_parameter
from sklip._input import column_kinds as kinds
from sklip._input import frames
from sklip._input.categories import Categories, plain
from sklip._input.columns import naming_column
from sklip._input.notation import PLAIN, Notation


@dataclass(frozen=True)
class Schema:
    """What the rows so far have shown of their columns.

    It is replaced and never changed, so a rejected chunk leaves no trace in it.
    """

    n_features: int
    names: list[str] | None
    #: `categorical_features`: "from_dtype", None, or the positions that it lists.
    listed: str | list[int] | None
    categories: dict[int, Categories]
    #: The kind of time in each column that holds times.
    times: dict[int, str]
    #: The notation of each column of numbers or times that has its own.
    notations: dict[int, Notation]
    #: The columns that have had no value yet, and so have no kind.
    blank: list[int]
    #: The rows learned from while a column was categorical.
    n_rows: int

    @property
    def categorical(self) -> list[int]:
        return sorted(self.categories)

    @classmethod
    def start(cls, width: int, names: list[str] | None, wanted: Any) -> "Schema":
        """Return the schema before any row; `wanted` is `categorical_features`."""
        listed = listed_columns(wanted, width, names)
        categories = {j: Categories() for j in listed} if type(listed) is list else {}
        blank = [j for j in range(width) if j not in categories]
        return cls(width, names, listed, categories, {}, {}, blank, 0)

    @property
    def is_numeric(self) -> bool:
        return not (self.categories or self.times)

    def name(self, j: int) -> str | int:
        return j if self.names is None else self.names[j]

    def notation(self, j: int) -> Notation:
        return self.notations.get(j, PLAIN)

    def exported_codes(self, j: int) -> dict[Any, int]:
        """Return a column's codes by plain value, which must be text or a number."""
        codes = {plain(v): code for v, code in self.categories[j].codes.items()}
        for value in codes:
            if not isinstance(value, str | int | float):
                raise ValueError(
                    f"Column {self.name(j)!r} has the category {value!r}, but exports "
                    "hold only text and numbers. Convert it to text, and fit again."
                )
        return codes

    def widened(self, late: list[str]) -> "Schema":
        """Return this schema with a blank column for each of the `late` fields."""
        names = [*(self.names or ()), *late]
        blank = [*self.blank, *range(self.n_features, len(names))]
        return replace(self, n_features=len(names), names=names, blank=blank)

    def after(self, n_rows: int, categories: dict[int, Categories]) -> "Schema":
        """Return this schema with the `categories` from after `n_rows` more rows."""
        columns = self.n_features, self.names, self.listed  # `replace` is slow.
        others = self.times, self.notations, self.blank
        return Schema(*columns, categories, *others, self.n_rows + n_rows)

    def with_kinds(self, X: Any, has_weight: np.ndarray) -> "Schema":
        """Give a kind to each blank column that has a value in a row with weight."""
        categories, times, blank = dict(self.categories), dict(self.times), []
        notations = dict(self.notations)
        if isinstance(X, np.ndarray) and X.dtype.kind in "biuf":
            row = X[has_weight.argmax(), self.blank]  # Most have a value in any row.
            columns = np.array(self.blank)[np.isnan(row) | ~has_weight.any()]
            blank = columns[np.isnan(X[:, columns][has_weight]).all(axis=0)].tolist()
        elif not sparse.issparse(X):
            from_dtype = self.listed == "from_dtype"
            for j in self.blank:
                column = frames.get_column(X, j)
                if len(column) == 1 and isinstance(X, np.ndarray) and column[0] is None:
                    blank.append(j)  # A field that is always null must cost little.
                    continue
                with naming_column(name := self.name(j)):
                    kind, written = kinds.find_kind(
                        column, name, has_weight, from_dtype
                    )
                if written != PLAIN:
                    notations[j] = written
                if kind is None:
                    blank.append(j)
                elif kind == kinds.CATEGORIES and self.listed is not None:
                    categories[j] = Categories()
                elif kind not in (kinds.CATEGORIES, kinds.NUMBERS):
                    times[j] = kind
        categories = dict(sorted(categories.items()))
        return replace(
            self, categories=categories, times=times, notations=notations, blank=blank
        )

    def with_most_frequent(self, X: Any, has_weight: np.ndarray) -> "Schema":
        """Give each categorical column its most frequent values in a training set."""
        if not self.categories or sparse.issparse(X):
            return self
        categories = {}
        for j in self.categories:
            column = frames.get_column(X, j)
            with naming_column(name := self.name(j)):
                categories[j] = Categories.most_frequent(column, name, has_weight)
        return replace(self, categories=categories, n_rows=int(has_weight.sum()))


def listed_columns(
    wanted: Any, width: int, names: list[str] | None
) -> str | list[int] | None:
    """Check `categorical_features`, and return any list or mask as positions."""
    if wanted is None or (isinstance(wanted, str) and wanted == "from_dtype"):
        return wanted
    is_list = np.iterable(wanted) and not isinstance(wanted, str)
    listed: list[Any] = list(wanted) if is_list else [None]
    if listed and all(isinstance(one, bool | np.bool_) for one in listed):
        if len(listed) == width:
            return np.flatnonzero(listed).tolist()
    elif all(isinstance(one, Integral) and 0 <= int(one) < width for one in listed):
        return sorted({int(one) for one in listed})
    elif names and all(isinstance(one, str) and one in names for one in listed):
        return [j for j, name in enumerate(names) if name in listed]
    expected = (
        f"'from_dtype', None, a mask of {width} booleans, or a list of column "
        f"positions below {width} or of column names of a data frame"
    )
    raise invalid_parameter("categorical_features", expected, wanted)
