"""
Trees trained with a triplet loss
=================================

:class:`~sklip.nets.SGTLayer` learns from whatever gradient reaches it, so decision
trees can be trained with a loss that gives them no targets. Here 64 trees and one dense
layer map handwritten digits to the plane. The loss asks only that an image lie nearer
to another of its digit than to one of a different digit.
"""

import matplotlib.pyplot as plt
import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from torch import nn

from sklip.nets import SGTLayer

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)
images, digits = torch.tensor(X_train), torch.tensor(y_train)

# %%
# A plain torch loop. The optimiser trains the dense layer, and the trees train
# themselves in ``backward``.

torch.manual_seed(0)
trees = SGTLayer(n_features=64, n_estimators=64, max_bins=17)
model = nn.Sequential(trees, nn.Dropout(0.1), nn.Linear(64, 2))
optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
triplet_loss = nn.TripletMarginLoss()

n_steps = 500
for step in range(n_steps):
    anchor = torch.randint(len(images), (64,))
    same = digits[anchor, None] == digits
    positive = (torch.rand(same.shape) * same).argmax(dim=1)
    negative = (torch.rand(same.shape) * ~same).argmax(dim=1)
    loss = triplet_loss(*model(images[torch.stack([anchor, positive, negative])]))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    trees.learning_rate = 0.3 * (1 - step / n_steps)

print(f"The trees have {trees.n_leaves_.mean():.0f} leaves on average.")

# %%
# Test images in the learned plane, beside the first two principal components.

model.eval()


@torch.no_grad()
def embed(X):
    return model(torch.tensor(X)).numpy()


planes = {"PCA": PCA(2).fit(X_train).transform, "Trees, triplet loss": embed}
fig, axes = plt.subplots(1, 2, figsize=(10, 5), layout="constrained")
for ax, (name, project) in zip(axes, planes.items(), strict=True):
    points = project(X_test)
    neighbours = KNeighborsClassifier().fit(project(X_train), y_train)
    ax.scatter(*points.T, c=y_test, cmap="tab10", s=14, alpha=0.7)
    for digit in range(10):
        centre = np.median(points[y_test == digit], axis=0)
        ax.text(*centre, digit, size=16, weight="bold", ha="center", va="center")
    accuracy = neighbours.score(points, y_test)
    ax.set(title=f"{name}: 5-NN accuracy {accuracy:.0%}", xticks=[], yticks=[])
plt.show()
