"""
Explain a prediction, and serve it quickly
==========================================

One export opens the tools that were built for LightGBM. SHAP says why the trees gave a
row its answer, and ONNX Runtime gives that answer without sklip.
"""

import timeit

import matplotlib.pyplot as plt
import numpy as np
import onnxmltools
import onnxruntime
import pandas as pd
import shap
from onnxmltools.convert.common.data_types import FloatTensorType

from sklip import SGTRegressor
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
# Most of the time for one row goes into reading the frame. A server that holds its rows
# as numbers, in the booster's encoding, spares that.
types = [("rows", FloatTensorType([None, X.shape[1]]))]
graph = onnxmltools.convert_lightgbm(booster, initial_types=types)
settings = onnxruntime.SessionOptions()
settings.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(graph.SerializeToString(), settings)
row = booster.encode(flat).astype(np.float32)
routes = {
    "sklip, from a frame": lambda: model.predict(flat),
    "LightGBM, from numbers": lambda: booster.predict(row, num_threads=1),
    "ONNX Runtime, from numbers": lambda: session.run(None, {"rows": row})[0],
}
microseconds = {}
for name, predict in routes.items():
    print(f"{name}: {predict().item():.2f}")
    microseconds[name] = 1e6 * min(timeit.repeat(predict, number=50)) / 50

_, ax = plt.subplots(figsize=(6, 2), layout="constrained")
ax.bar_label(ax.barh(*zip(*microseconds.items(), strict=True)), fmt=" %.0f")
ax.set(xlabel="Microseconds for one row", xmargin=0.15)
ax.invert_yaxis()
plt.show()
