"""Kernels that find the best change to a leaf, and test it.

The method is that of Gouk, Pfahringer and Frank, "Stochastic Gradient Trees" (2019). A
child with weight W and sums G, H takes the step v = -G / (H + l2 W), which changes the
loss by S = v G + v^2 H / 2.
"""

import numpy as np

from sklip._base.jit import jit
from sklip._sgt.forest.records import (
    GG,
    GH,
    HH,
    MULTIWAY,
    SUBSET,
    THRESHOLD,
    WEIGHT,
    G,
    H,
)

# A candidate must win by this share, so that rounding cannot break a tie.
_MARGIN = 1e-6
# A bin recovered by subtraction is empty below this share of the leaf's weight.
_EMPTY = 1e-10
_TINY = 1e-300
# A running mean has fallen behind if its residuals add up to so many standard errors.
_BEHIND = 4.0
# A split is plain to see if it explains this share of the squared gradients.
_EXPLAINED, _FEWEST_ROWS = 0.8, 30


@jit
def _step(w: float, g: float, h: float, l2: float) -> float:
    curvature = h + l2 * w
    return -g / curvature if curvature > _TINY else 0.0


@jit
def _change(w: float, g: float, h: float, l2: float) -> float:
    v = _step(w, g, h, l2)
    return v * (g + 0.5 * v * h)


@jit
def _draw(node: int, clock: int, feature: int) -> float:
    """Return a number in [0, 1) that looks random but depends only on the arguments.

    A generator's draws would depend on how the trees are shared among threads.
    """
    mix = np.uint64(0x9E3779B97F4A7C15)
    bits = np.uint64(0)
    for part in (np.uint64(node), np.uint64(clock), np.uint64(feature)):
        bits = (bits + part + np.uint64(1)) * mix
        bits ^= bits >> np.uint64(32)
    return ((bits * mix) >> np.uint64(11)) * 2.0**-53


@jit
def _beats(score: float, best: float) -> bool:
    return score < best - _MARGIN * abs(best)


@jit(forceinline=True)
def _filled_bins(
    cells: np.ndarray, skipped: int, sums: np.ndarray, order: np.ndarray
) -> int:
    """Recover the skipped bin, and list the value bins that hold rows."""
    n_sums, least = cells.shape[1], _EMPTY * sums[WEIGHT]
    for s in range(n_sums):
        cells[skipped, s] = 0.0
    n, w, g, h = 0, sums[WEIGHT], sums[G], sums[H]
    for b in range(len(cells)):
        w, g = w - cells[b, WEIGHT], g - cells[b, G]
        h -= cells[b, H] if n_sums > H else 0.0
    if w > least:
        cells[skipped, WEIGHT], cells[skipped, G] = w, g
        if n_sums > H:
            cells[skipped, H] = h
    for b in range(len(cells) - 1):
        order[np.uint64(n)] = b
        n += cells[b, WEIGHT] > 0
    return n


@jit
def _sort_categories(cells: np.ndarray, order: np.ndarray, n: int, l2: float) -> None:
    """Sort bins by their step. Insertion is stable, and quick for so few."""
    keys = np.empty(n, dtype=np.float32)  # rounded, so that equal steps tie
    for k in range(n):
        b = order[k]
        h = cells[b, H] if cells.shape[1] > H else 0.0
        key, at = np.float32(_step(cells[b, WEIGHT], cells[b, G], h, l2)), k
        while at > 0 and keys[at - 1] > key:
            keys[at], order[at] = keys[at - 1], order[at - 1]
            at -= 1
        keys[at], order[at] = key, b


@jit(forceinline=True)
def _scan(
    cells: np.ndarray,
    order: np.ndarray,
    n: int,
    sums: np.ndarray,
    params: np.void,
    bar: float,
    stride: float,
    phase: float,
) -> tuple[float, int, int]:
    """Return S, the bins on the left and the side for missing values of the best split.

    Only splits with S below `bar` count. One is tried every `stride` bins from `phase`
    times that on, and the one of missing values against the rest.
    """
    l2, second_order = params["l2"], cells.shape[1] > H
    least = max(params["min_leaf_weight"], _EMPTY * sums[WEIGHT])
    total_w, total_g, total_h = sums[WEIGHT], sums[G], sums[H]
    best, n_left, missing = 0.0, 0, 0
    last = len(cells) - 1
    has_missing = cells[last, WEIGHT] > 0
    # Missing values go right, and then, if there are any, left.
    for side in range(1, -1 if has_missing else 0, -1):
        w = g = h = 0.0
        if side == 0:
            w, g = cells[last, WEIGHT], cells[last, G]
            h = cells[last, H] if second_order else 0.0
        next_try = stride * phase
        for k in range(n):
            b = order[k]
            w, g = w + cells[b, WEIGHT], g + cells[b, G]
            h += cells[b, H] if second_order else 0.0
            if k + 1 <= next_try and k + 1 < n:
                continue
            next_try += stride
            if w < least or total_w - w < least:
                continue
            score = _change(w, g, h, l2)
            score += _change(total_w - w, total_g - g, total_h - h, l2)
            if score < bar:
                best, bar, n_left = score, score * (1 + _MARGIN), k + 1
                missing = side if has_missing else int(w < (0.5 - _MARGIN) * total_w)
    return best, n_left, missing


