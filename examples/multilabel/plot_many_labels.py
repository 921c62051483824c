"""
A hundred tags in one picture
=============================

The kernel :class:`~sklip.JaccardEmbedding` has a component for each tag, so rare tags
keep a place of their own. :func:`~sklip.multilabel.plot_embedding` brings the rows into
the plane by t-SNE, and colours the ten commonest tags.

The texts are generated. A fifth of their words come from their tags, and the rest from
their writer's habits, which is what TF-IDF alone groups them by.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.model_selection import train_test_split

from sklip import JaccardEmbedding, MLkNN
from sklip.evaluation import precision_at_k_scorer
from sklip.multilabel import plot_embedding

rng = np.random.default_rng(0)
n_texts, n_tags, n_words = 2000, 100, 600
popularity = 1 / (np.arange(n_tags) + 3)
y = (
    rng.multinomial(rng.choice([1, 1, 1, 2], n_texts), popularity / popularity.sum())
    > 0
)
topics = rng.dirichlet(np.full(n_words, 0.005), n_tags)
habits = rng.dirichlet(np.full(n_words, 0.05), 20)
rates = 8 * y @ topics / y.sum(axis=1, keepdims=True) + 32 * rng.choice(habits, n_texts)
X = TfidfTransformer().fit_transform(rng.poisson(rates))
X, X_test, y, y_test = train_test_split(X, y, test_size=500, random_state=0)

plain = MLkNN().fit(X, y)
model = MLkNN(embedding=JaccardEmbedding("kernel", random_state=0)).fit(X, y)

# %%
# Both plots show new texts. Grey ones have only rarer tags.
fig, axes = plt.subplots(1, 2, figsize=(11, 4.5), layout="constrained")
names = [f"tag {number}" for number in range(n_tags)]
spaces = {
    "TF-IDF": (plain, X_test.toarray()),
    "Kernel embedding": (model, model.embedding_.transform(X_test)),
}
for ax, (title, (knn, points)) in zip(axes, spaces.items(), strict=True):
    plot_embedding(points, y_test, label_names=names, ax=ax)
    precision = precision_at_k_scorer(knn, X_test, y_test)
    ax.set_title(f"{title}: precision at 1 is {precision:.2f}")
axes[0].get_legend().remove()
plt.show()
