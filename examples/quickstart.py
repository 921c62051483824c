"""A tour of sklip: a raw table, a search, chunks, and then nets, tags and a bound."""

import time
from datetime import date, timedelta

import numpy as np
from sklearn.datasets import load_digits
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction import DictVectorizer
from sklearn.metrics import f1_score, log_loss
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.neighbors import KNeighborsClassifier
from threadpoolctl import threadpool_limits

from sklip import (
    JaccardEmbedding,
    LCCMLPClassifier,
    MaxGainMLPClassifier,
    MLkNN,
    PACBayesSVC,
    SGTClassifier,
    SGTNetwork,
)


def customers(n_rows, seed):
    """Return made-up rows with text, dates and gaps, and who of them left.

    The rows are dicts, so that this runs without pandas. A data frame does as well.
    """
    rng = np.random.default_rng(seed)
    plan = rng.choice(["monthly", "yearly", "prepaid"], n_rows)
    bill, age = rng.gamma(6, 10, n_rows), rng.uniform(18, 80, n_rows)
    days, calls = rng.integers(1500, size=n_rows), rng.poisson(1.5, n_rows)
    risk = (bill - age) / 15 * (plan != "yearly") + 2 * (calls > 3) + days / 500 - 2.5
    columns = {
        "plan": plan.tolist(),
        "bill": bill.round(2).tolist(),
        "age": np.where(rng.random(n_rows) < 0.1, None, age.round()).tolist(),
        "calls": calls.tolist(),
        "joined": [date(2020, 1, 1) + timedelta(n) for n in days.tolist()],
    }
    cells = zip(*columns.values(), strict=True)
    rows = [dict(zip(columns, row, strict=True)) for row in cells]
    return rows, np.where(risk > rng.logistic(size=n_rows), "left", "stayed")


def show(name, score, note=""):
    print(f"  {name:<48}{score:.3f}  {note}".rstrip(), flush=True)


def a_raw_table():
    (X, y), (X_test, y_test) = customers(1500, seed=0), customers(5000, seed=1)

    def report(name, model, rows=X_test, note=""):
        show(name, log_loss(y_test, model.predict_proba(rows)), note)

    print("\nA raw table of 1,500 made-up customers (test log loss; lower is better)")
    trees = SGTClassifier(random_state=0).fit(X, y)
    report("SGTClassifier", trees)
    # Boosting needs numbers.
    train, test = (
        [row | {"joined": row["joined"].toordinal()} for row in rows]
        for rows in (X, X_test)
    )
    encoder = DictVectorizer(sparse=False)
    boosting = HistGradientBoostingClassifier(early_stopping=True, random_state=0)
    boosting.fit(encoder.fit_transform(train), y)
    name = "scikit-learn's HistGradientBoostingClassifier"
    report(name, boosting, encoder.transform(test))

    print("\nThe same trees under GridSearchCV")
    search = GridSearchCV(trees, {"max_depth": [2, None]}, scoring="neg_log_loss", cv=3)
    report("SGTClassifier", search.fit(X, y), note=str(search.best_params_))

    print("\nThe first model goes on learning, from chunks of 500 new rows")
    for chunk in range(1, 21):
        trees.partial_fit(*customers(500, seed=1 + chunk))
        if chunk in (4, 20):
            report(f"after {chunk} chunks", trees)

    print("\nNets on the first 1,500 rows")
    for net in LCCMLPClassifier, MaxGainMLPClassifier, SGTNetwork:
        report(net.__name__, net(random_state=0).fit(X, y))


def label_sets():
    print("\nLabel sets: is a digit even, large, prime, looped? (example F1)")
    X, digits = load_digits(return_X_y=True)
    groups = [(0, 2, 4, 6, 8), (5, 6, 7, 8, 9), (2, 3, 5, 7), (0, 6, 8, 9)]
    y = np.column_stack([np.isin(digits, group) for group in groups])
    # Noisy pixels hide the neighbours that the embedding has to find again.
    X = np.hstack([X, np.random.default_rng(0).normal(0, 8, size=X.shape)])
    X, X_test, y, y_test = train_test_split(X, y, random_state=0)
    kernel = JaccardEmbedding("kernel", random_state=0)
    for name, model in [
        ("MLkNN in a JaccardEmbedding", MLkNN(embedding=kernel, threshold="f1")),
        ("scikit-learn's KNeighborsClassifier", KNeighborsClassifier(10)),
    ]:
        predicted = model.fit(X, y).predict(X_test)
        show(name, f1_score(y_test, predicted, average="samples", zero_division=1))


def a_proven_error_rate():
    print("\nAn SVM that bounds its own error, on the ten digits (test error)")
    X, X_test, y, y_test = train_test_split(
        *load_digits(return_X_y=True), random_state=0
    )
    model = PACBayesSVC(gamma="scale", random_state=0).fit(X, y)
    proof = f"true error <= {model.risk_bound_:.3f}, with 99% confidence"
    show("PACBayesSVC", 1 - model.score(X_test, y_test), proof)


if __name__ == "__main__":
    start = time.perf_counter()
    print("The first run also compiles sklip's kernels, which are then cached.")
    # On tables this small, threads gain nothing, and on a busy machine they only wait.
    with threadpool_limits(1):
        a_raw_table()
        label_sets()
        a_proven_error_rate()
    print(f"\nDone in {time.perf_counter() - start:.0f} s.")
