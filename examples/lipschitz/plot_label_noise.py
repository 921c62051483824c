"""
Wrong training labels
=====================

Fitting a wrong label among right neighbours takes a steep function. A limit on the
slope works against that, so the net keeps more of its accuracy on the clean test
labels. A limit tight enough for the noisiest case costs accuracy when none is wrong.
The default net needs no such choice, since it stops when held-out rows say so.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from sklip import LCCMLPClassifier, MaxGainMLPClassifier

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(
    X / 16, y, test_size=0.5, stratify=y, random_state=0
)
rng = np.random.default_rng(0)
draws = rng.random(len(y_train))
wrong = (y_train + rng.integers(1, 10, len(y_train))) % 10
shares = np.array([0, 0.1, 0.2, 0.4])

recipe = {"max_epochs": 25, "random_state": 0}
models = {
    "Batch norm alone": LCCMLPClassifier(max_norm=None, encode=False, **recipe),
    "LCC without batch norm": LCCMLPClassifier(max_norm=2, batch_norm=False, **recipe),
    "MaxGain with batch norm": MaxGainMLPClassifier(max_gain=1, **recipe),
    "Default LCC: bags that stop early": LCCMLPClassifier(**recipe),
}

fig, ax = plt.subplots(layout="constrained")
for name, model in models.items():
    scores = [
        model.fit(X_train, np.where(draws < share, wrong, y_train)).score(
            X_test, y_test
        )
        for share in shares
    ]
    ax.plot(100 * shares, scores, "o-", label=name)
ax.set(xlabel="Wrong training labels, %", ylabel="Test accuracy on digits")
ax.legend()
plt.show()
