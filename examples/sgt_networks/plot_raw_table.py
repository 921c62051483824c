"""
An SGT network on a raw table
=============================

:class:`~sklip.SGTNetwork` takes a frame as it comes: strings, missing values and
columns on any scale. This synthetic table of loans has all three, and two columns that
mean nothing.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

from sklip import SGTNetwork

rng = np.random.default_rng(0)
n = 12_000
X = pd.DataFrame(
    {
        "income": rng.lognormal(10.5, 0.6, n),
        "loan": rng.lognormal(9.5, 0.6, n),
        "age": rng.integers(18, 80, n),
        "purpose": pd.Categorical(
            rng.choice(["car", "home", "study", "trip", "tax"], n)
        ),
        "branch": pd.Categorical(rng.choice(list("ABCDEFGH"), n)),
        "reference": rng.random(n),
    }
)
risk = 3 * np.log(X["loan"] / X["income"]) + 1
risk += 4 * X["purpose"].isin(["trip", "tax"]) * (X["age"] < 45)
y = np.where(risk + rng.logistic(size=n) > 0, "late", "repaid")
X.loc[rng.random(n) < 0.1, "income"] = np.nan
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)

network = SGTNetwork(random_state=0).fit(X_train, y_train)
boosting = HistGradientBoostingClassifier(random_state=0).fit(X_train, y_train)
print(f"SGT network: {network.score(X_test, y_test):.3f}")
print(f"Boosting:    {boosting.score(X_test, y_test):.3f}")

# %%
# ``transform`` gives the trees' outputs: complete, numeric features for another model.

linear = LogisticRegression(max_iter=1000).fit(network.transform(X_train), y_train)
print(
    f"Linear model on the trees: {linear.score(network.transform(X_test), y_test):.3f}"
)

# %%
# ``feature_importances_`` shows where the splits gained. As in any tree model, noise
# with many values gets some credit, which shuffling its test rows does not give.

shuffled = permutation_importance(network, X_test, y_test, random_state=0)
importances = pd.DataFrame(
    {
        "Share of the loss saved by splits": network.feature_importances_,
        "Accuracy lost by shuffling": shuffled.importances_mean,
    },
    index=network.feature_names_in_,
)
importances[::-1].plot.barh(
    subplots=True,
    layout=(1, 2),
    sharex=False,
    sharey=True,
    legend=False,
    figsize=(8, 3),
)
plt.tight_layout()
plt.show()
