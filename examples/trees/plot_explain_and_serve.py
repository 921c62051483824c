"""
Explain a prediction, and serve it
==================================

SHAP says why the trees gave a row its answer, and ONNX Runtime gives that answer
without sklip.
"""

import matplotlib.pyplot as plt
import numpy as np
import onnxruntime
import pandas as pd
import shap

from sklip import SGTRegressor, to_onnx
from sklip.trees import to_lightgbm

# Monthly rents. The floor matters only where there is no lift.
rng, n_rows = np.random.default_rng(0), 3000
X = pd.DataFrame(
    {
        "area": rng.gamma(8, 8, n_rows).round(),
        "district": rng.choice(["harbour", "old town", "suburb"], n_rows),
        "floor": rng.integers(7, size=n_rows),
        "lift": rng.choice(["yes", "no"], n_rows),
        "built": rng.integers(1900, 2020, n_rows).astype(float),
    }
)
by_area = X["district"].map({"harbour": 14, "old town": 17, "suburb": 10})
rent = by_area * X["area"] - 30 * X["floor"] * (X["lift"] == "no") + X["built"] - 1900
X.loc[rng.random(n_rows) < 0.2, "built"] = np.nan
model = SGTRegressor(random_state=0).fit(X, rent)

# %%
# Each bar is what one column adds to the mean rent, for this flat.
booster = to_lightgbm(model)
flat = X.query("district == 'old town' and lift == 'no' and floor == 5").head(1)
shap.plots.waterfall(shap.TreeExplainer(booster)(flat)[0], show=False)
plt.tight_layout()
plt.show()

# %%
# The graph takes the raw columns by name: text as strings, and the rest as doubles.
session = onnxruntime.InferenceSession(to_onnx(model, X).SerializeToString())
columns = {
    name: values.to_numpy(object if name in ("district", "lift") else float)
    for name, values in flat.items()
}
print("sklip:", model.predict(flat).round(2))
print("ONNX Runtime:", session.run(["prediction"], columns)[0].round(2))
