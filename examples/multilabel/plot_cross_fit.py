"""
Honest probabilities from a pipeline
====================================

A :class:`~sklip.JaccardEmbedding` has seen the labels of its training rows, so it hands
each on as embedded without its own labels. With ``cross_fit=False``, the next step of a
pipeline finds those rows easier than new ones will be, and grows overconfident.
"""

import matplotlib.pyplot as plt
from sklearn.calibration import calibration_curve
from sklearn.datasets import make_multilabel_classification
from sklearn.pipeline import make_pipeline

from sklip import JaccardEmbedding, MLkNN
from sklip.evaluation import label_log_loss

X, y = make_multilabel_classification(3000, 400, n_classes=8, random_state=0)
X, X_test, y, y_test = X[:600], X[600:], y[:600], y[600:]

models = {
    f"Pipeline, cross_fit={cross_fit}": make_pipeline(
        JaccardEmbedding("kernel", cross_fit=cross_fit, random_state=0),
        MLkNN(weights="gaussian"),
    )
    for cross_fit in (False, True)
}
models["MLkNN(embedding=...)"] = MLkNN(
    embedding=JaccardEmbedding("kernel", random_state=0)
)

# %%
# A curve on the diagonal means that labels come true as often as predicted.
_, ax = plt.subplots(figsize=(6.5, 5), layout="constrained")
ax.plot([0, 1], [0, 1], color="grey", ls="--")
for name, model in models.items():
    proba = model.fit(X, y).predict_proba(X_test)
    observed, predicted = calibration_curve(y_test.ravel(), proba.ravel(), n_bins=8)
    loss = label_log_loss(y_test, proba)
    ax.plot(predicted, observed, marker="o", label=f"{name}: log loss {loss:.1f}")
ax.set(xlabel="Predicted probability", ylabel="Share of labels that are on")
ax.legend()
plt.show()
