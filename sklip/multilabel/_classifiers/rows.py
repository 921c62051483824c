"""Which training rows are copies of older ones, and which share a group."""

import hashlib
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.utils import check_array

from sklip._base.arrays import Matrix, to_csr
from sklip._input.groups import match_copies
from sklip._input.row_hashes import column_agreement, row_ids, spread_rows
from sklip.multilabel._embeddings.cells import UNKNOWN
from sklip.multilabel._search.search import COPY

# Collected tables often hold a few records twice, and new rows will repeat them too.
_NATURAL_SHARE = 0.02
_SAMPLE_CELLS, _SAMPLE_ROWS = 4096, 64


@dataclass(frozen=True)
class Rows:
    """A hash and a group for each training row, the oldest first."""

    ids: Annotated[np.ndarray, "rows"]
    groups: Annotated[np.ndarray | None, "rows"] = None
    #: For an embedding's input, which is not stored: the chance that two rows coincide.
    chance: float | None = None

    def extended(self, ids: np.ndarray) -> "Rows":
        """Return these rows and new ones, each in a group of its own."""
        if (groups := self.groups) is not None:
            groups = np.r_[groups, groups.max() + 1 + np.arange(len(ids))]
        return Rows(np.concatenate([self.ids, ids]), groups, self.chance)

    def last(self, n_rows: int) -> "Rows":
        groups = None if self.groups is None else self.groups[-n_rows:]
        return Rows(self.ids[-n_rows:], groups, self.chance)

    def search_groups(
        self, points: Any, labels: sparse.csr_array, known_from: np.ndarray
    ) -> np.ndarray | None:
        """Return `Search.groups`. These rows are the last of `points` and `labels`."""
        n_rows = len(self.ids)
        if np.count_nonzero(np.diff(np.sort(self.ids)) == 0) <= _NATURAL_SHARE * n_rows:
            return self.groups

        def agreement(rows: Any) -> np.ndarray:
            if self.chance is not None:
                return np.array([self.chance])
            # A stream asks with each chunk, so a sample has to do.
            rows = np.arange(-n_rows, 0)[rows]
            most = max(_SAMPLE_CELLS // points.shape[1], _SAMPLE_ROWS)
            return column_agreement(points[rows[spread_rows(len(rows), most)]])

        has_gaps = known_from.any() or UNKNOWN in labels.data
        if known_from.any():  # A row that knows more labels is no copy.
            n_known = np.sort(known_from).searchsorted(range(labels.shape[0]), "right")
            labels = sparse.hstack([labels, n_known[:, None]], format="csr")
        groups = copies = match_copies(self.ids, labels[-n_rows:], agreement)
        if has_gaps:  # A row that is sent again with other cells forms a group.
            alike = match_copies(self.ids, np.zeros(n_rows), agreement)
            groups = copies if alike is None else alike
        groups = groups if self.groups is None else self.groups
        if copies is None or groups is None:
            return groups
        return np.where(copies == np.arange(n_rows), groups, COPY)


def read_input(X: Any) -> tuple[np.ndarray, Matrix]:
    """Return a hash of each row of an embedding's input, and the rows as numbers."""
    options = {"accept_sparse": "csr", "ensure_all_finite": False, "allow_nd": True}
    try:
        rows = check_array(X, dtype=np.float64, **options)
    except (TypeError, ValueError):  # Texts, or a table with some: count the words.
        texts = list(map(repr, np.asarray(X, dtype=object).tolist()))
        words = HashingVectorizer(token_pattern=r"\w+", n_features=2**16, norm=None)
        # The results of `hash` would differ between processes.
        ids = b"".join(hashlib.sha256(text.encode()).digest()[:8] for text in texts)
        return np.frombuffer(ids, np.uint64), to_csr(words.transform(texts))
    rows = to_csr(rows) if sparse.issparse(rows) else rows.reshape(len(rows), -1)
    return row_ids(rows), rows
