"""
Training for a radius
=====================

Nets that are trained to withstand measurement error, and the error in one measurement
that each of their decisions provably survives.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import FixedThresholdClassifier, train_test_split

from sklip import CertifiedMLPClassifier, LCCMLPClassifier
from sklip.nets import (
    certified_radius,
    minimum_adversarial_noise,
    plot_certified_accuracy,
)

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
X = X.mask(np.random.default_rng(0).random(X.shape) < 0.02)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)
recipe = {"max_epochs": 25, "random_state": 0}
nets = {
    "Trained for radius 0.5": CertifiedMLPClassifier(0.5, **recipe),
    "Trained for radius 1.5": CertifiedMLPClassifier(1.5, **recipe),
    "LCC": LCCMLPClassifier(n_bags=2, **recipe),
}
models = {name: net.fit(X_train, y_train) for name, net in nets.items()}

# %%
# All 30 measurements may be wrong at once. ``scales`` puts the radius in
# interquartile ranges, which are about the units that the nets were trained in.
spreads = X_train.quantile(0.75) - X_train.quantile(0.25)
_, ax = plt.subplots(layout="constrained")
for name, model in models.items():
    plot_certified_accuracy(model, X_test, y_test, scales=spreads, label=name, ax=ax)
ax.set_xlim(0, 3)

# %%
# Now only one may be wrong, and a tumour counts as benign only at a probability of 90%.
# The radius is in that column's own units. An attack finds a change of the decision
# just beyond it. Rows that no value of this column would turn have no dot.
model, column = models["Trained for radius 0.5"], "worst area"
cautious = FixedThresholdClassifier(model, threshold=0.9)
radius = certified_radius(cautious, X_test, features=column)
size = minimum_adversarial_noise(cautious, X_test, features=column)

_, ax = plt.subplots(layout="constrained")
ax.scatter(radius, size, s=12)
ax.axline((0, 0), slope=1, color="0.5", linewidth=1, label="no attack can fall below")
ax.set(xlabel=f"Certified error in '{column}'", ylabel="Least error found to matter")
ax.legend()
plt.show()
