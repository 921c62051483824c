"""
A limit on the slope keeps the slow wave
========================================

The target is sin x + cos(19 x) / 5: a slow wave with slopes up to 1, and a fast one
with slopes up to 3.8. A limit on the norm of each layer limits the slope of the whole
net. A small one leaves room for the slow wave only.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklip import LCCMLPRegressor

X = np.linspace(-2, 2, 400)[:, None]
y = np.sin(X[:, 0]) + np.cos(19 * X[:, 0]) / 5
model = LCCMLPRegressor(
    (128, 128, 128),
    learning_rate=0.02,
    batch_size=100,
    max_epochs=600,
    encode=False,
    random_state=0,
)

fig, axes = plt.subplots(2, figsize=(7, 5), sharex=True, layout="constrained")
for ax, max_norm in zip(axes, [1.25, None], strict=True):
    model.set_params(max_norm=max_norm).fit(X, y)
    ax.plot(X, y, color="0.75", label="target")
    ax.plot(X, model.predict(X), label="net")
    ax.set_title(f"max_norm={max_norm}: slope at most {model.lipschitz_bound():.1f}")
    ax.set_ylabel("y")
axes[0].legend()
axes[-1].set_xlabel("x")
plt.show()
