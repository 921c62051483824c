"""
What late labels cost
=====================

Scoring row by row assumes that each label arrives at once. Where labels take a day, a
model follows a change a day late. Here the concept flips at row 15,000, and the same
trees are scored under three delays, by two metrics in one pass each. A dotted line
marks the row whose label raised the alarm.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklip import SGTClassifier
from sklip.evaluation import prequential_score

rng = np.random.default_rng(0)
X = rng.normal(size=(30_000, 5))
sign = np.where(np.arange(len(X)) < 15_000, 1, -1)
y = sign * X[:, 0] + X[:, 1] + 0.3 * rng.normal(size=len(X)) > 0

model = SGTClassifier(drift=True, random_state=0)
metrics = ["accuracy", "neg_log_loss"]
_, axes = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
for delay in (0, 1000, 5000):
    result = prequential_score(
        model, X, y, scoring=metrics, chunk_size=1, delay=delay, window=1000
    )
    for ax, metric in zip(axes, metrics, strict=True):
        result.plot(ax, metric=metric, label=f"delay of {delay:,} rows")
axes[0].legend()
plt.show()
