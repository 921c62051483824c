"""Upper bounds on the Lipschitz constant of a module, through its graph."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from sklip._base.params import BOOL, CALLABLE, Int, check_param, invalid_parameter
from sklip._base.saving import public
from sklip.lipschitz._bounds.chains import Chain
from sklip.lipschitz._bounds.graph import (
    Activation,
    Conv,
    Dense,
    Identity,
    Node,
    Op,
    Scale,
)
from sklip.lipschitz._bounds.trace import trace
from sklip.lipschitz._bounds.tracer import USER_RULES
from sklip.lipschitz._layers import Size, check_norm, default_modes


@public("sklip.lipschitz")
@default_modes()
def lipschitz_bound(
    module: nn.Module, input_shape: int | Sequence[int], norm: float = 2
) -> float:
    """Return an upper bound on the Lipschitz constant of a torch module.

    For any two inputs, ``|f(a) - f(b)| <= bound * |a - b|``, where ``f`` is the module
    in evaluation mode, applied to one example. The bound follows the operations that
    the forward pass runs, hooks and functional calls included. Runs of dense layers
    are bounded as a whole, which is far tighter than the product of their norms.

    Parameters
    ----------
    module : torch.nn.Module
        A module from one tensor to one tensor. It is not changed.
    input_shape : int or tuple of int
        The shape of one input, without the batch axis.
    norm : {1, 2, np.inf}, default=2
        The norm of both inputs and outputs, taken over all their entries.

    Returns
    -------
    float
        The bound.

    Raises
    ------
    ValueError
        If an operation has no known bound. The message names it and its layer.

    See Also
    --------
    layer_bounds : Where the constant comes from.
    lipschitz_lower_bound : How tight the bound is.
    register_rule : Give the bound of another layer.

    Examples
    --------
    >>> from torch import nn
    >>> from sklip.lipschitz import lipschitz_bound
    >>> net = nn.Sequential(nn.MaxPool2d(2, stride=1), nn.Sigmoid())
    >>> lipschitz_bound(net, (1, 8, 8))
    0.5
    """
    norm = check_norm(norm)
    nodes = trace(module, check_shape(input_shape))
    with torch.device("cpu"):  # Whatever the user's default device is.
        return _bound(nodes, nodes[-1], norm)


@public("sklip.lipschitz")
@default_modes()
def layer_bounds(
    module: nn.Module,
    input_shape: int | Sequence[int],
    norm: float = 2,
    *,
    cumulative: bool = False,
) -> dict[str, float]:
    """Return the Lipschitz bound of each layer and functional call of a module.

    Parameters
    ----------
    module, input_shape, norm
        As for :func:`lipschitz_bound`.
    cumulative : bool, default=False
        If True, give the bound from the module's input to each layer's output, by
        multiplying along paths. Only then are sums and concatenations of branches
        listed. :func:`lipschitz_bound` is at most the last value, and often far less.

    Returns
    -------
    dict of str to float
        The bounds in running order. A layer has its name from ``named_modules``, and
        a functional call its own after that of its module, as in ``"block.relu"``.
        A second use ends in ``"#2"``.

    Examples
    --------
    >>> from torch import nn
    >>> from sklip.lipschitz import layer_bounds
    >>> net = nn.Sequential(nn.MaxPool2d(2, stride=1), nn.Sigmoid())
    >>> layer_bounds(net, (1, 8, 8))
    {'0': 2.0, '1': 0.25}
    >>> layer_bounds(net, (1, 8, 8), cumulative=True)
    {'0': 2.0, '1': 0.5}
    """
    norm, cumulative = check_norm(norm), check_param("cumulative", cumulative, BOOL)
    source, *nodes = trace(module, check_shape(input_shape))
    layers: dict[str, list[Node]] = {}
    for node in nodes:
        layers.setdefault(node.name or "output", []).append(node)
    bounds, result = {source: 1.0}, {}
    for name, members in layers.items():
        read = {x for node in members for x in node.inputs}
        if not cumulative:
            inputs = read.difference(members)
            if len(inputs) > 1:
                continue
            bounds = dict.fromkeys(inputs, 1.0)
        for node in members:
            before = [bounds[x] for x in node.inputs]
            with torch.device("cpu"):
                bounds[node] = _combine(node.op, before, norm, node)
        result[name] = max(bounds[node] for node in members if node not in read)
    return result


@public("sklip.lipschitz")
def register_rule(
    target: type[nn.Module] | Callable[..., Tensor],
    rule: Callable[[Any, tuple[int, ...], float], float] | None,
) -> None:
    """Give the Lipschitz bound of a layer or torch function that sklip refuses.

    The rule is trusted: bounds and certificates are only as true as it is. It holds
    for the rest of the process, and comes before sklip's own rule.

    Parameters
    ----------
    target : type or callable
        A subclass of ``torch.nn.Module``, or a torch function such as ``torch.erf``,
        from one tensor to one tensor. A subclass of `target` may compute something
        else, so it needs a rule of its own; so does the method ``Tensor.erf``.
    rule : callable or None
        ``rule(layer, input_shape, norm)`` returns the bound, where `input_shape` has
        no batch axis. For a function, `layer` is a ``functools.partial`` whose
        ``args`` and ``keywords`` are the call's other arguments. None removes the rule.

    Examples
    --------
    >>> from torch import nn
    >>> from sklip.lipschitz import lipschitz_bound, register_rule
    >>> class Sort(nn.Module):
    ...     def forward(self, x):
    ...         return x.sort().values
    >>> register_rule(Sort, lambda layer, input_shape, norm: 1.0)
    >>> lipschitz_bound(Sort(), (4,))
    1.0
    """
    is_layer = isinstance(target, type) and issubclass(target, nn.Module)
    if not is_layer and (isinstance(target, type | nn.Module) or not callable(target)):
        expected = "a subclass of torch.nn.Module or a torch function"
        raise invalid_parameter("target", expected, target)
    if rule is None:
        USER_RULES.pop(target, None)
    else:
        USER_RULES[target] = check_param("rule", rule, CALLABLE, None)


@default_modes()
def logit_bounds(
    module: nn.Module,
    input_shape: Size,
    norm: float,
    *,
    differences: bool,
    is_tuned: bool = True,
) -> Tensor:
    """Return the bound of each output or, as a matrix, of each difference of two."""
    nodes = trace(module, input_shape)
    with torch.device("cpu"):
        start, ops = _chain_before(output := nodes[-1])
        if not ops:
            identity = Dense(torch.eye(output.size, dtype=torch.float64))
            start, ops = _chain_before(Node(identity, (output,), (output.size,)))
        chain, before = _checked_chain(ops, output), _bound(nodes, start, norm)
        last = chain.matrices[-1]
        if not differences:
            return chain.row_bounds(norm, last * is_tuned)(last) * before
        bounds = chain.row_bounds(norm, (last - last.mean(0)) * is_tuned)
        return torch.stack([bounds(row - last) for row in last]) * before


def check_shape(input_shape: object) -> Size:
    """Return the shape of one example as a tuple."""
    lengths = input_shape if isinstance(input_shape, Sequence) else (input_shape,)
    return tuple(check_param("input_shape", length, Int(1)) for length in lengths)


def _bound(nodes: list[Node], output: Node, norm: float) -> float:
    """Return the bound from the input, `nodes[0]`, to `output`."""
    stages: dict[Node, tuple[Op | Chain, tuple[Node, ...]]] = {}
    needed = {output}
    for node in reversed(nodes[1:]):
        if node in needed:
            stages[node] = _stage(node)
            needed.update(stages[node][1])
    bounds = {nodes[0]: 1.0}
    for node, (stage, inputs) in reversed(stages.items()):
        before = [bounds[x] for x in inputs]
        if isinstance(stage, Chain):
            bounds[node] = stage.bound(norm) * before[0]
        else:
            bounds[node] = _combine(stage, before, norm, node)
    return float(bounds[output])


def _stage(node: Node) -> tuple[Op | Chain, tuple[Node, ...]]:
    """Return the last operations up to `node` that share a bound, and their inputs."""
    start, ops = _chain_before(node)
    if ops:
        return _checked_chain(ops, node), (start,)
    op: Any = node.op
    parent = node.inputs[0]
    conv: Any = parent.op
    is_scaled_conv = isinstance(op, Scale) and isinstance(conv, Conv)
    if not is_scaled_conv or conv.convolution.transposed:
        return op, node.inputs
    # Batch norm folds into the convolution before it, as a factor for each channel.
    n_axes = conv.weight.ndim - 1
    channels = op.diagonal.reshape(parent.shape).movedim(-n_axes, 0)
    scale = channels.abs().flatten(1).amax(1).view(-1, *[1] * n_axes)
    return replace(conv, weight=conv.weight * scale), parent.inputs


def _chain_before(node: Node) -> tuple[Node, list[Op]]:
    """Return the start and operations of the dense chain that ends at `node`.

    A chain has a dense layer before its first activation and after its last. There
    are no operations if none ends here.
    """
    ops: list[Op] = []
    start, length, open_ended = node, 0, True
    while node.inputs and isinstance(node.op, Dense | Scale | Activation | Identity):
        if isinstance(node.op, Activation) and not length:
            break
        if isinstance(node.op, Dense | Activation):
            open_ended = isinstance(node.op, Activation)
        ops.append(node.op)
        node = node.inputs[0]
        if not open_ended:
            start, length = node, len(ops)
    return start, ops[:length][::-1]


def _combine(op: Op, bounds: list[float], norm: float, node: Node) -> float:
    bound = op.combine(bounds, norm)
    # A product of finite factors may overflow, and is a true bound then.
    if math.isnan(bound) or (math.isinf(bound) and not op.factor(norm) < math.inf):
        raise _not_finite(node)
    return float(bound)


def _checked_chain(ops: list[Op], end: Node) -> Chain:
    chain = Chain.from_ops(ops)
    parts = (*chain.matrices, torch.as_tensor(chain.slopes))
    if not all(part.isfinite().all() for part in parts):
        raise _not_finite(end)
    return chain


def _not_finite(node: Node) -> ValueError:
    return ValueError(
        f"There is no finite Lipschitz bound: the weights at or before {node.name!r} "
        "are NaN or infinite."
    )
