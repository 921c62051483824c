"""
A net that finds its own limit
==============================

By default, :class:`~sklip.LCCMLPClassifier` tightens its limit step by step, and keeps
the one that does best on held-out rows. Wrong labels call for a tighter limit than
clean ones. The titles compare the log loss on new rows with that under a limit of 4.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

from sklip import LCCMLPClassifier
from sklip.nets import plot_limit_search

X, clean = load_digits(return_X_y=True)
rng = np.random.default_rng(0)
noisy = np.where(rng.random(len(X)) < 0.3, rng.integers(10, size=len(X)), clean)

fig, axes = plt.subplots(1, 2, figsize=(9, 3.8), layout="constrained")
for ax, name, y in zip(axes, ["Clean", "30% random"], [clean, noisy], strict=True):
    X_train, X_test, y_train, y_test = train_test_split(X / 16, y, random_state=0)
    auto = LCCMLPClassifier(random_state=0).fit(X_train, y_train)
    fixed = LCCMLPClassifier(max_norm=4, random_state=0).fit(X_train, y_train)
    found, loose = (log_loss(y_test, m.predict_proba(X_test)) for m in (auto, fixed))
    plot_limit_search(auto, ax=ax)
    result = f"Test loss {found:.2f}, against {loose:.2f} with a limit of 4"
    ax.set_title(f"{name} labels\n{result}", fontsize="medium")
plt.show()
