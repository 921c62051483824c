"""Records the graph of a forward pass by intercepting each torch call in it.

What runs is what is bounded: hooks, overridden `forward` methods and computed weights
are all seen. Every way for a value to leave the graph ends in an error, not in a bound
that is too low.
"""

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from sklip._base.params import Real, check_param
from sklip.lipschitz._bounds import layer_rules, tensor_rules  # noqa: F401 (they fill RULES)
from sklip.lipschitz._bounds.graph import (
    RULES,
    Call,
    Identity,
    NoBound,
    Node,
    Opaque,
    functions,
    leaves,
    map_leaves,
)
from sklip.lipschitz._bounds.sealed import seal, unseal
from sklip.lipschitz._layers import Size, describe, placement

USER_RULES: dict[object, Callable[[Any, Size, float], float]] = {}

_READ_SIZES = set(functions("shape size numel nelement __len__ stride"))
# These read a tensor's shape or type, never its values.
_READ_NO_VALUES = _READ_SIZES.union(
    functions(
        "dim ndim ndimension dtype device "
        "layout requires_grad is_cuda is_cpu is_nested is_sparse is_contiguous "
        "is_floating_point is_complex __repr__ zeros_like ones_like "
        "new_zeros new_ones is_mps is_meta is_quantized"
    )
)
# These draw random numbers, whatever their arguments.
_DRAW = set(
    functions(
        "rand randn randint randperm rand_like randn_like randint_like bernoulli "
        "normal multinomial poisson binomial uniform random exponential geometric "
        "cauchy log_normal gumbel_softmax"
    )
)
# These read only the values of their first argument.
_READ_FIRST = set(functions("to type_as view_as reshape_as expand_as"))
# These read the values of all but their first.
_READ_OTHERS = set(functions("new_tensor new_full full_like"))


def _arguments_read(func: Any, args: Any, kwargs: Any) -> Any:
    if func in _READ_FIRST:
        return args[:1]
    return args[1:] if func in _READ_OTHERS else args, kwargs


def _same(first: Any, second: Any) -> bool:
    if not isinstance(first, Tensor) or not isinstance(second, Tensor):
        return type(first) is type(second) and repr(first) == repr(second)
    if first.shape != second.shape:
        return False
    return bool(((first == second) | (first.isnan() & second.isnan())).all())


def _memory(tensor: Tensor) -> int | None:
    dense = tensor.layout == torch.strided and tensor.numel()
    return tensor.untyped_storage().data_ptr() if dense else None


def _function_name(function: Any) -> str:
    name = getattr(function, "__name__", repr(function))
    return function.__self__.__name__ if name == "__get__" else name.strip("_")


