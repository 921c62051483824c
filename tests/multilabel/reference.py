"""The methods as they are defined, one loop at a time, and data to try them on."""

import math

import numpy as np

from sklip import JaccardEmbedding

FORESTS = JaccardEmbedding(n_components=4, n_estimators=15, max_iter=60, random_state=0)
LINEAR = JaccardEmbedding("linear", 4, max_iter=60, learning_rate=0.1, random_state=0)
KERNEL = JaccardEmbedding("kernel", random_state=0)


def make_data(n_rows=60, n_features=6, n_labels=4, seed=0, binary=False):
    """Return rows and labels that depend on them. 0/1 rows are full of ties."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features))
    scores = X @ rng.normal(size=(n_features, n_labels)) / math.sqrt(n_features)
    y = scores + 0.3 * rng.normal(size=scores.shape) > 0.3
    return (X > 0.3).astype(float) if binary else X, y.astype(int)


def squared_distance(a, b):
    total = 0.0
    for u, v in zip(a.tolist(), b.tolist(), strict=True):
        total += (u - v) * (u - v)
    return total


def neighbors(X, query, k, skip=None, distance=squared_distance):
    ranked = sorted((distance(query, x), i) for i, x in enumerate(X) if i != skip)
    return [i for _, i in ranked[:k]]


def held_out_counts(X, y, k, queries=None):
    """Count each label around each training row, or around its stand-in `queries`."""
    queries = X if queries is None else queries
    return np.array([y[neighbors(X, q, k, i)].sum(0) for i, q in enumerate(queries)])


def counts(X, y, queries, k):
    return np.array([y[neighbors(X, query, k)].sum(0) for query in queries])


def mlknn(X, y, queries, k, s=1.0, held_out=None):
    held_out = held_out_counts(X, y, k) if held_out is None else held_out
    return bayes(y, held_out, counts(X, y, queries, k), k, s)


def bayes(y, held_out, votes, k, s=1.0):
    proba = np.empty(votes.shape)
    for label in range(y.shape[1]):
        prior = (s + y[:, label].sum()) / (2 * s + len(y))
        c = np.zeros((2, k + 1))
        for i in range(len(y)):
            c[y[i, label], held_out[i, label]] += 1
        for i, j in enumerate(votes[:, label]):
            on = prior * (s + c[1, j]) / (s * (k + 1) + c[1].sum())
            off = (1 - prior) * (s + c[0, j]) / (s * (k + 1) + c[0].sum())
            proba[i, label] = on / (on + off)
    return proba


def vote_shares(X, y, queries, k, kind="uniform", leave_out=False):
    shares = []
    for row, query in enumerate(queries):
        near = neighbors(X, query, k, row if leave_out else None)
        distances = [math.sqrt(squared_distance(query, X[i])) for i in near]
        weights = [1.0] * k
        if kind == "gaussian":
            weights = [math.exp(-8 * d * d) for d in distances]
        if kind == "distance":
            weights = [d == 0 if 0 in distances else 1 / d for d in distances]
        shares.append(np.average(y[near], axis=0, weights=weights))
    return np.array(shares)


def chain_votes(squares, y, orders, sample_counts, k, skip=None):
    """Search afresh at every link, given one query's squared feature distances."""
    votes = np.zeros(y.shape[1], dtype=int)
    for order, counts in zip(orders, sample_counts, strict=True):
        sample = [i for i in np.repeat(np.arange(len(y)), counts) if i != skip]
        predicted = np.zeros(y.shape[1], dtype=int)
        for link, label in enumerate(order):
            before = order[:link]
            totals = squares + (y[:, before] == 1 - predicted[before]).sum(axis=1)
            near = [i for _, i in sorted(zip(totals[sample], sample, strict=True))[:k]]
            known = [y[i, label] for i in near if np.isfinite(y[i, label])]
            usual = np.nanmean(y[:, label]) > 0.5
            predicted[label] = np.mean(known) >= 0.5 if known else usual
        votes += predicted
    return votes


def jaccard(a, b):
    a, b = set(np.flatnonzero(a)), set(np.flatnonzero(b))
    return 1 - len(a & b) / len(a | b) if a | b else 0.0


def mean_loss(points, y, distance=jaccard):
    total = 0.0
    for p, a in zip(points, y, strict=True):
        for q, b in zip(points, y, strict=True):
            target, d2 = distance(a, b), squared_distance(p, q)
            total += (target - d2) ** 2 if target < 1 else -min(1, d2)
    return total / len(y) ** 2


def smoothed(shares, n_voters, y, smoothing):
    prior = (1 + y.sum(axis=0)) / (2 + len(y))
    return (n_voters * shares + smoothing * prior) / (n_voters + smoothing)


def ranked(distances, k):
    return np.argsort(distances, axis=1, kind="stable")[:, :k]
