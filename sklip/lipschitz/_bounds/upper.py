"""Upper bounds on the Lipschitz constant of a module, through its graph."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from sklip._common.formats import public
from sklip._common.params import check_bool, check_int, invalid_parameter
from sklip.lipschitz._bounds.chains import Chain
from sklip.lipschitz._bounds.graph import (
    Activation,
    Conv,
    Dense,
    Identity,
    Node,
    Scale,
    Step,
)
from sklip.lipschitz._bounds.trace import USER_RULES, trace
from sklip.lipschitz._layers import Size, check_norm


@public("sklip.lipschitz")
@torch.inference_mode(False)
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
    return _bound(nodes, nodes[-1], norm)


@public("sklip.lipschitz")
@torch.inference_mode(False)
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
    module : torch.nn.Module
        A module from one tensor to one tensor. It is not changed.
    input_shape : int or tuple of int
        The shape of one input, without the batch axis.
    norm : {1, 2, np.inf}, default=2
        The norm of inputs and outputs.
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
    norm, cumulative = check_norm(norm), check_bool("cumulative", cumulative)
    source, *nodes = trace(module, check_shape(input_shape))
    layers: dict[str, list[Node]] = {}
    for node in nodes:
        layers.setdefault(node.name or "output", []).append(node)
    bounds, result = {source: 1.0}, {}
    for name, members in layers.items():
        if not cumulative:
            inputs = {x for node in members for x in node.inputs}.difference(members)
            if len(inputs) > 1:
                continue
            bounds = dict.fromkeys(inputs, 1.0)
        for node in members:
            bounds[node] = _combine(
                node.step, [bounds[x] for x in node.inputs], norm, node
            )
        result[name] = max(bounds[node] for node in _ends(members))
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
    elif callable(rule):
        USER_RULES[target] = rule
    else:
        raise invalid_parameter("rule", "a callable or None", rule)


@torch.inference_mode(False)
def logit_bounds(
    module: nn.Module, input_shape: Size, norm: float, *, differences: bool
) -> Tensor:
    """Return the bound of each output or, as a matrix, of each difference of two."""
    nodes = trace(module, input_shape)
    output = nodes[-1]
    start, steps = _chain_before(output)
    if not steps:
        identity = Dense(torch.eye(output.size, dtype=torch.float64))
        start, steps = _chain_before(Node(identity, (output,), (output.size,)))
    chain = _checked_chain(steps, output)
    last = chain.matrices[-1]
    if differences:
        bounds = chain.row_bounds(norm, last - last.mean(0))
        result = torch.stack([bounds(row - last) for row in last])
    else:
        result = chain.row_bounds(norm, last)(last)
    return result * _bound(nodes, start, norm)


def check_shape(input_shape: object) -> Size:
    """Return the shape of one example as a tuple."""
    lengths = input_shape if isinstance(input_shape, Sequence) else (input_shape,)
    return tuple(check_int("input_shape", length, 1) for length in lengths)


def _bound(nodes: list[Node], output: Node, norm: float) -> float:
    """Return the bound from the input, `nodes[0]`, to `output`."""
    stages: dict[Node, tuple[Step | Chain, tuple[Node, ...]]] = {}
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


def _stage(node: Node) -> tuple[Step | Chain, tuple[Node, ...]]:
    """Return the longest stretch ending at `node` with one bound, and its inputs."""
    start, steps = _chain_before(node)
    if steps:
        return _checked_chain(steps, node), (start,)
    step, parent = node.step, node.inputs[0]
    conv = parent.step
    if (
        isinstance(step, Scale)
        and isinstance(conv, Conv)
        and not conv.convolution.transposed
    ):
        # Batch norm folds into the convolution before it, as a factor for each channel.
        channels = step.diagonal.reshape(parent.shape).movedim(-conv.weight.ndim + 1, 0)
        scale = (
            channels.abs().flatten(1).amax(1).view(-1, *[1] * (conv.weight.ndim - 1))
        )
        return Conv(conv.convolution, conv.weight * scale, conv.size), parent.inputs
    return step, node.inputs


def _chain_before(node: Node) -> tuple[Node, list[Step]]:
    """Return the start and steps of the chain of dense layers that ends at `node`.

    A chain has a dense layer before its first activation and after its last. There
    are no steps if none ends here.
    """
    steps: list[Step] = []
    start, length, open_ended = node, 0, True
    while node.inputs and isinstance(node.step, Dense | Scale | Activation | Identity):
        if isinstance(node.step, Activation) and not length:
            break
        if isinstance(node.step, Dense | Activation):
            open_ended = isinstance(node.step, Activation)
        steps.append(node.step)
        node = node.inputs[0]
        if not open_ended:
            start, length = node, len(steps)
    return start, steps[:length][::-1]


def _ends(members: list[Node]) -> list[Node]:
    used = {x for node in members for x in node.inputs}
    return [node for node in members if node not in used]


def _combine(step: Step, bounds: list[float], norm: float, node: Node) -> float:
    bound = step.combine(bounds, norm)
    if math.isnan(bound) or (
        math.isinf(bound) and not math.isfinite(step.factor(norm))
    ):
        raise _not_finite(node)
    return float(bound)


def _checked_chain(steps: list[Step], end: Node) -> Chain:
    chain = Chain.from_steps(steps)
    if not all(
        torch.as_tensor(x).isfinite().all() for x in (*chain.matrices, chain.slopes)
    ):
        raise _not_finite(end)
    return chain


def _not_finite(node: Node) -> ValueError:
    return ValueError(
        f"There is no finite Lipschitz bound: the weights at or before {node.name!r} "
        "are NaN or infinite."
    )