class Tracer(TorchFunctionMode):
    """One forward pass. `calls` holds its operations with their constants."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module
        self.nodes: list[Node] = []
        self.calls: list[tuple[str, list[Any]]] = []
        self.reads_sizes = self.has_user_rule = False
        self._stack: list[tuple[str, nn.Module]] = [("", module)]
        self._dtype = placement(module)["dtype"]
        self._refusal: ValueError | None = None
        self._paused = False
        self._name_counts: Counter[str] = Counter()
        self._n_layer_calls = 0
        self._positions: dict[Node, int] = {}
        # By id: the tensor, its node and a copy of its values.
        self._live: dict[int, tuple[Tensor, Node, Tensor]] = {}
        # Holding these tensors stops their memory from being reused by a constant.
        self._owners: dict[int | None, Tensor] = {}

    def check_repeats(self, x: Tensor) -> None:
        """Raise unless another pass, on `x`, makes the calls that this one recorded."""
        again = Tracer(self.module)
        again.run(x)
        pairs = zip(self.calls, again.calls, strict=False)
        for (place, operands), (other_place, others) in pairs:
            same_call = place == other_place and len(operands) == len(others)
            if not same_call or not all(map(_same, operands, others)):
                raise ValueError(
                    f"{place}: it uses a value that changes from one pass to the next. "
                    "The value is random, or is computed outside torch's Python "
                    "functions."
                )

    def run(self, x: Tensor) -> Node:
        """Return the node of the module's output."""
        self._track(x, Node(Identity(), (), tuple(x.shape)), "input")
        with contextlib.ExitStack() as undo:
            for name, layer in self.module.named_modules():
                if "forward" in vars(layer):
                    undo.callback(vars(layer).update, forward=layer.forward)
                vars(layer)["forward"] = self._wrap(name, layer)
                undo.callback(vars(layer).pop, "forward")
            given = seal(x, self._note_unseen)
            try:
                with torch.no_grad(), self:
                    output = unseal(self.module(given))
            finally:
                # The module may have caught it, and TorchScript rewords it.
                if self._refusal:
                    raise self._refusal from None
        if not isinstance(output, Tensor):
            raise ValueError(
                f"The module must return one tensor, not a {type(output).__name__}."
            )
        with self._refusing("output"):
            result = self._resolve(output)
        self._log("output", [result])
        if isinstance(result, Node):
            return result
        return Node(Opaque(lambda norm: 0.0), (self.nodes[0],), tuple(output.shape))

    def _wrap(self, name: str, layer: nn.Module) -> Callable[..., Any]:
        """Return a `forward` that tells the tracer which layer is running."""
        forward = layer.forward
        if type(layer) in USER_RULES and "forward" not in vars(layer):
            forward = functools.partial(
                self._run_by_user_rule, type(layer), layer, forward
            )

        def wrapped(*args: Any, **kwargs: Any) -> Any:
            self._stack.append((name, layer))
            first, n_calls = len(self.nodes), self._n_layer_calls
            output = forward(*args, **kwargs)
            self._stack.pop()
            if len(self.nodes) > first:
                if name and n_calls == self._n_layer_calls:
                    self._label(self.nodes[first:], name)
                self._n_layer_calls += 1
            return output

        return wrapped

    def _label(self, nodes: list[Node], name: str) -> None:
        self._name_counts[name] += 1
        count = self._name_counts[name]
        for node in nodes:
            node.name = name if count == 1 else f"{name}#{count}"

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        args, kwargs = unseal((args, kwargs or {}))
        self.reads_sizes |= func in _READ_SIZES and not self._paused
        if func in _DRAW and not self._paused:
            with self._refusing(_function_name(func)):
                raise NoBound("it draws random numbers, even in evaluation mode")
        if self._paused or func in _READ_NO_VALUES:
            return func(*args, **kwargs)
        if not args and "input" in kwargs:
            args = (kwargs.pop("input"),)
        read = leaves(_arguments_read(func, args, kwargs))
        tensors = [leaf for leaf in read if isinstance(leaf, Tensor)]
        if not any(_memory(tensor) in self._owners for tensor in tensors):
            return func(*args, **kwargs)
        if func in USER_RULES:
            call = functools.partial(func, *args[1:], **kwargs)
            return self._run_by_user_rule(func, call, func, *args, **kwargs)
        name = _function_name(func)
        with self._refusing(name):
            if func not in RULES or kwargs.get("out") is not None:
                raise NoBound("sklip has no rule for it")
            kwargs.pop("out", None)
            return self._seal(self._run_by_rule(name, func, args, kwargs))

    def _seal(self, result: Any) -> Any:
        """Return a call's result, with stand-ins for its tensors."""
        if isinstance(result, tuple | list):  # perhaps named, as that of `max` is
            return type(result)([self._seal(each) for each in result])
        return seal(result, self._note_unseen) if isinstance(result, Tensor) else result

    def _note_unseen(self, func: Any) -> None:
        self._refusal = self._refusal or ValueError(
            f"{self._locate(_function_name(func))}: it runs outside torch's Python "
            "functions, as in TorchScript, an extension or another thread. Use the "
            "plain function, or give the layer's bound to register_rule."
        )

    def _run_by_rule(self, name: str, func: Any, args: Any, kwargs: Any) -> Any:
        operands, options = map_leaves(self._resolve, (args, kwargs))
        self._log(name, leaves((operands, options)))
        result = func(*args, **kwargs)

        def replay(index: int, x: Tensor) -> Tensor:
            rest, named = map_leaves(_on_cpu, (operands[1:], options))
            return leaves(func(x, *rest, **named))[index]

        for index, output in enumerate(leaves(result)):
            if isinstance(output, str) or not output.numel():  # x.type() is a name
                continue
            if index and not output.is_floating_point():  # the indices of maxima
                self._owners[_memory(output)] = output
                continue
            if output.dtype not in (torch.float32, torch.float64, self._dtype):
                raise NoBound(f"rounding to {output.dtype} is not continuous")
            shape = tuple(output.shape)
            call = Call(shape, output.dtype, functools.partial(replay, index))
            try:
                node = RULES[func](call, *operands, **options)
            except TypeError as error:
                raise NoBound("sklip has no rule for these arguments") from error
            if args and output is args[0]:
                self._overwrite(output, node)
            self._track(output, node, name)
        return result

    def _run_by_user_rule(
        self, key: object, subject: object, function: Any, /, *args: Any, **kwargs: Any
    ) -> Any:
        """Run a layer or function whose bound comes from a registered rule."""
        args, kwargs = unseal((args, kwargs))
        if self._paused:
            return function(*args, **kwargs)
        name, self.has_user_rule = _function_name(key), True
        with self._pause(), self._refusing(name):
            operands = leaves(map_leaves(self._resolve, (args, kwargs)))
            nodes = [operand for operand in operands if isinstance(operand, Node)]
            if not nodes:
                return function(*args, **kwargs)
            if len(nodes) > 1 or not args or nodes[0] is not operands[0]:
                raise NoBound("a registered rule covers only a first, single input")
            self._log(name, operands)
            # It gets a copy without NaN, which a layer of the user's may refuse.
            given = args[0].nan_to_num(-1.0)
            output = function(given, *args[1:], **kwargs)
            if not isinstance(output, Tensor):
                raise NoBound("a registered rule covers only one output tensor")
            bound = functools.partial(_user_bound, key, subject, nodes[0].shape[1:])
            node = Node(Opaque(bound), (nodes[0],), tuple(output.shape))
            changed = not _same(given, args[0].nan_to_num(-1.0))
            if changed or _memory(output) == _memory(given):
                self._overwrite(args[0], None)
            self._track(output, node, name)
            return self._seal(output)

    def _resolve(self, leaf: Any) -> Any:
        """Return a tensor's node or, if it is a constant, a copy of it."""
        if not isinstance(leaf, Tensor):
            return leaf
        if _memory(leaf) not in self._owners:
            return leaf.detach().clone()
        _, node, values = self._live.get(id(leaf), (None, None, None))
        if node is None or not _same(leaf, values):
            raise NoBound(
                "it reads the indices of maxima, or a tensor that was changed in place "
                "through another view of its memory"
            )
        return node

    def _overwrite(self, target: Tensor, node: Node | None) -> None:
        """Update the views of a tensor that was changed in place, or drop them."""
        _, before, _ = self._live.get(id(target), (None, None, None))
        size = target.numel()
        shifted = node and isinstance(node.op, Identity) and node.inputs == (before,)
        for key, (view, old, _) in list(self._live.items()):
            if _memory(view) != _memory(target):
                continue
            same_span = view.data_ptr() == target.data_ptr() and view.numel() == size
            if shifted:  # by a constant, or not at all
                self._live[key] = (view, old, view.clone())
            elif node and same_span and view.is_contiguous() and target.is_contiguous():
                alias = Node(Identity(), (node,), tuple(view.shape))
                self._live[key] = (view, alias, view.clone())
            else:
                del self._live[key]

    def _track(self, tensor: Tensor, node: Node, operation: str) -> None:
        self._live[id(tensor)] = (tensor, node, tensor.clone())
        self._owners[_memory(tensor)] = tensor
        first = len(self.nodes)
        self._add(node)
        layer = self._stack[-1][0]
        self._label(self.nodes[first:], f"{layer}.{operation}" if layer else operation)

    def _add(self, node: Node) -> None:
        if node not in self._positions:
            for parent in node.inputs:
                self._add(parent)
            self._positions[node] = len(self.nodes)
            self.nodes.append(node)

    def _log(self, operation: str, operands: list[Any]) -> None:
        described = [
            (self._positions.get(each), each.shape) if isinstance(each, Node) else each
            for each in operands
        ]
        self.calls.append((self._locate(operation), described))

    def _locate(self, operation: str) -> str:
        return f"{describe(*self._stack[-1])} has no Lipschitz bound at {operation!r}"

    @contextlib.contextmanager
    def _refusing(self, operation: str) -> Iterator[None]:
        try:
            yield
        except NoBound as error:
            self._refusal = self._refusal or ValueError(
                f"{self._locate(operation)}: {error}. If you know a bound for the "
                "layer, give it to sklip.lipschitz.register_rule."
            )
            raise self._refusal from None

    @contextlib.contextmanager
    def _pause(self) -> Iterator[None]:
        self._paused = True
        try:
            yield
        finally:
            self._paused = False


def _on_cpu(leaf: Any) -> Any:
    return leaf.cpu() if isinstance(leaf, Tensor) else leaf


def _user_bound(key: object, subject: object, shape: Size, norm: float) -> float:
    bound: Any = USER_RULES[key](subject, shape, norm)
    value = bound.item() if isinstance(bound, Tensor) else bound
    name = f"result of the rule for {_function_name(key)}"
    return check_param(name, value, Real(0, closed="left"))
