"""A pretend GPU: tensors keep real CPU data, but say that they are on "cuda:0".

    with PretendGPU() as gpu:
        model = LCCMLPClassifier(device="cuda").fit(X, y)
    gpu.n_waits, gpu.kernels

A mark on a tensor's storage says that it is on the device, so views share it. As on a
real one, mixing devices, `.numpy()` and CPU generators raise. It acts in the thread
that entered it, and leans on torch's internals, which the package itself may not.
"""

import contextlib
import sys
from collections import Counter
from unittest import mock

import torch
import torch.utils._device as default_device
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

# The host needs their result, or its size, before it can go on.
_WAITING = {
    *("item", "tolist", "__bool__", "__int__", "__float__", "__index__", "__format__"),
    *("__repr__", "equal", "allclose", "nonzero", "argwhere", "masked_select"),
    *("unique", "unique_consecutive", "bincount", "linalg_eigh", "linalg_eigvalsh"),
    *("linalg_svd", "linalg_svdvals", "linalg_pinv", "linalg_inv", "linalg_cholesky"),
    "linalg_solve",
}
# They read no values from their other arguments.
_FIRST_ONLY = {
    *("view_as", "reshape_as", "expand_as", "__deepcopy__"),
    "_has_compatible_shallow_copy_type",
}
_CONVOLUTIONS = {f"conv{t}{n}d" for t in ("", "_transpose") for n in (1, 2, 3)}
_RECURRENT = {"lstm", "gru", "rnn_tanh", "rnn_relu"}


