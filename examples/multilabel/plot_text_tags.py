"""
Tagging texts, and finding similar ones
=======================================

TF-IDF, a kernel :class:`~sklip.JaccardEmbedding` and :class:`~sklip.MLkNN`, tuned by a
grid search. The same model then retrieves the texts that are most like a new one.

The corpus is generated: each note has one to three topics, and most of its words come
from its writer's habits. Plain neighbours therefore find notes by the same writer.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import f1_score
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MultiLabelBinarizer

from sklip import JaccardEmbedding, MLkNN
from sklip.multilabel import top_labels

TOPICS = {
    "cooking": "oven recipe flour garlic simmer sauce dough pepper roast knife",
    "travel": "flight hotel passport luggage train beach ticket island ferry map",
    "money": "budget loan invoice savings tax salary price bank refund ticket",
    "health": "doctor sleep fever vitamin clinic exercise diet pulse injury cough",
    "garden": "soil seeds compost roses hedge watering weeds garlic pepper shed",
    "sport": "match coach goal league exercise injury stadium referee train team",
}
HABITS = [
    "honestly really super totally anyway guess stuff kinda",
    "regarding furthermore kindly hereby accordingly enclosed sincerely pursuant",
    "yesterday morning evening weekend later tonight soon monday",
    "maybe perhaps wonder unsure possibly might seems suppose",
    "urgent quickly asap deadline immediately hurry now reminder",
    "lovely wonderful dear thanks cheers delighted sweet happy",
    "update summary status item note agenda action review",
    "ugh awful again broken annoying tired worst sigh",
]
rng = np.random.default_rng(0)


def write_note():
    tags = rng.choice(list(TOPICS), rng.integers(1, 4), replace=False).tolist()
    words = [word for tag in tags for word in rng.choice(TOPICS[tag].split(), 2)]
    words += list(rng.choice(rng.choice(HABITS).split(), 12))
    return " ".join(rng.permutation(words)), tags


notes, tags = zip(*(write_note() for _ in range(600)), strict=True)
binarizer = MultiLabelBinarizer()
train, test, y_train, y_test = train_test_split(
    notes, binarizer.fit_transform(tags), random_state=0
)

# %%
# Tune and test
# -------------
# The embedding is a parameter of the classifier, and not a step before it, so that
# MLkNN can learn its probabilities from notes that the embedding has not seen.
kernel = JaccardEmbedding("kernel", random_state=0)
pipeline = Pipeline([("tfidf", TfidfVectorizer()), ("knn", MLkNN(threshold="f1"))])
grid = {"knn__embedding": [None, kernel], "knn__n_neighbors": [10, 50]}
search = GridSearchCV(pipeline, grid, scoring="f1_samples", cv=3).fit(train, y_train)

print("Best:", search.best_params_)
print(f"Test F1: {f1_score(y_test, search.predict(test), average='samples'):.3f}")

# %%
# Retrieve similar notes
# ----------------------
# ``kneighbors`` searches in the embedding, where two notes are close if the tags
# that are predicted for them are alike.
query = "ugh the flight refund is broken again and the hotel invoice is awful"
print(query, "->", binarizer.inverse_transform(search.predict([query]))[0])
print("Best three:", top_labels(search, [query], 3, label_names=binarizer.classes_)[0])

tfidf, knn = search.best_estimator_
distances, indices = knn.kneighbors(tfidf.transform([query]), n_neighbors=3)
for distance, row in zip(distances[0], indices[0], strict=True):
    print(f"{distance:.2f}", binarizer.inverse_transform(y_train[[row]])[0], train[row])

# %%
# Over all test notes, the retrieved ones share far more of their tags.
_, ax = plt.subplots(figsize=(6, 4), layout="constrained")
plain = MLkNN().fit(tfidf.transform(train), y_train)
for name, model in {"Embedding": knn, "TF-IDF alone": plain}.items():
    found = y_train[model.kneighbors(tfidf.transform(test), 20, return_distance=False)]
    own = y_test[:, None]
    overlap = (found & own).sum(axis=2) / (found | own).sum(axis=2)
    ax.plot(range(1, 21), overlap.mean(axis=0), marker=".", label=name)
ax.set(xlabel="Rank of the retrieved note", ylabel="Jaccard index of the tags")
ax.set(ylim=(0, 1), xticks=[1, 5, 10, 15, 20])
ax.legend()
plt.show()
