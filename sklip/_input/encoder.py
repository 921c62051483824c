"""The one encoder: from the reader's table to inputs of about unit size.

The first inputs are the numbers and times, each `squash((x - centre) / scale)`, or 0
for a gap. The others are flags. A category has one, and so have a column's gaps, once
they have come in a few rows. Rare and unseen categories count as gaps, so a column of
ids is one constant flag, in training and afterwards.
"""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from scipy import sparse

from sklip._base.arrays import entries, row_blocks, shift, to_csr, to_dense
from sklip._input.categories import N_CODES
from sklip._input.inputs import weighted_mask
from sklip._input.schema import Schema
from sklip._input.tables import BLOCK_VALUES, Table, read_table

#: No input is further from 0.
SQUASH_LIMIT = 3.0
# A column's centre is fixed after this many values, and its scale after as many that
# differ from the centre. Until then, a model has learned little from it.
_SETTLED = 200
# Values within this share of the centre differ from it only by rounding.
_ROUNDING = 1e-14
# The rows that a word needs for a measured scale, and a category or gap for a flag.
_ROWS_FOR_A_WORD, _ROWS_FOR_A_FLAG = 20, 3
_MOST_FLAGS, _MOST_WAITING = 2048, 4096
# A flag's key is its column times _KEYS, plus its category's code or _GAP.
_GAP, _KEYS = N_CODES, N_CODES + 1
_MOST_DENSE_VALUES = 2**24


def squash(z: Any) -> Any:
    """Leave small values nearly as they are, and keep all within `SQUASH_LIMIT`."""
    z = z.clip(-1e30, 1e30)  # An array, or a tensor.
    return z / (1 + (z / SQUASH_LIMIT) ** 2) ** 0.5


def has_only_numbers(table: Table, schema: Schema) -> bool:
    """Tell whether every cell of what `read_table` read was a plain number."""
    is_plain = schema.is_numeric and not schema.notations
    return is_plain and not np.isnan(entries(table)[0].min(initial=0))


