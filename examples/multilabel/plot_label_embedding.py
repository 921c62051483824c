"""
An embedding in the plane, coloured by label
============================================

Each image shows two digits side by side, and its labels say which digits appear. In
pixel space the left and right digits matter separately. A two-dimensional
:class:`~sklip.JaccardEmbedding` instead gathers the images with the same set of digits,
and puts a mixed pair between its two pure ones.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from sklip import JaccardEmbedding
from sklip.multilabel import plot_embedding

images, digits = load_digits(n_class=3, return_X_y=True)
rng = np.random.default_rng(0)


def make_pairs(rows, size):
    left, right = rng.choice(rows, (2, size))
    is_digit = digits[:, None] == np.arange(3)
    return np.hstack([images[left], images[right]]), is_digit[left] | is_digit[right]


train, test = train_test_split(np.arange(len(digits)), test_size=0.4, random_state=0)
X_train, y_train = make_pairs(train, 1000)
X_test, y_test = make_pairs(test, 300)

# %%
# The plots show new images. Each is a pie with a slice for each of its labels.
embedding = JaccardEmbedding(n_components=2, random_state=0).fit(X_train, y_train)

fig, (before, after) = plt.subplots(1, 2, figsize=(11, 4.5), layout="constrained")
names = ["zero", "one", "two"]
plot_embedding(X_test, y_test, label_names=names, ax=before).set_title("Pixels")
plot_embedding(embedding.transform(X_test), y_test, label_names=names, ax=after)
after.set_title("Jaccard embedding")
plt.show()
