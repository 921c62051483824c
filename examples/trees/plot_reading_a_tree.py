"""
Reading a tree
==============

A data frame with strings and gaps goes in as it is. With ``n_estimators=1`` the model
is one tree, which comes back in the frame's own names, units and categories.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sklip import SGTRegressor
from sklip.trees import export_text, plot_tree

rng = np.random.default_rng(0)
n = 5000
flats = pd.DataFrame(
    {
        "area (m²)": rng.integers(25, 140, n).astype(float),
        "district": rng.choice(["Centre", "Harbour", "Hills", "Suburbs"], n),
        "floor": rng.integers(0, 9, n),
    }
)
price = flats["district"].map({"Centre": 19, "Harbour": 17, "Hills": 11, "Suburbs": 9})
rent = price * flats["area (m²)"] + rng.normal(0, 80, n)
flats.loc[rng.random(n) < 0.05, "area (m²)"] = np.nan

model = SGTRegressor(n_estimators=1, max_depth=3, random_state=0).fit(flats, rent)
print(export_text(model))
print(pd.Series(model.feature_importances_, model.feature_names_in_).round(2))

# %%
plot_tree(model)
plt.show()
