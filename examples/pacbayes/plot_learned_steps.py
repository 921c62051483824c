"""
A step in front of the SVM can certify noise
============================================

The classes here are coin flips, so every classifier errs half of the time. Feature
selection on the same rows still finds columns that separate them. It leaves no mark on
their values, so the estimator cannot tell that its bound is false. Passed as
``transformer``, the same step sees only rows that are not certified, and the bound
stays true.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.feature_selection import SelectKBest

from sklip import PACBayesSVC

rng = np.random.default_rng(0)
X, y = rng.normal(size=(400, 20_000)), rng.integers(2, size=400)
widths, in_front, inside = [200, 500, 1000, 3000, 10_000, 20_000], [], []
for width in widths:
    step, rows = SelectKBest(k=200), X[:, :width]
    inside.append(
        PACBayesSVC(transformer=step, random_state=0).fit(rows, y).risk_bound_
    )
    model = PACBayesSVC(random_state=0).fit(step.fit_transform(rows, y), y)
    in_front.append(model.risk_bound_)

_, ax = plt.subplots(layout="constrained")
ax.plot(widths, inside, "o-", label="passed as transformer")
ax.plot(widths, in_front, "o-", label="fitted on all rows beforehand")
ax.axhline(0.5, color="grey", linestyle="--", label="true error")
ax.set(xlabel="Columns of noise", ylabel="risk_bound_", xscale="log", ylim=(0, 1.05))
ax.legend()
plt.show()
