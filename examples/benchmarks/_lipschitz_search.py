"""What the search for a limit costs."""

from functools import partial

from _harness import Table, spread
from _lipschitz_speed import interleaved_seconds, load_scaled
from sklearn.model_selection import GridSearchCV, StratifiedKFold

from sklip import LCCMLPClassifier, LCCMLPClassifierCV


def search(options):
    limits = [1.5, 2.0, 3.0, 4.0, 5.0, 6.0, 8.0, 10.0]
    epochs, repeats = (40, 3) if options.full else (15, 2)
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    recipe = {"max_epochs": epochs, "random_state": 0}
    grid = GridSearchCV(LCCMLPClassifier(**recipe), {"max_norm": limits}, cv=folds)
    together = LCCMLPClassifierCV(max_norms=limits, cv=folds, scoring=None, **recipe)
    rows = []
    for name in options.select(["vehicle", "segment", "satimage"]):
        X, y = load_scaled(options, name)
        LCCMLPClassifierCV(max_norms=[2], max_epochs=1).fit(X, y)  # Compiles for both.
        fits = [partial(model.fit, X, y) for model in (grid, together)]
        slow, fast = interleaved_seconds(fits, repeats)
        chosen = f"{grid.best_params_['max_norm']:g}, {together.max_norm_:g}"
        rows.append([name, len(X), *map(spread, (slow, fast, slow / fast)), chosen])
    header = ["Set", "Rows", "GridSearchCV, s", "LCCMLPClassifierCV, s"]
    method = (
        f"The same {len(limits)} limits, 3 folds and {epochs} epochs, with the refit, "
        f"in one process each; {repeats} repeats."
    )
    return Table([*header, "Times as fast", "Limits chosen"], rows, method)
