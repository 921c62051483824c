"""The vote of an ensemble of nearest-neighbour classifier chains.

A link's squared distance is the features' plus the number of earlier labels on which a
training row differs from the chain's predictions. That total only grows along a chain
and is never below its feature part. So a link starts from the last link's neighbours,
walks the rows in order of feature distance, and stops at the first row whose feature
part alone exceeds the k-th best total.

Labels are bits of uint64 words: label l is bit l % 64 of word l // 64. A label that
a row has not `known` is no mismatch and no vote. If none knows it, `is_usual` decides.
"""

import numpy as np

from sklip._base.jit import jit

_ONE = np.uint64(1)


@jit(inline="always")
def _count_bits(x: np.uint64) -> np.int64:
    # LLVM turns this sequence into one instruction.
    x = x - ((x >> _ONE) & np.uint64(0x5555555555555555))
    pairs = np.uint64(0x3333333333333333)
    x = (x & pairs) + ((x >> np.uint64(2)) & pairs)
    x = (x + (x >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return np.int64((x * np.uint64(0x0101010101010101)) >> np.uint64(56))


@jit(inline="always")
def _worst_slot(totals: np.ndarray, members: np.ndarray, rows: np.ndarray) -> int:
    worst = 0
    for slot in range(1, len(members)):
        if totals[slot] > totals[worst] or (
            totals[slot] == totals[worst] and rows[members[slot]] > rows[members[worst]]
        ):
            worst = slot
    return worst


@jit
def _run_chain(
    squares: np.ndarray,
    rows: np.ndarray,
    bits: np.ndarray,
    known: np.ndarray,
    is_usual: np.ndarray,
    order: np.ndarray,
    k: int,
    farthest: float,
    votes: np.ndarray,
) -> bool:
    """Add one chain's predictions to `votes`; fail if a walk passes `farthest`.

    `squares` and `rows` list the chain's sample, nearest first, with its repeats.
    """
    members, totals = np.arange(k), squares[:k].copy()
    is_member = np.zeros(len(rows), dtype=np.bool_)
    is_member[:k] = True
    n_words = bits.shape[1]
    done = np.zeros(n_words, dtype=np.uint64)
    predicted = np.zeros(n_words, dtype=np.uint64)
    mismatches = np.zeros(k, dtype=np.int64)
    changed = False
    for label in order:
        if changed:
            worst = _worst_slot(totals, members, rows)
            limit = totals[worst]
            for place in range(len(rows)):
                if squares[place] > limit:
                    break
                row, n_wrong = rows[place], np.int64(0)
                for w in range(n_words):
                    counted = done[w] & known[row, w]
                    n_wrong += _count_bits((bits[row, w] ^ predicted[w]) & counted)
                total = squares[place] + n_wrong
                if total > limit or is_member[place]:
                    continue
                if total < limit or row < rows[members[worst]]:
                    is_member[members[worst]], is_member[place] = False, True
                    members[worst], totals[worst] = place, total
                    mismatches[worst] = n_wrong
                    worst = _worst_slot(totals, members, rows)
                    limit = totals[worst]
            if limit >= farthest:
                return False

        word, bit = label >> 6, _ONE << np.uint64(label & 63)
        n_on = n_known = 0
        for member in members:
            n_on += (bits[rows[member], word] & bit) != 0
            n_known += (known[rows[member], word] & bit) != 0
        done[word] |= bit
        is_predicted = 2 * n_on >= n_known if n_known else is_usual[label]
        if is_predicted:
            predicted[word] |= bit
            votes[label] += 1
        # After a unanimous vote, the neighbours' totals stand and no other has fallen.
        changed = 0 < n_on < n_known
        if changed:
            for slot in range(k):
                place = members[slot]
                is_on = (bits[rows[place], word] & bit) != 0
                is_known = (known[rows[place], word] & bit) != 0
                mismatches[slot] += is_known and is_on != is_predicted
                totals[slot] = squares[place] + mismatches[slot]
    return True


@jit
def chain_votes(
    squares: np.ndarray,
    indices: np.ndarray,
    is_complete: bool,
    bits: np.ndarray,
    known: np.ndarray,
    is_usual: np.ndarray,
    orders: np.ndarray,
    copies: np.ndarray,
    k: int,
    votes: np.ndarray,
    settled: np.ndarray,
) -> None:
    """Write how many chains predict each label, and which queries are settled.

    `squares` and `indices` list each query's nearest rows in order: all of them if
    `is_complete`. A query is not settled if a row beyond its list could have mattered.
    `copies[c, i]` is how often chain c's sample holds row i.
    """
    n_queries, depth = indices.shape
    votes[:] = 0
    settled[:] = True
    # A sample's size is the number of training rows; the rest is room for a spare copy.
    sample_squares = np.empty(copies.shape[1] + 2)
    sample_rows = np.empty(copies.shape[1] + 2, dtype=np.uint32)
    for i in range(n_queries):
        # No total reaches NaN, not even an infinite one.
        farthest = np.nan if is_complete else squares[i, depth - 1]
        for chain in range(len(orders)):
            size = 0
            for place in range(depth):
                row, square = indices[i, place], squares[i, place]
                if square == np.inf:  # Not in a sparse graph, held out or undefined.
                    break
                n_copies = int(copies[chain, row])
                # Writing two copies regardless spares a branch that is hard to predict.
                for copy in range(size, size + max(2, n_copies)):
                    sample_squares[copy], sample_rows[copy] = square, row
                size += n_copies
            if size < k and not is_complete:
                settled[i] = False
            elif size:
                settled[i] = _run_chain(
                    sample_squares[:size],
                    sample_rows[:size],
                    bits,
                    known,
                    is_usual,
                    orders[chain],
                    min(k, size),
                    farthest,
                    votes[i],
                )
            if not settled[i]:
                break
