"""A stochastic gradient tree in plain Python, with no histograms and no shortcuts.

A leaf keeps its rows, and every candidate is scored by going through them.
"""

import math

import numpy as np
from scipy import stats


class Node:
    def __init__(self, value, due):
        self.value, self.due, self.rows = value, due, []
        self.choose, self.children = None, []


class Tree:
    """`edges[j]` lists feature j's thresholds, or is None if it is categorical."""

    def __init__(self, edges, grace, delta, l2, gamma, multiway=False, relative=False):
        self.edges, self.grace, self.delta = edges, grace, delta
        self.l2, self.gamma = l2, gamma
        self.multiway, self.relative = multiway, relative
        self.root, self.n_nodes, self.touched = Node(0.0, grace), 1, {}

    def leaf(self, x):
        node = self.root
        while node.children:
            node = node.children[node.choose(x)]
        return node

    def gather(self, x, g, h):
        leaf = self.leaf(x)
        leaf.rows.append((*x, g, h))
        self.touched[id(leaf)] = leaf

    def test_leaves(self):
        for leaf in self.touched.values():
            if len(leaf.rows) >= leaf.due:
                self._test(leaf)
        self.touched = {}

    def _test(self, leaf):
        table = np.array(leaf.rows)
        X, g, h, n = table[:, :-2], table[:, -2], table[:, -1], len(table)
        gamma = self.gamma * ((g @ g) / h.sum() if self.relative else 1)
        best = None
        for choose, n_children, cost in self._candidates(X, g, h, gamma):
            child = np.asarray(choose(X.T))
            steps = [
                self._step(g[child == c], h[child == c]) for c in range(n_children)
            ]
            v = np.array(steps)[child]
            changes = v * g + v * v * h / 2
            score = changes.sum() + cost
            if best is None or score < best[0] - 1e-6 * abs(best[0]):
                best = score, changes, choose, steps
        score, changes, choose, steps = best
        error = math.sqrt(changes.var(ddof=1) / n)
        if not score / n < stats.t.ppf(self.delta / 2, n - 1) * error:
            leaf.due = n + max(self.grace, n // 4)
        elif len(steps) == 1:
            leaf.value, leaf.rows, leaf.due = leaf.value + steps[0], [], self.grace
        else:
            leaf.choose = choose
            leaf.children = [Node(leaf.value + step, self.grace) for step in steps]
            self.n_nodes += len(steps)

    def _step(self, g, h):
        return -g.sum() / (h.sum() + self.l2 * len(g)) if len(g) else 0.0

    def _candidates(self, X, g, h, gamma):
        yield lambda x: np.zeros(len(g), dtype=int), 1, 0.0
        for j, edges in enumerate(self.edges):
            column, seen = X[:, j], np.unique(X[~np.isnan(X[:, j]), j])
            if edges is not None:
                bins = np.unique(np.searchsorted(edges, seen))
                cuts = [edges[k] for k in (bins[:-1] + bins[1:] - 1) // 2] + [math.inf]
                tests = [(lambda v, c=c: v > c, lambda v: ~np.isnan(v)) for c in cuts]
                yield from _binary(j, column, tests, 2 * gamma)
            elif self.multiway and len(seen) > 1:
                # This reference needs codes below 4. The last child is for the missing.
                yield lambda x, j=j: np.asarray(x[j]).astype(int), 5, len(seen) * gamma
            elif not self.multiway:
                order = sorted(
                    seen, key=lambda c: self._step(g[column == c], h[column == c])
                )
                tests = [
                    (
                        lambda v, s=order[k:]: np.isin(v, s),
                        lambda v, s=seen: np.isin(v, s),
                    )
                    for k in range(1, len(order) + 1)
                ]
                noise = (g @ g) / (h.sum() + self.l2 * len(g))
                cost = 2 * gamma + max(len(seen) - 2, 0) * noise / math.pi
                yield from _binary(j, column, tests, cost)


def _binary(j, column, tests, cost):
    """Try missing values on each side; with none seen, they join the larger child."""
    for side in (1, 0) if np.isnan(column).any() else (None,):
        for goes_right, is_known in tests:
            missing = int(goes_right(column).mean() > 0.5) if side is None else side

            def choose(x, goes_right=goes_right, is_known=is_known, missing=missing):
                return np.where(is_known(x[j]), goes_right(x[j]), missing)

            if 0 < choose({j: column}).sum() < len(column):
                yield choose, 2, cost


def learn_stream(trees, base, X, derivatives, block_ends):
    """Learn with one tree an output. `derivatives(i, raw)` gives row i's g and h."""
    for i, x in enumerate(X):
        g, h = derivatives(i, predict(trees, base, [x])[0])
        for tree, gk, hk in zip(trees, g, h, strict=True):
            tree.gather(x, gk, hk)
        if i + 1 in block_ends:
            for tree in trees:
                tree.test_leaves()


def predict(trees, base, X):
    return base + np.array([[tree.leaf(x).value for tree in trees] for x in X])
