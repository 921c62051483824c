"""
How much of a step carries over
===============================

An SVM update improves its own minibatch by construction. Its bound term says how much
of that gain may be peculiar to the batch. Here single steps are taken from one partly
trained net, and the fall in the hinge loss on the whole training set is divided by the
fall on the batch.

Steps with a low bound term keep most of their gain, and those near 1 keep half or less.
The term is a control signal and not a forecast: it also shrinks as a net fits its data,
so it compares steps from one net, and not across epochs.
"""

import copy

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

from sklip import SVMUpdateMLPClassifier

X, y = load_digits(return_X_y=True)
X = X / 16
signs = 2 * np.eye(10)[y] - 1


def hinge(model):
    return np.maximum(1 - signs * model.decision_function(X), 0).sum(axis=1)


start = SVMUpdateMLPClassifier(C=0.01, doubling_threshold=None, random_state=0)
start.set_params(encode=False).partial_fit(X[:320], y[:320], classes=range(10))
start.set_params(learning_rate=0.02)  # Short steps, for which the first order holds.
before, rng = hinge(start), np.random.default_rng(0)

figure, ax = plt.subplots(layout="constrained")
for batch_size, C in [(16, 1), (32, 1), (64, 0.1), (128, 0.01), (256, 0.001)]:
    terms, shares = [], []
    for _ in range(25):
        batch = rng.choice(len(X), batch_size, replace=False)
        model = copy.deepcopy(start).set_params(C=C, batch_size=batch_size)
        gain = before - hinge(model.partial_fit(X[batch], y[batch]))
        terms.append(model.history_["bound_term"][-1])
        shares.append(gain.mean() / gain[batch].mean())
    ax.scatter(terms, shares, s=14, label=f"batch of {batch_size}, C = {C}")
ax.axvline(1, color="grey", linestyle=":", label="default doubling threshold")
ax.set(xscale="log", xlabel="bound term of the step")
ax.set_ylabel("gain on all rows / gain on the batch")
ax.legend()
plt.show()
