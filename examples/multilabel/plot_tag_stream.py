"""
Tags that change their meaning
==============================

:class:`~sklip.MLkNN` learns from chunks. Halfway through this stream, the tags move on
to other topics. A model that keeps every row is outvoted by its past, while one with
``max_samples`` recovers once the old rows have left its window.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_multilabel_classification

from sklip import JaccardEmbedding, MLkNN
from sklip.evaluation import prequential_score

X, y = make_multilabel_classification(
    8000, 60, n_classes=6, length=100, allow_unlabeled=False, random_state=0
)
y[4000:] = np.roll(y[4000:], 1, axis=1)

# %%
# Each chunk is predicted before it is learned. The embedding is fitted on the first.
_, ax = plt.subplots(figsize=(7, 4), layout="constrained")
kernel = JaccardEmbedding("kernel", random_state=0)
for max_samples in None, 1000:
    model = MLkNN(embedding=kernel, threshold="f1", max_samples=max_samples)
    result = prequential_score(
        model, X, y, chunk_size=400, window=400, scoring="f1_samples"
    )
    result.plot(ax=ax, label=f"max_samples={max_samples}")
ax.axvline(4000, color="grey", ls="--")
ax.set_ylabel("Example F1 of the last 400 rows")
ax.legend()
plt.show()
