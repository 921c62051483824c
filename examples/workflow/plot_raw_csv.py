"""
A raw CSV file, as it comes
===========================

A CSV reader guesses each chunk's types anew. Here the dates arrive as text, the depot
codes as text in one chunk and as integers in the next, and some rows lack their target.
The trees need no preparation, and their rules are in the file's own terms.
"""

import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sklip import SGTRegressor
from sklip.trees import plot_tree

# Deliveries are slow from two depots, and everywhere from 15 November on.
rng, n_rows = np.random.default_rng(0), 20_000
sent = pd.Timestamp("2024-09-01") + pd.to_timedelta(rng.integers(120, size=n_rows), "D")
depot = rng.choice(["007", "101", "102", "250"], n_rows)
depot[::3000] = "X9"
days = 2 + 3 * (sent >= "2024-11-15") + np.isin(depot, ["007", "250"])
days = np.where(rng.random(n_rows) < 0.05, np.nan, rng.normal(days, 0.3))
file = io.StringIO(
    pd.DataFrame({"sent": sent, "depot": depot, "days": days}).to_csv(index=False)
)

# %%
# A row of weight 0 is passed over, so it may lack its target.
model, dtypes = SGTRegressor(n_estimators=1, max_depth=2, random_state=0), set()
for chunk in pd.read_csv(file, chunksize=1000):
    X, y = chunk[["sent", "depot"]], chunk["days"]
    model.partial_fit(X, y, sample_weight=y.notna())
    dtypes.add(str(X["depot"].dtype))
print("The depot came as", " and as ".join(sorted(dtypes)))

plot_tree(model, precision=2)
plt.show()
