"""
Accuracy against max_norm
=========================

Too small a limit is ruinous, and a large one does nothing. The useful range depends on
the norm. These are published nets, which never stop early.
"""

import warnings

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from sklip import LCCMLPClassifier

# The tightest limits are meant to fail, and would each say so.
warnings.filterwarnings("ignore", ".*predicts one class")

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(
    X / 16, y, train_size=300, stratify=y, random_state=0
)
limits = {2: [0.5, 1, 1.5, 2, 4, 8], np.inf: [1, 2, 4, 8, 16, 32]}

fig, axes = plt.subplots(1, 2, figsize=(8, 3.6), sharey=True, layout="constrained")
for ax, (norm, max_norms) in zip(axes, limits.items(), strict=True):
    models = [
        LCCMLPClassifier(
            norm=norm, max_norm=max_norm, max_epochs=25, random_state=0
        ).fit(X_train, y_train)
        for max_norm in max_norms
    ]
    ax.plot(max_norms, [m.score(X_train, y_train) for m in models], "o-", label="train")
    ax.plot(max_norms, [m.score(X_test, y_test) for m in models], "o-", label="test")
    ax.set(title=f"norm={norm}", xlabel="max_norm", xscale="log")
    ax.set_xticks(max_norms, map(str, max_norms))
    ax.minorticks_off()
axes[0].set_ylabel("Accuracy on digits")
axes[0].legend()
plt.show()
