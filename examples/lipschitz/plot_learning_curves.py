"""
Learning curves
===============

Test accuracy and log loss against the number of training rows, on a problem with two
noisy classes. These are published nets, which need scaled features and never stop
early. Without a limit, one grows confident in what it has memorised. The log loss shows
that at every size, while the accuracy may not.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import make_classification
from sklearn.metrics import log_loss
from sklearn.preprocessing import scale

from sklip import LCCMLPClassifier, MaxGainMLPClassifier

X, y = make_classification(6000, 30, n_informative=8, flip_y=0.1, random_state=0)
X = scale(X)
X_test, y_test = X[2000:], y[2000:]
sizes = [125, 250, 500, 1000, 2000]
recipe = {"max_epochs": 20, "random_state": 0}
models = {
    "Batch norm alone": LCCMLPClassifier(max_norm=None, encode=False, **recipe),
    "LCC, max_norm=1.5": LCCMLPClassifier(max_norm=1.5, **recipe),
    "MaxGain, max_gain=1": MaxGainMLPClassifier(max_gain=1, **recipe),
}

fig, (left, right) = plt.subplots(1, 2, figsize=(8, 3.6), layout="constrained")
for name, model in models.items():
    accuracies, losses = [], []
    for size in sizes:
        model.fit(X[:size], y[:size])
        accuracies.append(model.score(X_test, y_test))
        losses.append(log_loss(y_test, model.predict_proba(X_test)))
    left.plot(sizes, accuracies, "o-", label=name)
    right.plot(sizes, losses, "o-")
for ax, measure in ((left, "Test accuracy"), (right, "Test log loss")):
    ax.set(xlabel="Training rows", ylabel=measure, xscale="log")
    ax.set_xticks(sizes, map(str, sizes))
    ax.minorticks_off()
left.legend()
plt.show()