@jit(forceinline=True)
def _score_feature(
    cells: np.ndarray,
    skipped: int,
    is_categorical: bool,
    sums: np.ndarray,
    params: np.void,
    leaf_cost: float,
    repeats: float,
    to_beat: float,
    draw: float,
    order: np.ndarray,
) -> tuple[float, float, int, int, int]:
    """Return S, the cost, the filled bins, those on the left, and the missing side."""
    n, l2 = _filled_bins(cells, skipped, sums, order), params["l2"]
    if is_categorical and params["multiway"]:
        score = 0.0
        for b in range(len(cells)):
            h = cells[b, H] if cells.shape[1] > H else 0.0
            score += _change(cells[b, WEIGHT], cells[b, G], h, l2)
        n_filled = n + (cells[len(cells) - 1, WEIGHT] > 0)
        score = score if n_filled > 1 else 0.0
        return score, n_filled * leaf_cost, n, 0, len(cells) - 1
    cost = 2 * leaf_cost
    if is_categorical:
        _sort_categories(cells, order, n, l2)
        # Sorting n categories of pure noise gains about (n - 2) / pi times this much.
        noise = -_step(sums[WEIGHT], sums[GG], sums[H], l2)
        cost += params["category_cost"] * max(n - 2, 0) * noise * repeats
    stride = 1.0 if is_categorical else max((n - 1) / params["n_thresholds"], 1.0)
    bar = to_beat - cost
    score, n_left, missing = _scan(cells, order, n, sums, params, bar, stride, draw)
    return score, cost, n, n_left, missing


