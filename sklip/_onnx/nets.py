"""The parts of a model that torch's exporter writes: a pipeline's steps, and nets."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import nn

from sklip._onnx.graph import OPSET, Answer, Graph
from sklip._onnx.trees import leaf_sums, ranks
from sklip.nets._analysis import answer_module, export_module, steps_module
from sklip.nets._core import torch_defaults


@torch_defaults()
def run_steps(g: Graph, steps: list[Any], table: str) -> str:
    """Return what a pipeline's steps make of the table."""
    return _splice(g, steps_module(steps), table, steps[0].n_features_in_, torch.double)


@torch_defaults()
def net_answer(g: Graph, estimator: Any, table: str) -> Answer:
    """Return what a net gives: probabilities for each class or label, or values."""
    net, width = estimator._fitted(), estimator.n_features_in_
    if net.is_continuous:
        answer = _splice(g, export_module(estimator), table, width, torch.double)
    else:
        network: Any = net.module
        layer = network.trees._trees
        forest, n_trees = layer.forest, layer.forest.n_trees
        outputs = leaf_sums(g, forest, forest.nodes["value"], n_trees, table)[0]
        x = g.cast(outputs, np.float32)
        if network.passthrough:
            x = g("Concat", x, ranks(g, layer, table), axis=1)
        head = nn.Sequential(network.without_trees(), answer_module(net))
        answer = _splice(g, head, x, n_trees + width * network.passthrough, torch.float)
    if net.classes is not None:
        return Answer(answer)
    return Answer(g("Reshape", answer, [-1, net.n_outputs]), 1e-4 * net.target_scale)


def _splice(g: Graph, module: nn.Module, x: str, width: int, dtype: torch.dtype) -> str:
    example = torch.zeros(2, width, dtype=dtype, device="cpu")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # about torch's own internals
        program: Any = torch.onnx.export(
            module.eval(),
            (example,),
            dynamic_shapes=({0: torch.export.Dim("rows")},),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    return g.splice(program.model_proto, x)