def _tensors(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


def is_there(tensor):
    with torch._C.DisableTorchFunction():
        return hasattr(tensor.untyped_storage(), "pretends")


def _load_storage(storage, location):
    if location.startswith("cuda"):
        storage.pretends = True
        return storage
    return None


def _caller():
    frame = sys._getframe(1)
    while frame.f_back and (
        frame.f_code.co_filename == __file__ or "/torch/" in frame.f_code.co_filename
    ):
        frame = frame.f_back
    return f"{frame.f_code.co_filename.rpartition('/')[2]}:{frame.f_lineno}"


def _tf32(x):
    """Round to TF32's 10 bits of mantissa, and let gradients through."""
    if not isinstance(x, Tensor) or x.dtype != torch.float32:
        return x
    bits = x.detach().view(torch.int32)
    return x + (((bits + 0x1000) & ~0x1FFF).view(torch.float32) - x.detach())


def _allows_tf32(name):
    """Tell whether torch's switches let a dense or convolutional layer use TF32."""
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    if not hasattr(cudnn, "conv"):  # Before torch 2.9.
        return (matmul if name == "linear" else cudnn).allow_tf32
    return (matmul if name == "linear" else cudnn.conv).fp32_precision == "tf32"


class _Kernels(TorchDispatchMode):
    """Counts the operations that would each start at least one kernel."""

    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        free = func.is_view or "empty" in func.__name__ or "view" in func.__name__
        self.count += not free and func.namespace == "aten"
        return func(*args, **(kwargs or {}))


class _Gradients(TorchDispatchMode):
    """Marks what autograd's C++ code computes from tensors on the device."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            result = func(*args, **(kwargs or {}))
            if any(map(is_there, _tensors(args))):
                for tensor in _tensors(result):
                    tensor.untyped_storage().pretends = True
        return result


class _Generator(torch.Generator):
    """As on a GPU, seeding it makes cuDNN's dropout state stale."""

    is_reseeded = True

    def manual_seed(self, seed):
        self.is_reseeded = True
        return super().manual_seed(seed)

    def set_state(self, state):
        self.is_reseeded = True
        return super().set_state(state)


def _rebuilds_dropout(*args):
    """Tell whether cuDNN would rebuild its dropout state for a recurrent call."""
    at = next(i for i, value in enumerate(args) if isinstance(value, float))
    (dropout, training), generator = args[at : at + 2], torch.cuda.default_generators[0]
    if is_stale := bool(dropout and training and generator.is_reseeded):
        generator.is_reseeded = False
    return is_stale


class PretendGPU(TorchFunctionMode):
    """With `tf32`, layers round their operands wherever torch's switches allow it.

    `waits` counts the times that the host would wait, and `copies` the bytes that cross
    over, by the line that asked. `doubles` counts the layers that ran in float64.
    After `fork`, starting CUDA raises, and `starts` counts the attempts.
    """

    def __init__(self, *, tf32=False, count_kernels=False, free_bytes=2**33):
        super().__init__()
        self.device = torch.device("cuda", 0)
        self.tf32, self.free_bytes = tf32, free_bytes
        self.waits, self.copies, self.doubles = Counter(), Counter(), Counter()
        self._kernels = _Kernels() if count_kernels else contextlib.nullcontext()
        self._undo, self.is_forked, self.starts = [], False, Counter()

    @property
    def kernels(self):
        return self._kernels.count

    @property
    def n_waits(self):
        return self.waits.total()

    def fork(self):
        """Act from now on as in a child that was forked after CUDA was used."""
        self.is_forked = True

    def _start(self, result=None):
        if self.is_forked:
            self.starts[_caller()] += 1
            raise RuntimeError("Cannot re-initialize CUDA in forked subprocess.")
        return result

    def __enter__(self):
        undo = contextlib.ExitStack()
        if not self._undo:
            cuda = mock.patch.multiple(
                torch.cuda,
                is_available=lambda: True,
                device_count=lambda: 1,
                current_device=lambda: self._start(0),
                init=self._start,
                synchronize=lambda device=None: self.waits.update([_caller()]),
                is_current_stream_capturing=lambda: False,
                mem_get_info=lambda device=None: (self.free_bytes, self.free_bytes),
                default_generators=(_Generator(),),
            )
            undo.enter_context(cuda)
            loader = (0, lambda storage: None, _load_storage)
            loaders = [loader, *torch.serialization._package_registry]
            registry = mock.patch("torch.serialization._package_registry", loaders)
            undo.enter_context(registry)
        self._undo.append(undo)
        return super().__enter__()

    def __exit__(self, *error):
        self._undo.pop().close()
        return super().__exit__(*error)

    def _mark(self, result):
        self._start()
        for tensor in _tensors(result):
            tensor.untyped_storage().pretends = True
        return result

    def _is_ours(self, device):
        return device is not None and torch.device(device).type == self.device.type

    def _note_copy(self, tensor, waits):
        self.copies[_caller()] += tensor.nbytes
        if waits and tensor.numel():
            self.waits[_caller()] += 1

    def _move(self, tensor, there, dtype=None, non_blocking=False, **options):
        crosses = there != is_there(tensor)
        if crosses:
            self._note_copy(tensor, waits=not non_blocking)
        options["copy"] = crosses or options.get("copy", False)
        result = tensor.to(dtype or tensor.dtype, **options)
        vars(result.untyped_storage()).pop("pretends", None)
        return self._mark(result) if there else result

    def _to(self, tensor, *args, **kwargs):
        options = {k: kwargs.pop(k) for k in ("copy", "memory_format") if k in kwargs}
        device, dtype, non_blocking, _ = torch._C._nn._parse_to(*args, **kwargs)
        if device is not None and device.type == "meta":
            return tensor.to(*args, **kwargs)
        if args and isinstance(args[0], Tensor):
            there = is_there(args[0])
        else:
            there = is_there(tensor) if device is None else self._is_ours(device)
        return self._move(tensor, there, dtype, non_blocking, **options)

    def _create(self, func, name, args, kwargs):
        there = self._is_ours(kwargs["device"])
        if there and kwargs.get("generator") is not None:
            raise RuntimeError("Expected a 'cuda' device type for generator, not 'cpu'")
        result = func(*args, **{**kwargs, "device": "cpu"} if there else kwargs)
        if name in ("tensor", "as_tensor", "asarray"):
            was_there = isinstance(args[0], Tensor) and is_there(args[0])
            if there != was_there:
                result = result.clone()
                self._note_copy(result, waits=True)
        return self._mark(result) if there else result

    def _backward(self, name, outputs, inputs=(), grad_outputs=None, **kwargs):
        """Stay active, so that the Python code of a backward pass is checked too."""
        outputs, inputs = tuple(_tensors(outputs)), tuple(_tensors(inputs))
        given = _tensors(grad_outputs, kwargs.get("gradient"))
        seeds = tuple(given or self._mark([torch.ones_like(y) for y in outputs]))
        create = bool(kwargs.get("create_graph"))
        keep = bool(kwargs.get("retain_graph")) or create
        with self, self._kernels, _Gradients():
            return torch.autograd.Variable._execution_engine.run_backward(
                outputs, seeds, keep, create, inputs,
                name == "backward" or bool(kwargs.get("allow_unused")),
                accumulate_grad=name == "backward",
            )  # fmt: skip

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        if isinstance(func, torch._ops.OpOverload) or name == "_parse_to":
            return func(*args, **kwargs)
        if name in ("__get__", "__set__"):
            if func.__self__ is Tensor.data and name == "__set__":
                return func(*args)
            name = getattr(func.__self__, "__name__", "")
        if name == "to":
            return self._to(*args, **kwargs)
        if name in ("cpu", "cuda"):
            return self._move(args[0], name == "cuda")
        if name == "type_as":
            return self._to(*args)
        if name == "pin_memory":
            return args[0].clone()
        creates = func in default_device._device_constructors()
        if creates and self._is_ours(default_device.CURRENT_DEVICE):
            kwargs["device"] = kwargs.get("device") or self.device
        if kwargs.get("device") is not None:
            return self._create(func, name, args, kwargs)
        return self._operate(func, name, args, kwargs)

    def _operate(self, func, name, args, kwargs):
        is_lazy = torch.nn.parameter.is_lazy
        tensors = [t for t in _tensors(args, kwargs) if not is_lazy(t)]
        if name in _FIRST_ONLY:
            tensors = tensors[:1]
        here = [t for t in tensors if not is_there(t)]
        if len(here) == len(tensors):
            return func(*args, **kwargs)
        if name == "device":
            return self.device
        if name in ("is_cpu", "is_cuda", "is_mps"):
            return name == f"is_{self.device.type}"
        if name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError(f"can't convert {self.device} device type tensor to numpy.")
        if func in (Tensor.backward, torch.autograd.grad):
            return self._backward(name, *args, **kwargs)
        if name == "copy_":
            if here:
                self._note_copy(args[1], waits=not kwargs.get("non_blocking"))
            return func(*args, **kwargs)
        if name in ("__getitem__", "__setitem__") and is_there(args[0]):
            indices = _tensors(args[1])
            if any(i.dtype == torch.bool or not is_there(i) for i in indices):
                self.waits[_caller()] += 1
            here = [t for t in here if not any(t is i for i in indices)]
        return self._compute(func, name, args, kwargs, here)

    def _compute(self, func, name, args, kwargs, here):
        # Only a CPU scalar may join in, and it cannot be the tensor that is written.
        writes = name.endswith("_") and (not name.endswith("__") or name[:3] == "__i")
        mixes = any(t.ndim or (writes and t is args[0]) for t in here)
        if mixes or kwargs.get("generator"):
            raise RuntimeError(
                f"Expected all tensors to be on the same device, but {name} found "
                f"{self.device} and cpu."
            )
        if name in _WAITING or (name in _RECURRENT and _rebuilds_dropout(*args)):
            self.waits[_caller()] += 1
        if name == "linear" or name in _CONVOLUTIONS:
            if args[0].dtype == torch.float64:
                self.doubles[name] += 1
            if self.tf32 and _allows_tf32(name):
                args = (*tree_map(_tf32, args[:2]), *args[2:])
        with self._kernels:
            return self._mark(func(*args, **kwargs))
