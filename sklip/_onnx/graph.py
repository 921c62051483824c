"""A graph under construction, and the last operations of any model."""

from collections.abc import Iterable
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import compose, helper, numpy_helper

OPSET = 18
ML = "ai.onnx.ml"


class Answer(NamedTuple):
    """A matrix of probabilities or values in a graph, and how far rounding moves it."""

    name: str
    atol: Any = 1e-4
    rtol: float = 1e-12


class Graph:
    """Inputs, operations and constants. A value in the graph is known by its name."""

    def __init__(self, columns: Iterable[str]) -> None:
        self.graph = onnx.GraphProto(name="sklip")
        # Longer than the underscores that start any column's name, so none clashes.
        longest = max(len(name) - len(name.lstrip("_")) for name in columns)
        self._names = (f"{'_' * (longest + 1)}{number}" for number in count())

    def __call__(self, op: str, *inputs: Any, n: int = 1, **attributes: Any) -> Any:
        """Add an operation on names or constants, and return its `n` outputs."""
        names = [one if type(one) is str else self._constant(one) for one in inputs]
        outputs = [next(self._names) for _ in range(n)]
        for key, value in attributes.items():
            if isinstance(value, np.ndarray):
                attributes[key] = numpy_helper.from_array(value)
        self.graph.node.append(helper.make_node(op, names, outputs, **attributes))
        return outputs if n > 1 else outputs[0]

    def _constant(self, values: Any) -> str:
        tensor = numpy_helper.from_array(np.asarray(values), next(self._names))
        self.graph.initializer.append(tensor)
        return tensor.name

    def cast(self, x: str, dtype: Any) -> str:
        return self("Cast", x, to=_element_type(dtype))

    def input(self, name: str, dtype: Any, *width: int) -> str:
        self.graph.input.append(_declared(name, dtype, width))
        return name

    def output(self, name: str, x: str, dtype: Any, *width: int) -> None:
        self.graph.node.append(helper.make_node("Identity", [x], [name]))
        self.graph.output.append(_declared(name, dtype, width))

    def splice(self, model: onnx.ModelProto, *inputs: str) -> str:
        """Run another model on `inputs`, and return its one output."""
        part = compose.add_prefix_graph(model.graph, f"{next(self._names)}/")
        for x, own in zip(inputs, part.input, strict=True):
            self.graph.node.append(helper.make_node("Identity", [x], [own.name]))
        for node in part.node:  # They hold stack traces, with this machine's paths.
            del node.metadata_props[:]
        self.graph.node.extend(part.node)
        self.graph.initializer.extend(part.initializer)
        return part.output[0].name

    def finish(self) -> onnx.ModelProto:
        opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid(ML, 4)]
        # The oldest format that has these opsets, which the most runtimes can read.
        return helper.make_model_gen_version(
            self.graph, opset_imports=opsets, producer_name="sklip"
        )


def _element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _declared(name: str, dtype: Any, width: tuple[int, ...]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, _element_type(dtype), ["rows", *width])


def likeliest(g: Graph, proba: str, n_labels: int, cut: float | str | None) -> str:
    """Return the likeliest class's position or, with a `cut`, 0/1 for each label."""
    if cut is None:
        return g("ArgMax", proba, axis=1, keepdims=0)
    if cut != "f1":
        return g.cast(g("Greater", proba, float(cut)), np.int64)
    # As `best_f1_labels`: take the number of top labels with the best expected F1.
    sizes = np.arange(1, n_labels + 1)
    top, order = g("TopK", proba, [n_labels], n=2)
    both = g("Add", g("ReduceSum", proba, [1]), sizes.astype(float))
    of_top = g("Div", g("CumSum", top, 1), g("Div", both, 2.0))
    of_none = g("Exp", g("ReduceSum", g("Log", g("Sub", 1.0, proba)), [1]))
    best = g("ArgMax", g("Concat", of_none, of_top, axis=1), axis=1)
    is_chosen = g.cast(g("LessOrEqual", sizes, best), np.int64)
    return g("ScatterElements", is_chosen, order, is_chosen, axis=1)
