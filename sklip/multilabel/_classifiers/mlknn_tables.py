"""MLkNN's tables: counting them, reading them, and smoothing them across labels.

Most cells of a rare label's table hold a few rows or none. A constant added to each
says that its votes tell little, when the other labels show how much they tell. So a
label's log odds at j votes are fitted in three stages, each a penalised correction to
the last: a line for all labels, a line for the label, and a value for the cell.
"""

import numpy as np
from scipy import sparse
from scipy.special import expit, logit

from sklip._base.arrays import row_blocks
from sklip.multilabel._classifiers.votes import where_known
from sklip.multilabel._embeddings.cells import label_counts

# The precisions of the Gaussian priors on the corrections.
_SHARED_PENALTY = np.array([1.0, 1.0, 1.0])
_LABEL_PENALTY = np.array([4.0, 16.0])
_CELL_PENALTY = np.array([25.0])


def count_cells(
    votes: sparse.csr_array, labels: sparse.csr_array, k: int
) -> np.ndarray:
    """Return how many rows without and with each label have 0, 1, ..., k votes for it.

    A weighted vote is shared between the whole numbers on either side.
    """
    counts = np.zeros((labels.shape[1], 2, k + 1))
    for rows in row_blocks(labels.shape[0], 8 * k):
        cells = labels[rows]
        block, (n_on, n_known) = where_known(votes[rows], cells), label_counts(cells)
        of_all = _histograms(block, n_known, k)
        of_on = _histograms(block * (cells == 1), n_on, k)
        counts += np.stack([of_all - of_on, of_on], axis=1).clip(0)
    return counts


def _histograms(votes: sparse.csr_array, total: np.ndarray, k: int) -> np.ndarray:
    whole, rest = _split(votes.data, k)
    cells = votes.indices.astype(np.int64) * (k + 1) + whole
    size = votes.shape[1] * (k + 1)
    counts = np.bincount(cells, 1 - rest, size) + np.bincount(cells + 1, rest, size)
    counts = counts.reshape(-1, k + 1)
    counts[:, 0] = total - counts[:, 1:].sum(axis=1)
    return counts


def _split(votes: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a whole number of votes below k, and the rest, which is at most 1."""
    whole = np.minimum(votes.astype(np.int64), k - 1)
    return whole, np.minimum(votes - whole, 1)


def bayes_table(prior: np.ndarray, likelihood: np.ndarray) -> np.ndarray:
    """Return each label's probability at each whole number of votes."""
    off, on = (1 - prior[:, None]) * likelihood[:, 0], prior[:, None] * likelihood[:, 1]
    return np.asfortranarray(on / (on + off))  # Every query reads the first column.


def posterior(votes: sparse.csr_array, table: np.ndarray) -> np.ndarray:
    """Return each label's probability, interpolated between whole numbers of votes."""
    cells = votes.tocoo()
    proba = np.tile(table[:, 0], (votes.shape[0], 1))
    whole, rest = _split(cells.data, table.shape[1] - 1)
    below, above = table[cells.col, whole], table[cells.col, whole + 1]
    proba[cells.coords] = (1 - rest) * below + rest * above
    return proba


def smooth_tables(counts: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Return positive expected counts, for counts of shape (n_labels, 2, n_votes + 1).

    Each number of votes keeps its rows and gains one; only their division into rows
    without and with the label is smoothed.
    """
    n_cells = counts.shape[2]
    on, total = counts[:, 1], counts.sum(axis=1)
    log_odds = np.tile(logit(prior)[:, None], n_cells)
    # What the votes add to the prior's log odds, if their share is taken as it is.
    shift = logit((np.arange(n_cells) + prior[:, None]) / n_cells) - log_odds
    features = np.stack([np.ones_like(shift), shift, log_odds], axis=2)
    for n_groups, penalty in (
        (1, _SHARED_PENALTY),
        (len(prior), _LABEL_PENALTY),
        (on.size, _CELL_PENALTY),
    ):
        log_odds = fit_log_odds(
            features[:, :, : len(penalty)].reshape(n_groups, -1, len(penalty)),
            log_odds.reshape(n_groups, -1),
            on.reshape(n_groups, -1),
            total.reshape(n_groups, -1),
            penalty,
        ).reshape(on.shape)
    return expit(np.stack([-log_odds, log_odds], axis=1)) * (total[:, None] + 1)


def fit_log_odds(
    features: np.ndarray,
    offset: np.ndarray,
    on: np.ndarray,
    total: np.ndarray,
    penalty: np.ndarray,
) -> np.ndarray:
    """Return `offset` plus a penalised binomial regression, for each group at once.

    `features` has shape (n_groups, n_cells, len(penalty)).
    """
    weights = np.zeros((len(features), len(penalty)))
    log_odds = offset.copy()
    for _ in range(100):
        proba = expit(log_odds)
        gradient = np.einsum("gcf,gc->gf", features, total * proba - on)
        gradient += penalty * weights
        curvature = total * proba * (1 - proba)
        hessian = np.einsum("gcf,gc,gce->gfe", features, curvature, features)
        step = np.linalg.solve(hessian + np.diag(penalty), gradient[..., None])[..., 0]
        change = np.einsum("gcf,gf->gc", features, step)
        # Newton's step, cut to this length, always lowers a logistic loss.
        largest = np.abs(change).max(axis=1, keepdims=True).clip(1e-12)
        damping = np.log1p(largest) / largest
        weights -= damping * step
        log_odds -= damping * change
        if largest.max() < 1e-8:
            break
    return log_odds
