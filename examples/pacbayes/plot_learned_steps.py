"""
A step in front of the SVM can certify noise
============================================

The classes here are coin flips, so every classifier errs half of the time. Discriminant
analysis on the same rows still finds a direction that separates them, and a bound on
its output is false. Passed as ``transformer``, the same step sees only rows that are
not certified, and the bound stays true.
"""

import warnings

import matplotlib.pyplot as plt
import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from sklip import PACBayesSVC

rng = np.random.default_rng(0)
X, y = rng.normal(size=(500, 400)), rng.integers(2, size=500)
widths, in_front, inside = [5, 50, 100, 200, 300, 400], [], []
for width in widths:
    step, rows = LinearDiscriminantAnalysis(), X[:, :width]
    inside.append(
        PACBayesSVC(transformer=step, random_state=0).fit(rows, y).risk_bound_
    )
    with warnings.catch_warnings(record=True) as caught:
        model = PACBayesSVC(random_state=0).fit(step.fit_transform(rows, y), y)
    in_front.append(model.risk_bound_)
print(caught[0].message)

_, ax = plt.subplots(layout="constrained")
ax.plot(widths, inside, "o-", label="passed as transformer")
ax.plot(widths, in_front, "o-", label="fitted on all rows beforehand")
ax.axhline(0.5, color="grey", linestyle="--", label="true error")
ax.set(xlabel="Columns of noise", ylabel="risk_bound_", ylim=(0, 1.05))
ax.legend()
plt.show()