@dataclass(frozen=True)
class Encoder:
    """A map from rows to `width` inputs. It is replaced, and never changed."""

    schema: Schema
    width: int
    #: The table's column behind each of the first inputs. A blank column has one too.
    columns: Annotated[np.ndarray, "numbers"]
    #: The median, and the distance from it of three quarters of the other values. That
    #: is near the interquartile range, but is 1 for a flag, however rare. It is
    #: infinite for a column that has not varied, whose input is always 0.
    centre: Annotated[np.ndarray, "numbers"]
    scale: Annotated[np.ndarray, "numbers"]
    #: The values so far of each input whose scale is not yet fixed.
    early: dict[int, np.ndarray]
    #: The last value of each counter, and infinity for the table's other columns. A
    #: counter holds only rising whole numbers, as ids and times do. Later values are
    #: capped at this one, since a model would only extrapolate noise to them.
    ceiling: np.ndarray
    #: The key of each flag. Inputs beyond these are spare, and 0.
    flags: np.ndarray
    #: The rows so far of the latest keys that have no flag.
    waiting: dict[int, int]

    @property
    def n_numbers(self) -> int:
        return len(self.columns)

    def flag_cells(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each flag's column, and its category's code, or NaN for the gaps."""
        columns, codes = np.divmod(self.flags, _KEYS)
        return columns, np.where(codes == _GAP, np.nan, codes)

    @property
    def n_unscaled(self) -> int:
        return self.n_numbers + len(self.flags)

    @classmethod
    def fit(
        cls, table: Table, schema: Schema, weights: Any = None, streaming: bool = False
    ) -> "Encoder":
        """Learn from a training set, or from the first chunk of a stream."""
        table = _weighted_rows(table, weights)
        columns = np.delete(np.arange(schema.n_features), schema.categorical)
        n, is_text = len(columns), schema.is_numeric and _is_like_text(table)
        scale, measured = np.full(n, np.inf), np.arange(n)
        if is_text:  # Most words are rare, and their largest value will do.
            words, scale = to_csr(table), np.zeros(n)
            np.fmax.at(scale, words.indices, np.abs(words.data))
            measured = np.flatnonzero(np.bincount(words.indices) >= _ROWS_FOR_A_WORD)
        early = dict.fromkeys(measured.tolist(), np.empty(0))
        ceiling = np.full(schema.n_features, np.inf)
        ceiling[columns] = -1
        scaling = columns, np.zeros(n), scale, early, ceiling
        new = cls(schema, n + _MOST_FLAGS, *scaling, np.empty(0, np.int64), {})
        new = new.after(table, schema)
        if is_text:
            new = replace(new, scale=_shared_scale(new.scale), early={})
        elif not streaming:  # Only a column that has not varied is left to later rows.
            unset = (k for k in new.early if new.scale[k] == np.inf)
            early = {k: new.early[k][:1].repeat(_SETTLED) for k in unset}
            # Every new row has a counter's largest input, so halve its effect.
            scale = new.scale * np.where(new.ceiling[columns] < np.inf, 2, 1)
            new = replace(new, scale=scale, early=early)
        # The width cannot grow, so leave room for the flags of later chunks.
        n_kinds = len(schema.categories) + len(schema.blank)
        n_spare = min(4 * n_kinds, 32)
        if streaming:
            for_categories = min(96 + 16 * n_kinds + len(new.flags) // 2, 1024)
            n_spare = min(n, 16) + for_categories * (n_kinds > 0)
        return replace(new, width=new.n_unscaled + n_spare)

    def after(self, table: Table, schema: Schema, weights: Any = None) -> "Encoder":
        """Return the encoder, of the same width, that has also seen a chunk."""
        new = self if schema is self.schema else replace(self, schema=schema)
        table = _weighted_rows(table, weights)
        return new._with_scales(table)._with_ceiling(table)._with_flags(table)

    def _with_ceiling(self, table: Table) -> "Encoder":
        if not len(rising := np.flatnonzero(self.ceiling < np.inf)):
            return self
        for rows in table[:8], table:  # A few rows rule out most columns.
            values = np.vstack([self.ceiling[rising], to_dense(rows[:, rising])])
            is_rising = ((values[1:] > values[:-1]) & (values[1:] % 1 == 0)).all(axis=0)
            rising, last = rising[is_rising], values[-1, is_rising]
        ceiling = np.full(len(self.ceiling), np.inf)
        ceiling[rising] = last
        return replace(self, ceiling=ceiling)

    def _capped(self, table: Table) -> Table:
        if self.ceiling.min() < np.inf:
            values, at = entries(table := table.astype(np.float64))
            np.minimum(values, self.ceiling[at], out=values)
        return table

    def _with_scales(self, table: Table) -> "Encoder":
        if not self.early:
            return self
        by_column = table if isinstance(table, np.ndarray) else table.tocsc()
        centre, scale, early = self.centre.copy(), self.scale.copy(), {}
        for k, seen in self.early.items():
            if (j := self.columns[k]) in self.schema.categories:  # It was blank.
                continue
            values = np.append(seen, _column_values(by_column, j))
            if len(seen) < _SETTLED and len(values):
                centre[k] = _quantile(values, 0.5)
            with np.errstate(over="ignore"):
                distances = np.abs(values - centre[k])
            is_off = distances > _ROUNDING * abs(centre[k])
            if n_off := np.count_nonzero(is_off):
                scale[k] = _quantile(distances[is_off], 0.75)
            if n_off < _SETTLED:
                early[k] = np.append(values[is_off], values[~is_off][:_SETTLED])
        return replace(self, centre=centre, scale=scale, early=early)

    def _with_flags(self, table: Table) -> "Encoder":
        room, new = self.width - self.n_unscaled, Counter[int]()
        row_size = table.shape[1] if isinstance(table, np.ndarray) else 1
        for rows in row_blocks(table.shape[0] if room else 0, row_size, BLOCK_VALUES):
            keys = self._keys(table[rows])[1]
            keys, sizes = np.unique(keys[self._find(keys) < 0], return_counts=True)
            new.update(dict(zip(keys.tolist(), sizes.tolist(), strict=True)))
        if not new:
            return self
        counts = Counter(self.waiting)
        counts.update(new)
        for key, count in list(new.items()):
            gap, is_rare = _gap_key(key), counts[key] < _ROWS_FOR_A_FLAG
            if key != gap and is_rare and gap not in self._inputs:
                counts[gap] += count
                new[gap] += count
        due = [key for key in new if counts[key] >= _ROWS_FOR_A_FLAG]
        due = sorted(due, key=lambda key: (-counts[key], key))[:room]
        for key in due:
            del counts[key]
        flags = np.append(self.flags, np.array(sorted(due), np.int64))
        waiting = dict(list(counts.items())[-_MOST_WAITING:])
        return replace(self, flags=flags, waiting=waiting)

    def read(self, estimator: Any, X: Any) -> Table:
        """Return the table of a user's `X`, learning nothing from it."""
        options: Any = {"learn": False, "compact": True, "categorical_features": None}
        return read_table(estimator, X, self.schema, **options)[0]

    def encode(self, table: Table) -> Table:
        """Return the float32 inputs: CSR if `table` is, or if that saves much room."""
        n_rows, n_columns = table.shape
        is_small = n_rows * self.width <= _MOST_DENSE_VALUES
        blocks = row_blocks(n_rows, n_columns, BLOCK_VALUES)
        if not isinstance(table, np.ndarray):
            # A column whose median is not 0 was half full already.
            centred: Any = shift(self._capped(table), self.centre)
            data = self._numbers(centred.data, self.scale[centred.indices])
            indices, starts = centred.indices.copy(), centred.indptr
            cells, inputs = self._flagged(centred)
            data[cells], indices[cells] = 1, inputs
        elif is_small or self.width <= 2 * n_columns:
            dense = np.zeros((n_rows, self.width), np.float32)
            for rows in blocks:
                dense[rows, : self.n_numbers] = self._dense_numbers(table[rows])
                cells, inputs = self._flagged(table[rows])
                dense[rows][cells // n_columns, inputs] = 1
            return dense
        else:  # Each cell gives one entry.
            index = np.int32 if table.size < 2**31 else np.int64
            data = np.zeros(table.shape, np.float32)
            indices = np.zeros(table.shape, index)
            starts = np.arange(0, table.size + 1, n_columns, dtype=index)
            indices[:, self.columns] = np.arange(self.n_numbers)
            for rows in blocks:
                data[rows, self.columns] = self._dense_numbers(table[rows])
                cells, inputs = self._flagged(table[rows])
                data[rows].flat[cells], indices[rows].flat[cells] = 1, inputs
        parts = data.ravel(), indices.ravel(), starts
        matrix = sparse.csr_array(parts, (n_rows, self.width))
        matrix.eliminate_zeros()
        matrix.sort_indices()
        return matrix

    def unscaled(self, table: Table) -> Table:
        """Return the numbers as they are, with the centre for a gap, and the flags.

        This is for a model that scales by itself, and learns no later rows.
        """
        table = self._capped(table)
        numbers = table[:, self.columns] if self.schema.categories else table
        if (is_gap := np.isnan(entries(numbers)[0])).any():
            values, at = entries(numbers := numbers.astype(np.float64))
            np.copyto(values, self.centre[at], where=is_gap)
        if not len(self.flags):
            return numbers
        flags = self.encode(table)[:, self.n_numbers : self.n_unscaled]
        if isinstance(flags, np.ndarray):
            return np.hstack([numbers, flags])
        return sparse.hstack([to_csr(numbers), flags], format="csr")

    def _dense_numbers(self, table: np.ndarray) -> np.ndarray:
        numbers = self._capped(table)[:, self.columns]
        with np.errstate(over="ignore"):
            return self._numbers(numbers - self.centre, self.scale)

    @staticmethod
    def _numbers(centred: np.ndarray, scale: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            inputs = squash(centred / scale).astype(np.float32)
        inputs[np.isnan(inputs)] = 0
        return inputs

    def _keys(self, table: Table) -> tuple[np.ndarray, np.ndarray]:
        """Return the flat positions of the gaps and categories, and their keys."""
        if not isinstance(table, np.ndarray):
            cells = np.flatnonzero(np.isnan(table.data))
            return cells, table.indices[cells].astype(np.int64) * _KEYS + _GAP
        is_coded = np.isnan(table)
        is_coded[:, self.schema.categorical] = True
        cells, codes = np.flatnonzero(is_coded), np.fmin(table[is_coded], _GAP)
        return cells, cells % table.shape[1] * _KEYS + codes.astype(np.int64)

    def _flagged(self, table: Table) -> tuple[np.ndarray, np.ndarray]:
        """Return the flat positions of the cells that set a flag, and its input."""
        cells, keys = self._keys(table)
        inputs = self._find(keys)
        inputs[inputs < 0] = self._find(_gap_key(keys[inputs < 0]))
        return cells[inputs >= 0], inputs[inputs >= 0]

    @cached_property
    def _inputs(self) -> dict[int, int]:
        return {key: i for i, key in enumerate(self.flags.tolist(), self.n_numbers)}

    def _find(self, keys: np.ndarray) -> np.ndarray:
        """Return the input of each key's flag, or -1."""
        distinct, positions = np.unique(keys, return_inverse=True)
        found = [self._inputs.get(key, -1) for key in distinct.tolist()]
        return np.array(found, np.intp)[positions]


def _gap_key(key: Any) -> Any:
    """Return the key of the gaps in the column that `key` belongs to."""
    return key - key % _KEYS + _GAP


def _weighted_rows(table: Table, weights: Any) -> Table:
    has_weight = weighted_mask(weights, table.shape[0])
    return table if has_weight.all() else table[has_weight]


def _column_values(table: Any, j: int) -> np.ndarray:
    """Return a column without its gaps, and of its zeros enough to keep its median."""
    if isinstance(table, np.ndarray):
        values = table[:, j]
    else:
        stored = table.data[table.indptr[j] : table.indptr[j + 1]]
        n_zeros = min(table.shape[0] - len(stored), len(stored) + _SETTLED)
        values = np.append(stored, np.zeros(n_zeros))
    return values[~np.isnan(values)]


def _quantile(values: np.ndarray, share: float) -> float:
    rank = int(share * (len(values) - 1))  # One of the values, as suits a flag.
    return np.partition(values, rank)[rank]


def _is_like_text(table: Table) -> bool:
    n_nonzero = np.count_nonzero(entries(table)[0])
    return table.shape[1] >= 500 and n_nonzero < 0.1 * table.shape[0] * table.shape[1]


def _shared_scale(scale: np.ndarray) -> np.ndarray:
    """Give words, also those yet to come, one scale, which keeps weights such as IDF.

    A column in quite another unit, such as a price beside them, keeps its own.
    """
    is_known = (scale > 0) & (scale < np.inf)
    usual = np.median(scale[is_known]) if is_known.any() else 1.0
    is_apart = is_known & ((scale < usual / 10) | (scale / 10 > usual))
    return np.where(is_apart, scale, usual)
