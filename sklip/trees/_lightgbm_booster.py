"""A LightGBM booster that reads tables as the trees did. It imports LightGBM."""

import copy
import os
from functools import partial
from typing import Any, Self

import lightgbm
import numpy as np
from scipy import sparse

from sklip._input.tables import Table, read_table
from sklip._sgt.settings import Settings
from sklip.trees._base import BaseSGT
from sklip.trees._lightgbm_text import model_text

# Whole numbers below this stand for themselves, so that arrays need no encoding. Larger
# ones would not do, since a split holds a bit for each number up to its highest.
_LARGEST_OWN_NUMBER = 2**14
# SHAP keeps a split's categories as the bits of an int32, and has none for 0.
_NUMBERS_FOR_SHAP = range(1, 32)


class Encoded(np.ndarray):
    """What `encode` gives. Its type tells `predict` not to encode it again."""


class Booster(lightgbm.Booster):
    """The trees of `model`, which must not learn any further."""

    def __init__(self, model: BaseSGT, output: int | None) -> None:
        stream = model._fitted()
        self._model, self._output, forest = model, output, stream.booster.forest
        self._categories, self._numbers = {}, {}
        for j in stream.schema.categorical:
            self._categories[j], self._numbers[j] = _number_categories(model, j)
        self._has_weights = forest.node_weights() is not None
        constants, values = stream.booster.constants_and_values(stream.settings.horizon)
        objective, outputs = _outputs(stream.settings, output)
        text = model_text(
            forest,
            constants,
            values,
            objective=objective,
            outputs=outputs,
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
        for j, (numbers, _) in self._numbers.items():
            bins = np.nan_to_num(table[:, j], nan=len(numbers)).astype(np.intp)
            found = np.append(numbers, -1)[bins]
            table[:, j] = np.where(found < 0, np.nan, found)
        return table.view(Encoded)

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
        if isinstance(data, str | os.PathLike | Encoded):
            return True
        if not (isinstance(data, np.ndarray) and data.dtype.kind in "biuf"):
            return False
        # An array of numbers is the user's own only if all columns can be numbers.
        listed = self._categories.values()
        has_text = any(isinstance(v, str) for one in listed for v in one[1:])
        return has_text or not listed or bool(self._model._fitted().schema.times)

    def __reduce__(self) -> tuple[Any, ...]:
        from sklip.trees import to_lightgbm

        # Through public names and saved formats alone. The text keeps any edit.
        export = partial(to_lightgbm, output=self._output)
        return export, (self._model,), {"text": self.model_to_string()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.model_from_string(state["text"])

    def __deepcopy__(self, *_: Any) -> Self:
        twin = type(self)(copy.copy(self._model), self._output)
        return twin.model_from_string(self.model_to_string())  # type: ignore[return-value]


def _outputs(settings: Settings, output: int | None) -> tuple[str, list[int | None]]:
    """Return the objective, and whose trees each output has; None is a logit of 0."""
    own: list[int | None] = [*range(settings.n_outputs)]
    n = len(own := own + [None] * (settings.n_columns - len(own)))
    if output is not None:
        return "regression", [([None, 0] if settings.n_classes == 2 else own)[output]]
    if settings.task == "classes":
        return f"multiclass num_class:{n}", own
    if settings.task == "labels":
        many = f"multiclassova num_class:{n}"
        return f"{many if n > 1 else 'binary'} sigmoid:1", own
    if settings.has_log_link and n > 1:
        raise ValueError(
            f"LightGBM cannot express several targets under loss={settings.loss!r}. "
            "Export the logarithm of each target, with output."
        )
    return str(settings.loss) if settings.has_log_link else "regression", own


def _number_categories(model: BaseSGT, j: int) -> tuple[list[Any], np.ndarray]:
    """Return column j's categories by number, and two numbers for each bin, or -1.

    `encode` gives the first. They differ for a category 0, which stands for itself too.
    """
    stream = model._fitted()
    known = {code: value for value, code in stream.schema.exported_codes(j).items()}
    codes = stream.booster.forest.bins.categories[j].tolist()
    bins = [b for b, code in enumerate(codes) if code in known]
    values, numbers = [known[codes[b]] for b in bins], np.full((2, len(codes)), -1)
    if all(type(v) is int and 0 <= v < _LARGEST_OWN_NUMBER for v in values):
        spare = max({0, *_NUMBERS_FOR_SHAP} - {*values}, default=0)
        numbers[:, bins] = [value or spare for value in values], values
        return list(range(max(values, default=-1) + 1)), numbers
    numbers[:, bins] = range(1, len(bins) + 1)
    return ["", *values], numbers  # Number 0 is left to the gap.
