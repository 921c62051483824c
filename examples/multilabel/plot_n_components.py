"""
How many components an embedding needs
======================================

Label sets can keep their Jaccard distances only if the embedding has room for them.
With too few components the loss stays high, and the neighbours are poor. Beyond about
the number of labels that occur often, more components change little.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_multilabel_classification
from sklearn.model_selection import cross_validate

from sklip import BRkNN, JaccardEmbedding

X, y = make_multilabel_classification(
    900, n_features=100, n_classes=12, length=80, allow_unlabeled=False, random_state=0
)
sizes = [1, 2, 4, 8, 16, 32]

fig, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
scores = []
for size in sizes:
    embedding = JaccardEmbedding("linear", n_components=size, random_state=0)
    # A fixed smoothing saves the extra fits that would choose one.
    model = BRkNN(embedding=embedding, threshold="f1", smoothing=0.1)
    result = cross_validate(
        model, X, y, cv=3, scoring="f1_samples", return_estimator=True
    )
    scores.append(result["test_score"])
    curve = result["estimator"][0].embedding_.loss_curve_
    left.plot(np.convolve(curve, np.full(10, 0.1), "valid"), label=size)
left.set(xlabel="Adam step", ylabel="Loss (mean of 10 steps)")
left.legend(title="n_components", ncols=2)

plain = cross_validate(BRkNN(threshold="f1"), X, y, cv=3, scoring="f1_samples")
right.errorbar(
    sizes, np.mean(scores, 1), np.std(scores, 1), marker="o", label="Embedded"
)
right.axhline(plain["test_score"].mean(), color="grey", ls="--", label="No embedding")
right.set(xscale="log", xlabel="n_components", ylabel="Example F1 of BRkNN")
right.minorticks_off()
right.set_xticks(sizes, sizes)
right.legend()
plt.show()
