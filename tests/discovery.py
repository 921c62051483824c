"""Every public estimator, with small settings and data, for the suites over all."""

import numpy as np
import sklearn
from sklearn.base import is_classifier, is_regressor
from sklearn.ensemble import RandomForestRegressor
from sklearn.preprocessing import StandardScaler
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

import sklip

SKLEARN_VERSION = tuple(map(int, sklearn.__version__.split(".")[:2]))
ESTIMATORS = [name for name in sklip.__all__ if name[0].isupper()]
NAMES = [name for name in ESTIMATORS if name != "IncrementalPipeline"]


def having(test):
    """Return the estimators for which `test` holds, with default parameters."""
    return [name for name in NAMES if test(getattr(sklip, name)())]


def taking(parameter):
    return having(lambda model: parameter in model.get_params(deep=False))


def _takes_label_sets(model):
    tags = get_tags(model)
    if tags.classifier_tags is None:  # A supervised transformer embeds label sets.
        return tags.target_tags.required and not is_regressor(model)
    return tags.classifier_tags.multi_label


CLASSIFIERS, REGRESSORS = having(is_classifier), having(is_regressor)
MULTILABEL = having(_takes_label_sets)
MULTIOUTPUT = having(lambda model: get_tags(model).target_tags.multi_output)
WEIGHTED = having(lambda model: has_fit_parameter(model, "sample_weight"))
STREAMING = having(lambda model: hasattr(model, "partial_fit"))
NEIGHBOURS = having(lambda model: hasattr(model, "kneighbors"))
#: Those that take missing values, categories and times.
RAW_TABLES = having(lambda model: get_tags(model).input_tags.allow_nan)
#: The nets around any module take plain numbers as they are.
ANY_UNITS = [name for name in RAW_TABLES if name not in taking("module")]
NETS = taking("device")
MODULES = [
    "sklip",
    "sklip.datasets",
    "sklip.evaluation",
    "sklip.lipschitz",
    "sklip.multilabel",
    "sklip.nets",
    "sklip.pacbayes",
    "sklip.pipeline",
    "sklip.streams",
    "sklip.trees",
]


def default(name):
    """Return an estimator with default parameters."""
    if name == "IncrementalPipeline":
        steps = [("scale", StandardScaler()), ("tree", sklip.SGTClassifier())]
        return sklip.IncrementalPipeline(steps)
    return getattr(sklip, name)()


def quick(name, **params):
    """Return a small, seeded estimator. Parameters that it lacks are ignored."""
    model = default(name)
    if name == "IncrementalPipeline":
        return model.set_params(tree=quick("SGTClassifier"))
    small = {
        "random_state": 0,
        "hidden_layer_sizes": (16,),
        "max_epochs": 3,
        "max_norms": [3.0, 10.0],
        "cv": 2,
    }
    if name == "JaccardEmbedding":
        small |= {"n_components": 2, "regressor": RandomForestRegressor(3, max_depth=4)}
    if name in ("SGTClassifier", "SGTRegressor"):
        small |= {"n_estimators": 2, "n_bags": 2, "max_epochs": 10}
    if name.startswith("SGTNetwork"):
        small["n_estimators"] = 6
    if name.startswith("StreamStacking"):
        kind = getattr(sklip, name.replace("StreamStacking", "SGT"))
        small["trees"] = kind(n_estimators=2, n_bags=2, max_epochs=3, drift=True)
    known = model.get_params(deep=False)
    return model.set_params(**{k: v for k, v in (small | params).items() if k in known})


def sample(model, n_samples=150, seed=0):
    """Return whole-numbered float32 features, exact in any dtype, and a target."""
    rng = np.random.default_rng(seed)
    X = rng.integers(-2, 3, size=(n_samples, 5)).astype(np.float32)
    signal = X[:, 0] + X[:, 1] + 0.1 * rng.normal(size=n_samples)
    return X, signal if is_regressor(model) else np.digitize(signal, [-0.8, 0.8])


def response(model, X):
    """Return the most informative output that a fitted model has."""
    for method in ("predict_proba", "decision_function", "predict", "transform"):
        if hasattr(model, method):
            return getattr(model, method)(X)
    raise AssertionError(f"{model} has no output")


def feed(model, X, y, **params):
    """Call partial_fit on a chunk of `sample`."""
    if is_classifier(model) and np.ndim(y) == 1:
        params.setdefault("classes", [0, 1, 2])
    return model.partial_fit(X, y, **params)
