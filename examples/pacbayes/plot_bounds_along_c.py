"""
Bounds against test error along C
=================================

Each bound is computed from the training rows alone; the test error is shown only for
comparison. The origin prior charges for the whole length of the weights, so it prefers
a small ``C``. A prior learned on part of the rows charges only for the change from it,
which gives a much tighter bound that follows the test error more closely.

Each point holds with probability 0.99 on its own. To choose among them, pass the whole
list as ``C``, which pays for the choice (the star).
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_classification
from sklearn.model_selection import train_test_split

from sklip import PACBayesSVC

X, y = make_classification(
    8000, n_features=10, n_informative=5, class_sep=1.3, flip_y=0.02, random_state=1
)
X, X_test, y, y_test = train_test_split(X, y, train_size=3000, random_state=0)
costs = np.geomspace(0.003, 100, 10)

figure, axes = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
titles = {"origin": "Plain SVM, origin prior", "eta": "Eta-prior SVM, learned prior"}
for ax, (prior, title) in zip(axes, titles.items(), strict=True):
    options = {"prior": prior, "gamma": "scale", "bias": 1, "random_state": 0}
    models = [PACBayesSVC(C=C, **options).fit(X, y) for C in costs]
    curves = {
        "risk_bound_ (covers predict)": [model.risk_bound_ for model in models],
        "gibbs_bound_ (randomised)": [model.gibbs_bound_ for model in models],
        "test error of predict": [1 - model.score(X_test, y_test) for model in models],
    }
    for label, values in curves.items():
        ax.semilogx(costs, values, marker=".", label=label)
    best = PACBayesSVC(C=costs, **options).fit(X, y)
    ax.plot(best.best_params_["C"], best.gibbs_bound_, "k*", ms=11, label="selected")
    ax.set(title=title, xlabel="C", ylim=(0, 1))
axes[0].set_ylabel("error rate")
axes[1].legend()
plt.show()
