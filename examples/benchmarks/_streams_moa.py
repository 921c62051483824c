"""MOA's generators and learners, through CapyMOA, for `bench_streams.py`."""

import contextlib
import functools
import tempfile
import time
from pathlib import Path

import _data
import numpy as np
import pandas as pd

from sklip.datasets import load_arff

MEMBERS = 10
# Each name maps to CapyMOA's class and arguments. Boosting's default rate is meant for
# 100 members, and is scaled to these ten.
CLASSIFIERS = {
    "Adaptive forest": ("AdaptiveRandomForestClassifier", {"ensemble_size": MEMBERS}),
    "Random patches": ("StreamingRandomPatches", {"ensemble_size": MEMBERS}),
    "Boosting": (
        "StreamingGradientBoostedTrees",
        {"boosting_iterations": MEMBERS, "learning_rate": 1.25 / MEMBERS},
    ),
}
REGRESSORS = {
    "Adaptive forest": ("AdaptiveRandomForestRegressor", {"ensemble_size": MEMBERS}),
    "SOKNL": ("SOKNL", {"ensemble_size": MEMBERS}),
    "Boosting": ("StreamingGradientBoostedRegression", {}),  # 10 bags of 10 trees
}
_WARM_UP_ROWS = 2000


@functools.cache
def is_available():
    """Start Java, or say why MOA is left out."""
    try:
        import capymoa  # noqa: F401
    except (ImportError, RuntimeError) as error:  # The latter means no Java.
        print(f"MOA's learners and generators are left out: {error}")
        return False
    return True


def generate(command, n_rows):
    """Return the frame and class codes of the stream that a MOA command describes."""
    if not is_available():
        raise _data.Unavailable("Generated streams need CapyMOA and Java.")
    from moa.tasks import WriteStreamToARFFFile

    with tempfile.TemporaryDirectory() as folder:
        path, task = Path(folder, "stream.arff"), WriteStreamToARFFFile()
        task.getOptions().setViaCLIString(f"-s ({command}) -m {n_rows}")
        task.arffFileOption.setValue(str(path))
        task.prepareForUse()
        task.doTask()
        path.write_text(path.read_text().replace(",\n", "\n"))  # MOA ends rows in ","
        X, y = load_arff(path)
    return X, np.unique(np.asarray(y, dtype=str), return_inverse=True)[1]


@contextlib.contextmanager
def _as_arff(X, y):
    """Yield the path of an ARFF file, with categories and classes as their codes."""
    frame = pd.DataFrame(X).assign(y=y if y.dtype.kind == "f" else pd.Categorical(y))
    lines = ["@relation stream"]
    for j, (name, column) in enumerate(list(frame.items())):
        kind = "numeric"
        if isinstance(column.dtype, pd.CategoricalDtype):
            kind = "{" + ",".join(map(str, range(len(column.cat.categories)))) + "}"
            frame[name] = column.cat.codes.astype("Int64").where(column.notna())
        lines.append(f"@attribute a{j} {kind}")
    rows = frame.to_csv(header=False, index=False, na_rep="?", lineterminator="\n")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "stream.arff")
        path.write_text("\n".join([*lines, "@data", rows]))
        yield path


def test_then_train(name, X, y):
    """Return a learner's error on each row before learning it, and its seconds a row.

    The rows are in Java's memory beforehand, and the loop is MOA's own. A first, short
    run lets Java compile. Only this thread's time counts, and not Java's collector's.
    """
    from capymoa import classifier, regressor
    from capymoa.evaluation import ClassificationEvaluator, RegressionEvaluator
    from capymoa.stream import ARFFStream
    from com.yahoo.labs.samoa.instances import Instances
    from java.io import FileReader
    from moa.evaluation import EfficientEvaluationLoops
    from moa.streams import CachedInstancesStream

    with _as_arff(X, y) as path:
        schema = ARFFStream(path).get_schema()
        rows = Instances(FileReader(str(path)), 0, X.shape[1] + 1)
        rows.setClassIndex(X.shape[1])
        while rows.readInstance(None):
            pass
    module, learners, evaluator = classifier, CLASSIFIERS, ClassificationEvaluator
    if y.dtype.kind == "f":
        module, learners, evaluator = regressor, REGRESSORS, RegressionEvaluator
    kind, arguments = learners[name]
    for n_rows in (_WARM_UP_ROWS, len(y)):
        learner = getattr(module, kind)(schema, **arguments).moa_learner
        scores = evaluator(schema=schema)
        task = CachedInstancesStream(rows), learner, scores.moa_basic_evaluator
        start = time.thread_time()
        EfficientEvaluationLoops.PrequentialEvaluation(
            *task, None, n_rows, 0, False, False
        )
        seconds = time.thread_time() - start
    error = scores.mae() if y.dtype.kind == "f" else 100 - scores.accuracy()
    return float(error), seconds / len(y)
