"""The keys, fields and classes that today's pickles hold.

After a deliberate change, add its upgrade and run ``python -m tests.saved.layout``.
"""

import io
import pickle
import re

import numpy as np
from scipy import sparse

from sklip._base.saving import FORMAT_VERSION
from tests.saved.cases import cases, train
from tests.saved.files import FOLDER
from tests.saved.parts import PARTS

RECORD = FOLDER / "layout.txt"


def is_ours(obj):
    return type(obj).__module__.partition(".")[0] == "sklip"


def describe(value, path):
    """Yield a line for each key below `value`. Sizes and numbers are left out."""
    if is_ours(value):
        name = f"{type(value).__module__}.{type(value).__qualname__}"
        state = value._asdict() if isinstance(value, tuple) else value.__getstate__()
        yield from describe(state, name)
        yield f"{path} {name}"
    elif isinstance(value, dict):
        for key, item in value.items():
            key = re.sub(r"^-?[\d.]+$", "#", str(key))
            # torch's bookkeeping in a module is torch's to change.
            if not re.search(r"hook|^_sklearn_version$", key):
                yield from describe(item, f"{path}/{key}")
    elif isinstance(value, list | tuple):
        for item in value:
            yield from describe(item, f"{path}/[]")
    elif isinstance(value, np.ndarray):
        for field in value.dtype.names or ():
            yield from describe(value[field], f"{path}/{field}")
        if not value.dtype.names:
            yield f"{path} {value.dtype.kind}{value.dtype.itemsize}[{value.ndim}]"
    elif sparse.issparse(value):
        yield f"{path} sparse"
    else:
        value = value.item() if isinstance(value, np.generic) else value
        is_plain = type(value).__module__ == "builtins"
        yield f"{path} {type(value).__name__ if is_plain else 'object'}"


class ClassRecorder(pickle.Pickler):
    """Lists the classes of sklip that a pickle names."""

    def __init__(self):
        super().__init__(io.BytesIO())
        self.names = set()

    def reducer_override(self, obj):
        if is_ours(obj):
            self.names.add(f"{type(obj).__module__}.{type(obj).__qualname__}")
        return NotImplemented


def current_layout():
    lines = {f"format {FORMAT_VERSION}"}
    for _, model, options in cases():
        train(model, **options)
        lines.update(describe(model, "estimator"))
    for name, (make, _) in PARTS.items():
        part, recorder = make(), ClassRecorder()
        recorder.dump(part)
        lines.update(f"class {found}" for found in recorder.names)
        # The attributes of a skorch net are mostly skorch's, and vary with its version.
        if not hasattr(part, "history"):
            lines.update(describe(part, name))
    return sorted(lines)


if __name__ == "__main__":
    RECORD.write_text("".join(f"{line}\n" for line in current_layout()))
