"""
Quantile bands, and a loss of your own
======================================

Trees need only two derivatives of a loss. Two quantile models give a band that should
hold 80% of the targets. A loss written in NumPy makes a forecast for which too little
costs nine times as much as too much.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklip import SGTRegressor


class ShortageCostsMore:
    def gradient(self, y, raw):
        return self.hessian(y, raw) * (raw - y)

    def hessian(self, y, raw):
        return np.where(raw < y, 1.8, 0.2)


rng = np.random.default_rng(0)
hour = rng.uniform(0, 24, size=(100_000, 1))
mean = 60 - 35 * np.cos(hour[:, 0] * np.pi / 12) + 12 * np.sin(hour[:, 0] * np.pi / 4)
demand = rng.gamma(12, mean / 12)


def forecast(hours, **params):
    model = SGTRegressor(random_state=0, **params)
    return model.partial_fit(hour, demand).predict(hours)


grid = np.linspace(0, 24, 500)[:, None]
low, high = (forecast(grid, loss="quantile", quantile=q) for q in (0.1, 0.9))

_, ax = plt.subplots(figsize=(7, 4), layout="constrained")
ax.scatter(hour[:1500], demand[:1500], s=3, color="0.6")
ax.fill_between(grid[:, 0], low, high, alpha=0.25, label="10% to 90%")
ax.plot(grid, forecast(grid), label="mean")
ax.plot(grid, forecast(grid, loss=ShortageCostsMore()), label="shortage costs more")
ax.set(xlabel="Hour", ylabel="Demand")
ax.legend()
plt.show()
