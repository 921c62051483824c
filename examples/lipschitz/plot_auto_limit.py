"""
What a limit buys
=================

:class:`~sklip.LCCMLPClassifierCV` scores each limit on held-out folds. On wrong labels,
the published net learns the noise unless its limit is tight. The default net stops
early instead, so that any limit which is loose enough will do. Its lower loss
also comes from its bags and their calibration.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

from sklip import LCCMLPClassifierCV
from sklip.nets import plot_limit_search

X, clean = load_digits(return_X_y=True)
rng = np.random.default_rng(0)
y = np.where(rng.random(len(X)) < 0.3, rng.integers(10, size=len(X)), clean)
search = LCCMLPClassifierCV(
    max_norms=[1, 1.5, 2, 4, 8], cv=2, max_epochs=25, random_state=0
)

fig, axes = plt.subplots(1, 2, figsize=(9, 3.8), sharey=True, layout="constrained")
for ax, encode in zip(axes, [False, True], strict=True):
    plot_limit_search(search.set_params(encode=encode).fit(X / 16, y), ax=ax)
    ax.set_title("Coded bags that stop early" if encode else "The published net")
plt.show()
