"""Which stored point stands for each training row: copies of a row share one.

So a row votes once however often it was given, and is never its own held-out
neighbour. The rows can be told from the points again, which lets a stream judge its
copies anew as it grows.
"""

import hashlib
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.utils import check_array

from sklip._base.arrays import Matrix, to_csr
from sklip._base.plain import damaged
from sklip._input import frames
from sklip._input.groups import check_groups, find_copies
from sklip._input.row_hashes import column_agreement, row_ids


@dataclass(frozen=True)
class Rows:
    """The training rows that are kept, the oldest first."""

    #: Each row's point.
    places: Annotated[np.ndarray, "rows"]
    #: A hash of each row's group, or a negative number of its own if it has none.
    groups: Annotated[np.ndarray | None, "rows"] = None
    #: For an embedding, whose input is not stored: a hash of each row of that input,
    #: and the chance that two unrelated rows are equal.
    ids: Annotated[np.ndarray | None, "rows"] = None
    chance: float = 0.0

    def check_loaded(self) -> None:
        if not np.array_equal(np.unique(self.places), np.arange(self.n_points)):
            raise damaged("Rows", "a stored point has no row")

    @property
    def n_points(self) -> int:
        return int(self.places.max(initial=-1)) + 1

    def first(self) -> np.ndarray:
        """Return each point's oldest row."""
        return np.unique(self.places, return_index=True)[1]

    def point_groups(self) -> np.ndarray | None:
        """Return each point's group, which is that of its oldest row."""
        return None if self.groups is None else self.groups[self.first()]

    def n_candidates(self) -> int:
        """Return the fewest points that are left when one, or its group, is out."""
        if (groups := self.point_groups()) is None:
            return self.n_points - 1
        return len(groups) - int(np.unique(groups, return_counts=True)[1].max())

    def extended(
        self, n_new: int, groups: np.ndarray | None, ids: np.ndarray | None
    ) -> "Rows":
        """Return these rows and new ones, each with a point of its own."""
        if groups is not None or self.groups is not None:
            old = (
                -1 - np.arange(len(self.places)) if self.groups is None else self.groups
            )
            own = old.min(initial=0) - 1 - np.arange(n_new)
            groups = np.concatenate([old, own if groups is None else groups])
        if ids is not None and self.ids is not None:
            ids = np.concatenate([self.ids, ids])
        places = np.concatenate([self.places, self.n_points + np.arange(n_new)])
        return Rows(places, groups, ids, self.chance)

    def last(self, n_rows: int) -> tuple["Rows", np.ndarray]:
        """Return the latest rows, and which of the points they need."""
        kept, places = np.unique(self.places[-n_rows:], return_inverse=True)
        groups, ids = (a if a is None else a[-n_rows:] for a in (self.groups, self.ids))
        return Rows(places, groups, ids, self.chance), kept

    def merged(self, copies: np.ndarray | None) -> tuple["Rows", np.ndarray]:
        """Return the rows with one point for each code in `copies`, and its source."""
        if copies is None:
            return replace(self, places=np.arange(len(self.places))), self.places
        first, places = np.unique(copies, return_inverse=True)
        return replace(self, places=places), self.places[first]

    def with_known_copies(self, labels: sparse.csr_array, n_new: int) -> "Rows":
        """Give each new row whose id shows it to be a copy the point of its original.

        Only `last` then numbers the points without gaps.
        """
        assert self.ids is not None
        # As bytes, since a float cannot hold a hash.
        ids = self.ids.view(np.uint8).reshape(-1, 8)
        if (copies := find_copies(ids, labels[self.places])) is None:
            return self
        # The hashes hide how likely rows are to coincide, which `find_copies` weighs.
        by_chance = -math.expm1(-len(ids) * self.chance)
        if np.mean(np.bincount(copies)[copies] > 1) <= 2 * by_chance:
            return self
        places = self.places.copy()
        places[-n_new:] = places[copies[-n_new:]]
        return replace(self, places=places)


def take(X: Matrix, rows: np.ndarray) -> Matrix:
    """Return `X[rows]`, without a copy if that is all of `X`."""
    return X if np.array_equal(rows, np.arange(X.shape[0])) else X[rows]


def group_ids(groups: Any, n_rows: int) -> np.ndarray | None:
    """Return a hash of each row's group, which is the same in every chunk."""
    if (codes := check_groups(groups, n_rows)) is None:
        return None
    values = np.asarray(frames.for_numpy(groups), object).reshape(n_rows)
    names = values[np.unique(codes, return_index=True)[1]]
    # A column of integers becomes one of floats in some chunks of a file.
    return _hashes(str(name).removesuffix(".0") for name in names)[codes]


def input_ids(X: Any) -> tuple[np.ndarray, Matrix]:
    """Return a hash of each row of an embedding's input, and the rows as numbers."""
    options = {"accept_sparse": "csr", "ensure_all_finite": False, "allow_nd": True}
    try:
        rows = check_array(X, dtype=np.float64, **options)
    except (TypeError, ValueError):  # Texts, or a table with some: count the words.
        texts = list(map(repr, np.asarray(X, dtype=object).tolist()))
        words = HashingVectorizer(token_pattern=r"\w+", n_features=2**16, norm=None)
        return _hashes(texts), to_csr(words.transform(texts))
    rows = to_csr(rows) if sparse.issparse(rows) else rows.reshape(len(rows), -1)
    return row_ids(rows).view(np.int64), rows


def first_rows(X: Any, groups: np.ndarray | None) -> Rows:
    """Return the rows of an embedding's first input, each with a point of its own."""
    ids, numbers = input_ids(X)
    chance = float(column_agreement(numbers).prod())
    return Rows(np.arange(len(ids)), groups, ids, chance)


def _hashes(texts: Iterable[str]) -> np.ndarray:
    """Return non-negative hashes; those of `hash` would differ between processes."""
    parts = (hashlib.sha256(t.encode(errors="replace")).digest()[:8] for t in texts)
    return np.frombuffer(b"".join(parts), "<i8") & np.iinfo(np.int64).max
