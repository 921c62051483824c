"""
Which expert is trusted when
============================

The rule behind the target changes twice: from a slanting plane, to steps in a few
columns, to a wave. Each suits another kind of expert, and the stack moves its weight
there without being told.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklip import SGTRegressor, StreamStackingRegressor
from sklip.streams import plot_expert_weights

rng = np.random.default_rng(0)
X = rng.uniform(-1, 1, size=(30_000, 6))
rules = {
    "plane": X.sum(axis=1),
    "steps": (X[:, :4] > 0) @ [1.5, -1.5, 1.5, -1.5],
    "wave": 2 * np.sin(6 * X[:, 0] + 6 * X[:, 1]),
}
y = np.choose(np.arange(len(X)) // 10_000, list(rules.values()))
y += 0.2 * rng.normal(size=len(X))

_, (top, bottom) = plt.subplots(2, figsize=(8, 5.5), sharex=True, layout="constrained")
stack = StreamStackingRegressor(random_state=0)
trees = SGTRegressor(drift=True, random_state=0)
for name, model, style in ("stack", stack, "k-"), ("its trees alone", trees, "C0--"):
    errors = np.abs(model.test_then_train(X, y) - y).reshape(-1, 500).mean(axis=1)
    top.plot(np.arange(500, len(X) + 1, 500), errors, style, label=name)
top.set(ylabel="Absolute error", ylim=(0, None))
top.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
top.secondary_xaxis("top").set_ticks([5000, 15_000, 25_000], list(rules))
plot_expert_weights(stack, ax=bottom)
plt.show()
