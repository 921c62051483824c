"""Cross-validated accuracy of LCC with a tuned limit, on clean and on wrong labels."""

import numpy as np
from _harness import Table, spread
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.model_selection import StratifiedShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklip import LCCMLPClassifier, LCCMLPClassifierCV

# Gouk, Frank, Pfahringer and Cree: batch norm alone, and with tuned LCC in norm inf.
PUBLISHED = {
    "letter": (95.37, 96.42),
    "pendigits": (99.44, 99.52),
    "satimage": (90.82, 91.00),
    "segment": (95.37, 96.52),
    "spambase": (94.11, 94.37),
    "twonorm": (97.16, 97.41),
    "vehicle": (78.02, 80.14),
    "vowel": (86.21, 90.86),
    "waveform": (85.40, 86.51),
}


class WrongLabels(ClassifierMixin, BaseEstimator):
    """Train `estimator` after moving a share of the rows to another class."""

    def __init__(self, estimator, share=0.2):
        self.estimator = estimator
        self.share = share

    def fit(self, X, y):
        rng = np.random.default_rng(0)
        self.classes_, codes = np.unique(y, return_inverse=True)
        wrong = rng.choice(len(y), round(self.share * len(y)), replace=False)
        codes[wrong] += rng.integers(1, len(self.classes_), len(wrong))
        noisy = self.classes_[codes % len(self.classes_)]
        self.estimator_ = clone(self.estimator).fit(X, noisy)
        return self

    def predict(self, X):
        return self.estimator_.predict(X)


def fold_scores(options, models, names):
    """Return accuracies in percent, of shape (n_sets, n_models, n_folds)."""
    scaled = {name: make_pipeline(StandardScaler(), m) for name, m in models.items()}
    scores = []
    for name in names:
        table = options.compare(scaled, *options.load(name))
        scores.append(np.stack(table["scores"]))
    return 100 * np.array(scores)


def score_rows(names, scores):
    """Return a row of cells for each set, and one for the mean over the sets."""
    tables = [*scores, scores.mean(axis=0)]
    return [
        [name, *map(spread, table)]
        for name, table in zip([*names, "mean"], tables, strict=True)
    ]


def tuned_models(options):
    """Return batch norm alone and tuned LCC under one recipe, and its description."""
    epochs, n_limits = (100, 6) if options.full else (30, 4)
    recipe = {"encode": False, "max_epochs": epochs, "random_state": 0}
    hold_out = StratifiedShuffleSplit(1, test_size=0.2, random_state=0)
    models = {"Batch norm alone": LCCMLPClassifier(max_norm=None, **recipe)}
    for norm in (1, 2, np.inf) if options.full else (1,):
        models[f"With LCC, norm {norm}"] = LCCMLPClassifierCV(
            norm=norm, max_norms=n_limits, cv=hold_out, batch_norm=True, **recipe
        )
    method = (
        f"Accuracy in percent over 5 folds, on standardised features, after {epochs} "
        f"epochs. Inside each fold, LCCMLPClassifierCV chooses among {n_limits} "
        "limits on a fifth of the training rows."
    )
    return models, method


def published(options):
    models, method = tuned_models(options)
    names = options.select(list(PUBLISHED))
    if not names:
        return []
    rows = score_rows(names, fold_scores(options, models, names))
    figures = np.array([PUBLISHED[name] for name in names])
    for row, pair in zip(rows, [*figures, figures.mean(axis=0)], strict=True):
        row += [f"{figure:.2f}" for figure in pair]
    header = ["Set", *models, "Published, batch norm", "Published, with LCC"]
    credit = (
        " The published figures are those of Gouk, Frank, Pfahringer and Cree, for "
        "norm infinity and 2 x 5 folds."
    )
    return Table(header, rows, method + credit)


def wrong_labels(options):
    models, method = tuned_models(options)
    names = options.select(list(PUBLISHED))
    if not names:
        return []
    noisy = {name: WrongLabels(model) for name, model in models.items()}
    scores = fold_scores(options, noisy, names)
    gains = scores[:, 1:] - scores[:, :1]
    rows = score_rows(names, np.concatenate([scores, gains], axis=1))
    header = ["Set", *models, *(f"Gain ({name[5:]})" for name in list(models)[1:])]
    noise = " A fifth of the training and tuning labels are changed to another class."
    return Table(header, rows, method + noise)
