"""Drawing classifier chains, and running them on no more neighbours than they need."""

import numpy as np
from scipy import sparse

from sklip._base.arrays import in_threads, row_blocks
from sklip._base.jit import kernel_array
from sklip._base.memory import check_memory
from sklip.multilabel._classifiers.chain_kernels import chain_votes
from sklip.multilabel._embeddings.cells import UNKNOWN, label_counts
from sklip.multilabel._search.search import Queries

_FIRST_DEPTH = 16  # times k
_GROWTH = 4
_BLOCK_STEPS = 2**28  # bounds a kernel call's work, so that Ctrl-C acts soon


def draw_chains(
    n_chains: int, labels: sparse.csr_array, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return each chain's order of the labels, and its copies of each training row."""
    n_rows, n_labels = labels.shape
    what = f"{n_chains:,} chains for {n_rows:,} rows and {n_labels:,} labels"
    check_memory(n_chains * (n_rows + 8 * n_labels), what, "Lower n_estimators.")
    orders = np.empty((n_chains, n_labels), dtype=np.int64)
    copies = np.empty((n_chains, n_rows), dtype=np.uint8)
    for chain in range(n_chains):
        orders[chain] = rng.permutation(n_labels)
        copies[chain] = np.bincount(rng.integers(n_rows, size=n_rows), minlength=n_rows)
    return orders, copies


def are_chains(orders: np.ndarray, copies: np.ndarray) -> bool:
    """Tell whether `draw_chains` could have given these; the kernels index by them."""
    are_orders = np.sort(orders) == np.arange(orders.shape[1])
    return bool(are_orders.all() and (copies.sum(axis=1) == copies.shape[1]).all())


def run_chains(
    queries: Queries,
    labels: sparse.csr_array,
    orders: np.ndarray,
    copies: np.ndarray,
    k: int,
    n_jobs: int | None,
) -> np.ndarray:
    """Return how many chains predict each label for each query.

    Most walks end early, so a query starts with a short list of neighbours, and gets a
    longer one only if a walk runs off its end.
    """
    orders, copies = kernel_array(orders, np.int64), kernel_array(copies, np.uint8)
    n_on, n_known = label_counts(labels)
    bits = _label_bits(labels == 1), ~_label_bits(labels == UNKNOWN), 2 * n_on > n_known
    chains = *bits, orders, copies
    n_candidates = int(queries.require(k).count_candidates().max())
    votes = np.empty((queries.size, labels.shape[1]), dtype=np.int32)

    def attempt(rows: np.ndarray) -> np.ndarray:
        keys, indices = queries.take(rows).ranked(depth)
        squares = keys if queries.search.ranks_squares else keys**2
        found = np.empty((len(rows), votes.shape[1]), dtype=np.int32)
        settled = np.empty(len(rows), dtype=bool)
        chain_votes(squares, indices, depth >= n_candidates, *chains, k, found, settled)
        votes[rows] = found
        return rows[~settled]

    waiting = np.arange(queries.size)
    depth = min(_FIRST_DEPTH * k, n_candidates)
    while len(waiting):
        # A rough count of a query's work: its walks, and the search before them.
        steps = depth * max(orders.size, 2**8) + 8 * queries.search.n_points
        blocks = [waiting[b] for b in row_blocks(len(waiting), steps, _BLOCK_STEPS)]
        waiting = np.concatenate(in_threads(attempt, blocks, n_jobs))
        depth = min(_GROWTH * depth, n_candidates)
    return votes


def _label_bits(labels: sparse.csr_array) -> np.ndarray:
    rows, columns = labels.tocoo().coords
    bits = np.zeros((labels.shape[0], (labels.shape[1] + 63) // 64), dtype=np.uint64)
    masks = np.uint64(1) << (columns % 64).astype(np.uint64)
    np.bitwise_or.at(bits, (rows, columns // 64), masks)
    return bits
