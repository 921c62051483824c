"""SVM updates against SGD: accuracy by epoch and by second, and adversarial noise."""

import math
import time

import numpy as np
from _data import load_fashion_mnist
from _harness import Options, Table, spread
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.utils.parallel import Parallel, delayed

import sklip
from sklip import nets

EPOCHS = (1, 3, 10, 30)
SGD_RATES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3)
N_ATTACKED = 100
UPDATES = {
    "SVM update": {},
    "SVM update, rival": {"multi_class": "crammer_singer"},
    "SVM update, rival, uniform": {
        "multi_class": "crammer_singer",
        "targets": "uniform",
    },
}


def load(name, seed, wrong_share):
    """Return pixels in [0, 1], with a share of the training labels made wrong."""
    if name == "digits":
        X, y = load_digits(return_X_y=True)
        X, X_test, y, y_test = train_test_split(X / 16, y, random_state=seed)
    else:
        X, y, X_test, y_test = load_fashion_mnist()
        train = slice(4000 * seed, 4000 * (seed + 1))
        X, X_test = (
            (part.reshape(-1, 784) + 1) / 2 for part in (X[train], X_test[:3000])
        )
        y, y_test = y[train], y_test[:3000]
    rng = np.random.default_rng(seed)
    wrong = rng.random(len(y)) < wrong_share
    return X, np.where(wrong, (y + rng.integers(1, 10, len(y))) % 10, y), X_test, y_test


def tuned_sgd(name, wrong_share):
    """Return the same net under SGD, at the best rate on held-out training rows."""
    X, y, _, _ = load(name, 0, wrong_share)
    X, X_valid, y, y_valid = train_test_split(X, y, test_size=0.2, random_state=0)
    free = {"max_norm": None, "batch_norm": False, "encode": False, "random_state": 0}
    recipe = {"solver": "sgd", "schedule": "constant", "max_epochs": EPOCHS[-1]}
    recipe["batch_size"] = 32
    models = [
        sklip.LCCMLPClassifier(learning_rate=r, **free, **recipe) for r in SGD_RATES
    ]

    def accuracy(model):
        try:
            return clone(model).fit(X, y).score(X_valid, y_valid)
        except ValueError:  # Diverged at this rate.
            return 0

    return max(models, key=accuracy)


def train(model, name, seed, wrong_share):
    """Return the seconds and accuracy after each epoch, and the noise at the end."""
    X, y, X_test, y_test = load(name, seed, wrong_share)
    clone(model).partial_fit(X[:50], y[:50], classes=range(10))  # Loads compiled code.
    model, seconds, accuracy = clone(model).set_params(random_state=seed), [], []
    for _ in range(EPOCHS[-1]):
        start = time.perf_counter()
        model.partial_fit(X, y, classes=range(10))
        seconds.append(time.perf_counter() - start)
        accuracy.append(model.score(X_test, y_test))
    right = X_test[model.predict(X_test) == y_test][:N_ATTACKED]
    return np.cumsum(seconds), accuracy, noise_norms(model, right)


def noise_norms(model, X):
    """Return medians: the least l2 and l-infinity noise; the former's matrix norms."""
    l2, noise = nets.minimum_adversarial_noise(model, X, return_noise=True)
    side = math.isqrt(X.shape[1])
    images = noise[np.isfinite(l2)].reshape(-1, side, side)
    sizes = [l2, nets.minimum_adversarial_noise(model, X, np.inf)]
    sizes += [np.linalg.norm(images, order, (1, 2)) for order in ("nuc", 1, np.inf)]
    return [np.median(size) for size in sizes]


def accuracy_by(budget, seconds, accuracy):
    """Return each run's accuracy after its last epoch that ended within `budget`."""
    done = (seconds <= budget).sum(axis=1)
    return spread(accuracy[np.arange(len(done)), done - 1], 3) if done.all() else "-"


def updates(options: Options) -> list[Table]:
    n_seeds = 6 if options.full else 2
    variants = UPDATES | (
        {"SVM update, uniform": {"targets": "uniform"}} if options.full else {}
    )
    cases = [
        (n, share) for n in options.select(["digits", "fashion"]) for share in (0, 0.2)
    ]
    parallel = Parallel(options.n_jobs)
    by_epoch, by_second, robustness = [], [], []
    peers = parallel(delayed(tuned_sgd)(*case) for case in cases)
    for (name, share), sgd in zip(cases, peers, strict=True):
        models = {f"SGD, rate {sgd.learning_rate}": sgd}
        for label, params in variants.items():  # On the same pixels as SGD.
            models[label] = sklip.SVMUpdateMLPClassifier(encode=False, **params)
        for label, model in models.items():
            runs = parallel(
                delayed(train)(model, name, s, share) for s in range(n_seeds)
            )
            seconds, accuracy, noise = map(np.array, zip(*runs, strict=True))
            if model is sgd:
                budgets = seconds[:, -1].max() * np.array([0.1, 0.3, 1])
            case, last = [name, f"{share:.0%}", label], spread(accuracy[:, -1], 3)
            by_epoch.append(case + [spread(accuracy[:, e - 1], 3) for e in EPOCHS])
            reached = [accuracy_by(budget, seconds, accuracy) for budget in budgets]
            by_second.append([*case, spread(seconds[:, -1], 1), *reached])
            robustness.append([*case, last, *(spread(norm, 3) for norm in noise.T)])
    case = ["Data", "Wrong labels", "Method"]
    return [
        Table(
            case + [f"Epoch {epoch}" for epoch in EPOCHS],
            by_epoch,
            f"Test accuracy of a (100, 100) ReLU net over {n_seeds} seeds, on digits "
            "and on 4,000 Fashion-MNIST images. SGD has the log loss, Nesterov "
            "momentum, batches of 32 and the best of six rates on held-out training "
            "rows. SVM updates have their defaults, but for the options named; "
            "'rival' is multi_class='crammer_singer'.",
        ),
        Table(
            [*case, "Seconds for 30 epochs", "At 0.1 T", "At 0.3 T", "At T"],
            by_second,
            "Test accuracy at equal time on one thread. T is SGD's time for 30 epochs.",
        ),
        Table(
            [
                *case,
                "Accuracy",
                "Least l2",
                "Least l-inf",
                "Nuclear",
                "1-norm",
                "Inf-norm",
            ],
            robustness,
            f"Median adversarial noise on {N_ATTACKED} correctly classified test "
            "images, with pixels in [0, 1]. The last three columns are matrix norms of "
            "the least l2 noise. The published noise is 7.32 for SVM updates against "
            "5.12 for SGD, on MNIST, so only the ratio can be compared.",
        ),
    ]
