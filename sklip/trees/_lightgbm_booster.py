"""A LightGBM booster that reads tables as the trees did. It imports LightGBM."""

import copy
import os
from typing import Any, Self

import lightgbm
import numpy as np
from scipy import sparse

from sklip._input.categories import plain
from sklip._input.tables import Table, read_table
from sklip.trees._base import BaseSGT
from sklip.trees._lightgbm_text import model_text

# Whole numbers below this stand for themselves, so that arrays need no encoding. Larger
# ones would not do, since a split holds a bit for each number up to its highest.
_LARGEST_OWN_NUMBER = 2**14


class Booster(lightgbm.Booster):
    """The trees of `model`, which must not learn any further."""

    def __init__(self, model: BaseSGT) -> None:
        stream = model._fitted()
        self._model, forest = model, stream.booster.forest
        self._categories, self._numbers = {}, {}
        for j in stream.schema.categorical:
            self._categories[j], self._numbers[j] = _number_categories(model, j)
        self._has_weights = forest.node_weights() is not None
        objective, n_outputs = _objective(model)
        text = model_text(
            forest,
            *stream.booster.constants_and_values(stream.settings.horizon),
            objective=objective,
            n_outputs=n_outputs,
            names=self.feature_name(),
            categories=self._categories,
            numbers=self._numbers,
        )
        super().__init__(model_str=text)

    def feature_name(self) -> list[str]:
        """Return the names as they were given; the model file escapes some."""
        schema = self._model._fitted().schema
        return list(schema.names or (f"Column_{j}" for j in range(schema.n_features)))

    def encode(self, X: Any) -> Table:
        """Return the numbers that the model file, and what is made of it, takes."""
        stream = self._model._fitted()
        table, _ = read_table(self._model, X, stream.schema, learn=False)
        if not self._numbers or not table.shape[0]:
            return table
        table = stream.booster.forest.bins.rank_categories(table)
        for j, numbers in self._numbers.items():
            bins = np.nan_to_num(table[:, j], nan=len(numbers)).astype(np.intp)
            found = np.append(numbers, -1)[bins]
            table[:, j] = np.where(found < 0, np.nan, found)
        return table

    def predict(
        self,
        data: Any,
        start_iteration: int = 0,
        num_iteration: int | None = None,
        raw_score: bool = False,
        pred_leaf: bool = False,
        pred_contrib: bool = False,
        data_has_header: bool = False,
        validate_features: bool = False,
        **kwargs: Any,
    ) -> Any:
        """Predict as LightGBM does, for what the trees took or for its encoding."""
        if pred_contrib and not self._has_weights:
            raise ValueError(
                "SHAP values need the weight of the rows at each node, which the "
                "version of sklip that fitted this model did not save. Fit it again."
            )
        if not self._is_encoded(data):
            data = self.encode(data)
        elif isinstance(data, np.ndarray) and data.dtype != np.float32:
            data = data.astype(np.float64, copy=False)  # LightGBM would narrow ints.
        if sparse.issparse(data):
            data = sparse.csr_matrix(data)  # LightGBM warns of every other kind.
        kinds = raw_score, pred_leaf, pred_contrib, data_has_header
        return super().predict(data, start_iteration, num_iteration, *kinds, **kwargs)

    def _is_encoded(self, data: Any) -> bool:
        if isinstance(data, str | os.PathLike):
            return True
        if not (isinstance(data, np.ndarray) and data.dtype.kind in "biuf"):
            return False
        # An array of numbers is the user's own only if all columns can be numbers.
        listed = self._categories.values()
        has_text = any(isinstance(value, str) for one in listed for value in one)
        return has_text or not listed or bool(self._model._fitted().schema.times)

    def __reduce__(self) -> tuple[Any, ...]:
        from sklip.trees import to_lightgbm

        # Through public names and saved formats alone. The text keeps any edit.
        return to_lightgbm, (self._model,), {"text": self.model_to_string()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.model_from_string(state["text"])

    def __deepcopy__(self, *_: Any) -> Self:
        twin = type(self)(copy.copy(self._model))
        return twin.model_from_string(self.model_to_string())  # type: ignore[return-value]


def _objective(model: BaseSGT) -> tuple[str, int]:
    """Return the objective whose output is the model's, and the number of outputs."""
    settings = model._fitted().settings
    n = settings.n_columns
    if settings.task == "classes":
        return f"multiclass num_class:{n}", n
    if settings.task == "labels":
        many = f"multiclassova num_class:{n}"
        return f"{many if n > 1 else 'binary'} sigmoid:1", n
    if settings.has_log_link and n > 1:
        raise ValueError(
            f"LightGBM cannot express several targets under loss={settings.loss!r}. "
            "Fit and export a model for each target."
        )
    return str(settings.loss) if settings.has_log_link else "regression", n


def _number_categories(model: BaseSGT, j: int) -> tuple[list[Any], np.ndarray]:
    """Return column j's categories by number, and the number of each bin or -1."""
    stream = model._fitted()
    known = {code: plain(v) for v, code in stream.schema.categories[j].codes.items()}
    codes = stream.booster.forest.bins.categories[j].tolist()
    bins = [b for b, code in enumerate(codes) if code in known]
    values, numbers = [known[codes[b]] for b in bins], np.full(len(codes), -1)
    for value in values:
        if not isinstance(value, str | int | float):
            name = stream.schema.names[j] if stream.schema.names else j
            raise ValueError(
                f"Column {name!r} has the category {value!r}, but a model file holds "
                "only text and numbers. Convert the column to text, and fit again."
            )
    if all(type(v) is int and 0 <= v < _LARGEST_OWN_NUMBER for v in values):
        numbers[bins] = values
        return list(range(max(values, default=-1) + 1)), numbers
    numbers[bins] = range(len(bins))
    return values, numbers
