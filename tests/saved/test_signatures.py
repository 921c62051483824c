"""Every call that a release accepted still binds, and means the same."""

import inspect
import json
import pkgutil

import pytest

from tests.discovery import ESTIMATORS
from tests.saved.files import FOLDER
from tests.saved.signatures import parameters

# (callable, parameter): defaults that have improved. Each needs an upgrade step in
# doc/changelog.rst.
NEW_DEFAULTS = {
    ("sklip:JaccardEmbedding", "n_components"),
    ("sklip.multilabel:JaccardEmbedding", "n_components"),
    ("sklip:JaccardEmbedding", "cross_fit"),
    ("sklip.multilabel:JaccardEmbedding", "cross_fit"),
    ("sklip.multilabel:plot_embedding", "marker_size"),
    ("sklip.trees:plot_tree", "tree"),
    ("sklip:PACBayesSVC", "C"),
    ("sklip.pacbayes:PACBayesSVC", "C"),
    ("sklip:MLkNN", "n_neighbors"),
    ("sklip.multilabel:MLkNN", "n_neighbors"),
}
NEW_DEFAULTS |= {
    (f"{module}:{name}", parameter)
    for module in ("sklip", "sklip.nets")
    for name, names in {
        "LCCMLPClassifier": ["max_norm", "batch_norm", "dropout"],
        "LCCMLPClassifierCV": ["max_norms", "scoring", "batch_norm", "dropout"],
        "LCCMLPRegressor": ["max_norm", "dropout"],
        "MaxGainMLPClassifier": ["max_gain", "batch_norm", "dropout"],
        "MaxGainMLPRegressor": ["max_gain", "dropout"],
        "SVMUpdateMLPClassifier": ["weight_decay"],
    }.items()
    for parameter in names
}
NEW_DEFAULTS |= {
    (f"{module}:{name}", "n_estimators")
    for module in ("sklip", "sklip.trees")
    for name in ("SGTClassifier", "SGTRegressor")
}
NEW_DEFAULTS |= {
    (f"{module}:{name}", parameter)
    for module in ("sklip", "sklip.nets")
    for name in ESTIMATORS
    if name.startswith(("LCCMLP", "MaxGainMLP"))
    for parameter in ("max_epochs", "early_stopping", "calibrate")
}
# Each needs an upgrade step too.
REMOVED = {"sklip.evaluation:PrequentialResult.curve_scores"}
# These were properties of the stacks, and are plain fitted attributes.
NOW_ATTRIBUTES = {
    "classes_",
    "n_outputs_",
    "n_features_in_",
    "feature_names_in_",
    "label_names_in_",
}
# An undocumented class attribute. The parameter of this name stays.
REMOVED |= {
    f"{module}:{name}.spectral_decay"
    for module in ("sklip", "sklip.nets")
    for name in ESTIMATORS
}


def breaks(released, function):
    """Yield the parameters through which a `released` call could fail or change."""
    old = [text.split(" ", 2) for text in released]
    new = [text.split(" ", 2) for text in parameters(function)]
    defaults = {name: default for name, _, default in new}
    places = {(position, name, kind) for position, (name, kind, _) in enumerate(new)}
    for position, (name, kind, default) in enumerate(old):
        is_positional = kind.startswith("POSITIONAL")
        has_moved = is_positional and (position, name, kind) not in places
        if name not in defaults or has_moved or (default and defaults[name] != default):
            yield name
    known = {name for name, _, _ in old}
    for name, kind, default in new:
        if name not in known and not default and "VAR_" not in kind:
            yield name


@pytest.mark.parametrize("file", sorted(FOLDER.glob("*/signatures.jsonl")))
def test_released_signatures_still_bind(file):
    broken = set()
    for path, released in map(json.loads, file.read_text().splitlines()):
        if path in REMOVED:
            continue
        owner, _, member = path.rpartition(".")
        if "StreamStacking" in owner and member in NOW_ATTRIBUTES:
            continue
        if ":" in owner:
            obj = inspect.getattr_static(pkgutil.resolve_name(owner), member)
        else:
            obj = pkgutil.resolve_name(path)
        if released is not None:
            broken |= {(path, name) for name in breaks(released, obj)}
    assert broken <= NEW_DEFAULTS


@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        (lambda a, b=1, d=0, *, c=2, e=3: None, set()),
        (lambda a, b=1, c=2: None, set()),
        (lambda a, d=0, b=1, *, c=2: None, {"b"}),
        (lambda a, *, b=1, c=2: None, {"b"}),
        (lambda a, b=1: None, {"c"}),
        (lambda a, b=5, *, c=2: None, {"b"}),
        (lambda a, b=1, *, c=2, d: None, {"d"}),
    ],
)
def test_a_break_is_noticed(changed, expected):
    released = parameters(lambda a, b=1, *, c=2: None)
    assert set(breaks(released, changed)) == expected
