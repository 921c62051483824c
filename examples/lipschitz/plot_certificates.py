"""
Gains and certificates
======================

What a fitted net does to its inputs, and how far an input can move before the
prediction changes.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

from sklip import LCCMLPClassifier, MaxGainMLPClassifier
from sklip.nets import (
    certified_radius,
    minimum_adversarial_noise,
    plot_certified_accuracy,
    plot_gains,
)

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)
recipe = {"max_epochs": 25, "random_state": 0}
nets = {
    "Batch norm alone": LCCMLPClassifier(max_norm=None, encode=False, **recipe),
    "LCC, max_norm=1.5": LCCMLPClassifier(max_norm=1.5, **recipe),
    "MaxGain, max_gain=1": MaxGainMLPClassifier(max_gain=1, **recipe),
}
models = {
    name: make_pipeline(PCA(30, whiten=True), net).fit(X_train, y_train)
    for name, net in nets.items()
}

# %%
# MaxGain limits gains on training batches only. Those on test rows look the same.
plot_gains(models["MaxGain, max_gain=1"], X_train, X_test)

# %%
# No attack within a radius can bring the accuracy below the curve. The radius passes
# through the PCA, so it is in the pixels' own units, which run from 0 to 16.
ax = None
for name, model in models.items():
    ax = plot_certified_accuracy(model, X_test, y_test, label=name, ax=ax)

# %%
# The true distance to another class lies between the certified radius and the size of
# the noise that an attack finds.
model, rows = models["LCC, max_norm=1.5"], X_test[:100]
radius = certified_radius(model, rows)
size, noise = minimum_adversarial_noise(model, rows, return_noise=True)

fig, ax = plt.subplots(layout="constrained")
ax.scatter(radius, size, s=12)
ax.axline((0, 0), slope=1, color="0.5", label="no attack can fall below")
ax.set(xlabel="Certified radius", ylabel="Size of the noise found")
ax.legend()

# %%
# The noise itself, on five digits.
fig, axes = plt.subplots(2, 5, figsize=(7, 3.2), layout="constrained")
for panels, images in zip(axes, (rows[:5], rows[:5] + noise[:5]), strict=True):
    for ax, image, digit in zip(panels, images, model.predict(images), strict=True):
        ax.imshow(np.reshape(image, (8, 8)), cmap="gray_r", vmin=0, vmax=16)
        ax.set(title=f"predicts {digit}", xticks=[], yticks=[])
axes[0, 0].set_ylabel("original")
axes[1, 0].set_ylabel("with noise")
plt.show()