@jit
def _describe(
    change: np.void,
    cells: np.ndarray,
    upper: np.ndarray,
    order: np.ndarray,
    n: int,
    n_left: int,
    child_of: np.ndarray,
) -> None:
    """Complete the test in `change`, and give the child of each bin."""
    for b in range(len(cells)):
        child_of[b] = b if change["kind"] == MULTIWAY else change["missing"]
    if change["kind"] == MULTIWAY:
        change["n_children"] = len(cells)
        return
    change["n_children"] = 2
    for k in range(n):
        b, child = order[k], int(k >= n_left)
        child_of[b] = child
        if change["kind"] == SUBSET and child != change["missing"]:
            change["members"][b >> 3] |= 1 << (b & 7)
    if change["kind"] == THRESHOLD:
        change["threshold"] = np.inf
        if n_left < n:  # The middle of the run of empty bins between the two sides.
            change["threshold"] = upper[(order[n_left - 1] + order[n_left] - 1) // 2]


@jit
def _sum_children(
    cells: np.ndarray, skipped: int, child_of: np.ndarray, children: np.ndarray
) -> None:
    """Share out the sums in `children[0]`; the skipped bin's child keeps the rest."""
    rest = child_of[skipped]
    for s in range(6):
        total = children[0, s]
        for c in range(len(children)):
            children[c, s] = 0.0
        for b in range(len(cells)):
            if s < cells.shape[1] and child_of[b] != rest:
                children[child_of[b], s] += cells[b, s]
                total -= cells[b, s]
        children[rest, s] = total
    is_empty = len(children) > 2 and not cells[skipped, WEIGHT]
    if is_empty or children[rest, WEIGHT] <= 0:  # What is left is rounding error.
        for s in range(6):
            children[rest, s] = 0.0


@jit
def _is_significant(
    children: np.ndarray, l2: float, cost: float, n: int, repeats: float, t: np.ndarray
) -> bool:
    """Test that the mean change of the loss is below zero, on n / `repeats` rows.

    `t[k]` is Student's quantile at k degrees of freedom, and `t[0]` its limit.
    """
    total = squares = 0.0
    for c in range(len(children)):
        v = _step(children[c, WEIGHT], children[c, G], children[c, H], l2)
        total += v * (children[c, G] + 0.5 * v * children[c, H])
        squares += v * v * (children[c, GG] + v * children[c, GH])
        squares += v**4 * children[c, HH] / 4
    freedom, last = int(n / repeats) - 1, len(t) - 1
    if freedom < 1 or not total + cost < 0:
        return False
    beyond = t[0] + (t[last] - t[0]) * last / freedom  # It nears the limit as 1 / k.
    critical = t[freedom] if freedom <= last else beyond
    variance = max(squares - total * total / n, 0.0) / (n - 1)
    return (total + cost) / n < critical * np.sqrt(variance * repeats / n)


@jit
def _centre(children: np.ndarray, sums: np.ndarray) -> None:
    """Take the leaf's own step out of the children's sums: only contrasts remain."""
    v = _step(sums[WEIGHT], sums[G], sums[H], 0.0)
    for c in range(len(children)):
        children[c, G] += v * children[c, H]
        children[c, GG] += v * (2 * children[c, GH] + v * children[c, HH])


@jit
def _explains_most(children: np.ndarray, n: int, weight: float, repeats: float) -> bool:
    """Tell whether a split removes nearly all error, with no child of a single row.

    Chance hardly ever parts just the rows with large errors from the rest. The t-test
    would wait for seven of them, however large they are.
    """
    total = explained = 0.0
    for c in range(len(children)):
        effective = children[c, H] ** 2 / (children[c, HH] + _TINY)
        if effective < 1.5 * repeats:
            return False
        total += children[c, GG]
        size = max(effective, n * children[c, WEIGHT] / weight)
        explained += children[c, G] ** 2 / size
    return n >= _FEWEST_ROWS and explained > _EXPLAINED * total


@jit
def propose(
    due: np.ndarray,
    stats: np.ndarray,
    histograms: np.ndarray,
    layout: tuple[np.ndarray, ...],
    group_size: int,
    record: np.ndarray,
    t_quantiles: np.ndarray,
    clock: int,
    noise: np.ndarray,
    changes: np.ndarray,
    proposed: np.ndarray,
) -> int:
    """Test each due leaf; list the changes that pass and return how many there are.

    `changes` comes zeroed. `proposed[k, c]` gets the CHILD c of change k. `noise` is
    as in `Forest.update`.
    """
    features, start, upper, skipped, is_categorical, first_cells = layout
    params, n_changes = record[0], 0
    order, child_of = np.empty(256, dtype=np.uint32), np.empty(256, dtype=np.uint32)
    children, l2 = np.empty((256, 6)), params["l2"]
    sums, grace_period = np.empty(6), params["grace_period"]
    for node in due:
        leaf, change = stats[node], changes[n_changes]
        for s in range(6):
            sums[s] = children[0, s] = leaf["sums"][s]
        age = clock - leaf["since"]
        repeats = max(1.0, age / params["horizon"])
        unit = sums[WEIGHT] / leaf["count"]
        if params["relative_cost"]:
            curvature = sums[H] if sums[H] > _TINY else l2 * sums[WEIGHT] + _TINY
            unit = sums[GG] / curvature
        leaf_cost = params["split_cost"] * unit * repeats
        own = first_cells[leaf["tree"] // group_size]
        unsplit = _change(sums[WEIGHT], sums[G], sums[H], l2)
        best, best_cost, winner, n_children = unsplit, 0.0, -1, 1
        # One more turn repeats the winner, to restore its order of bins.
        for turn in range(len(own) + 1 if leaf["slot"] >= 0 else 0):
            j = turn if turn < len(own) else winner
            if j < 0 or own[j] < 0:
                continue
            draw = _draw(node, clock, j) / params["scan_share"]
            if draw >= 1:
                continue
            n_cells = start[j + 1] - start[j] + 1
            cells = histograms[leaf["slot"], own[j] : own[j] + n_cells]
            score, cost, n, n_left, missing = _score_feature(
                cells,
                skipped[j],
                is_categorical[j],
                sums,
                params,
                leaf_cost,
                repeats,
                best if turn < len(own) else unsplit,
                draw,
                order,
            )
            if turn == len(own):
                kind = MULTIWAY if params["multiway"] else SUBSET
                change["kind"] = kind if is_categorical[j] else THRESHOLD
                change["feature"], change["missing"] = features[j], missing
                _describe(change, cells, upper[start[j] :], order, n, n_left, child_of)
                n_children = change["n_children"]
                _sum_children(cells, skipped[j], child_of, children[:n_children])
            elif _beats(score + cost, best):
                best, best_cost, winner = score + cost, cost, j
        tested = children[:n_children]
        count = leaf["count"]
        passes = _is_significant(tested, l2, best_cost, count, repeats, t_quantiles)
        if len(noise):
            usual = noise[leaf["tree"] % len(noise)] * sums[WEIGHT]
            if sums[G] ** 2 <= _BEHIND**2 * max(sums[GG], usual):
                _centre(tested, sums)
                passes = n_children > 1 and (
                    passes or _explains_most(tested, count, sums[WEIGHT], repeats)
                )
        if passes:
            change["node"], change["n_children"] = node, n_children
            change["gain"] = (unsplit - best + best_cost) / age
            for c in range(n_children):
                v = _step(tested[c, WEIGHT], tested[c, G], tested[c, H], l2)
                child = proposed[n_changes, c]
                child["step"] = params["learning_rate"] * v
                child["gg"], child["weight"] = tested[c, GG], tested[c, WEIGHT]
            n_changes += 1
        else:
            leaf["due"] = leaf["count"] + max(grace_period, leaf["count"] // 4)
            for k in range(32):  # The next leaf uses this record.
                change["members"][k] = 0
    return n_changes
