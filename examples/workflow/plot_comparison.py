"""
Compare estimators on one data set and on many
==============================================

:func:`~sklip.evaluation.compare` scores estimators on shared folds and tests each
against the first. :func:`~sklip.evaluation.compare_ranks` joins such results over
several data sets.
"""

import matplotlib.pyplot as plt
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from sklip import MLkNN, SGTClassifier
from sklip.evaluation import compare, compare_ranks

estimators = {
    "decision tree": DecisionTreeClassifier(random_state=0),
    "logistic regression": make_pipeline(StandardScaler(), LogisticRegression()),
    "MLkNN": make_pipeline(StandardScaler(), MLkNN()),
    "SGTClassifier": SGTClassifier(random_state=0),
}
print(compare(estimators, *datasets.load_wine(return_X_y=True), random_state=0))

# %%
# Over several data sets, a bar joins the estimators that Nemenyi's test cannot tell
# apart. With as few sets as here, only large gaps in rank count.

problems = [
    datasets.load_iris(return_X_y=True),
    datasets.load_wine(return_X_y=True),
    datasets.load_breast_cancer(return_X_y=True),
    datasets.make_moons(600, noise=0.3, random_state=0),
    datasets.make_circles(600, noise=0.1, random_state=0),
    datasets.make_hastie_10_2(600, random_state=0),
    datasets.make_blobs(600, centers=5, cluster_std=2, random_state=0),
    datasets.make_classification(600, n_informative=8, random_state=0),
]
tables = [
    compare(estimators, X, y, cv=3, n_repeats=1, random_state=0) for X, y in problems
]
ranks = compare_ranks(tables)
print(ranks)
ranks.plot()
plt.show()
