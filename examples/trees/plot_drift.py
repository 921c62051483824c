"""
Recovering from a change of concept
===================================

The rule behind the classes turns by a quarter after 60,000 rows. Plain trees have to
unlearn it leaf by leaf. With ``drift=True`` the rise in errors raises an alarm (the
dotted line) and starts new trees, which take over once they predict better.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklip import SGTClassifier
from sklip.evaluation import prequential_score

rng = np.random.default_rng(0)
X = rng.normal(size=(100_000, 8))
before, after = X[:, :4] @ [1, 1, 1, 1], X[:, :4] @ [1, -1, 1, -1]
score = np.where(np.arange(len(X)) < 60_000, before, after)
y = score + 0.3 * rng.normal(size=len(X)) > 0

_, ax = plt.subplots(figsize=(7, 3.5), layout="constrained")
for drift, style in (False, "-"), (True, "--"):
    model = SGTClassifier(drift=drift, random_state=0)
    result = prequential_score(model, X, y, chunk_size=500, window=1000)
    result.plot(ax, linestyle=style, label=f"drift={drift}: {result.score:.1%} in all")
ax.set_ylabel("Accuracy on the last 1,000 rows")
ax.legend()
plt.show()
