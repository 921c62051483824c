"""Decision trees as a torch layer."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.autograd.function import once_differentiable

from sklip._base.jit import kernel_array
from sklip._base.params import Int, ListOf, Real, Rules, check_param, check_params
from sklip._base.plain import from_plain, to_plain
from sklip._base.saving import public, reading, stamp_format
from sklip._base.warning import warn_user
from sklip._input.categories import N_CODES
from sklip._input.inputs import Seed, draw_seed
from sklip._sgt.forest.layer import Growth, LayerForest, Routed, sample_for_bins
from sklip._sgt.forest.records import MAX_BINS
from sklip._sgt.forest.threads import SERIAL
from sklip.lipschitz._layers import upload
from sklip.nets._sgt.saving import to_arrays, to_tensors

# The layer that was called, the rows of that call, and the gradient of its outputs.
_Call = tuple["SGTLayer", Routed, torch.Tensor]
_SHAPE_RULES: Rules = {
    "n_features": [Int(1)],
    "n_estimators": [Int(1, 100_000)],
    "max_features": ["auto", Int(1), Real(0, 1, closed="right")],
    "max_bins": [Int(2, MAX_BINS)],
    "reduction": ["mean", "sum"],
}
# These may be assigned between steps.
_GROWTH_RULES: Rules = {
    "learning_rate": [Real(0, closed="left")],
    "max_leaf_nodes": [Int(2)],
    "grace_period": [Int(1)],
    "delta": [Real(0, 1)],
    "max_memory_mb": [Real(0)],
}


@public("sklip.nets")
class SGTLayer(nn.Module):
    """Hard decision trees that grow from the gradient of any loss.

    Each tree gives one number for each row. In training mode, every backward pass moves
    the leaves down their gradient, and splits a leaf if a t-test finds that this lowers
    the loss. So the layer learns by itself: it has no parameters for an optimiser, and
    it passes no gradient to its input.

    Gradients are divided by their running root mean square, so the scale of the loss
    does not matter. Features need no scaling either, and NaN is a missing value. The
    trees run on the CPU, and their output goes to the device and dtype that the layer
    was moved to.

    Parameters
    ----------
    n_features : int
        The width of the input.
    n_estimators : int, default=64
        The number of trees, up to 100,000, which is the width of the output.
    categorical_features : sequence of int, default=None
        Columns that hold the codes 0, 1, ... of unordered categories.
    learning_rate : float, default=0.3
        The size of the step that leaves take at each backward pass. With 0, they change
        only when a test passes. Assign to the attribute to follow a schedule.
    max_leaf_nodes : int, default=32
        The most leaves in one tree.
    max_features : int, float or "auto", default="auto"
        The features that each tree may use: 1 is one of them, and 1.0 is all. "auto"
        is 35% of them, but at least 2, and at most 24 or a tenth, whichever is more.
    max_bins : int, default=128
        The most bins for a numeric feature, up to 255. Bins come from the first
        training batch, and are mended when later rows outgrow them.
    grace_period : int, default=300
        The rows that a leaf gathers before it is tested.
    delta : float, default=1e-4
        The significance level of the test.
    max_memory_mb : float, default=64
        The memory for trees and histograms, in units of 10**6 bytes. Beyond it, only
        the most promising leaves can split.
    reduction : {"mean", "sum"}, default="mean"
        How the loss combines the rows of a batch. It matters only if batches differ in
        size.
    random_state : int, NumPy generator or None, default=None
        Seeds each tree's features and first split. None draws from torch's generator,
        as other layers do.

    Attributes
    ----------
    n_leaves_ : ndarray of shape (n_estimators,)
        The number of leaves in each tree.
    feature_importances_ : ndarray of shape (n_features,)
        Each feature's share of the loss that splits have saved; zeros before any split.

    See Also
    --------
    sklip.SGTNetwork : A classifier built on this layer.

    Notes
    -----
    Until its first forward pass in training mode, the layer outputs zeros. Each call of
    ``backward`` is one step on the rows of all the forward passes that it reaches, also
    while an optimiser accumulates gradients. A step whose gradient is not finite is
    skipped, as gradient scalers expect. ``state_dict`` holds all that training needs to
    continue exactly. Replicas under data parallelism do not share their trees.

    Examples
    --------
    >>> import torch
    >>> from sklip.nets import SGTLayer
    >>> X = torch.rand(500, 2, generator=torch.Generator().manual_seed(0))
    >>> y = (X[:, 0] > 0.7).float()
    >>> layer = SGTLayer(2, 4, learning_rate=0.02, random_state=0)
    >>> for _ in range(100):
    ...     (layer(X).sum(dim=1) - y).square().mean().backward()
    >>> layer.eval()(torch.tensor([[0.9, 0.5], [0.2, 0.5]])).sum(dim=1) > 0.5
    tensor([ True, False])
    """

    _like: torch.Tensor
    # Histograms are most of the state, so a trainer's snapshots go without them.
    _saves_histograms = True
    _threads = SERIAL  # A trainer lends its own for the length of a run.

    def __init__(
        self,
        n_features: int,
        n_estimators: int = 64,
        *,
        categorical_features: Sequence[int] | None = None,
        learning_rate: float = 0.3,
        max_leaf_nodes: int = 32,
        max_features: int | float | Literal["auto"] = "auto",
        max_bins: int = 128,
        grace_period: int = 300,
        delta: float = 1e-4,
        max_memory_mb: float = 64,
        reduction: Literal["mean", "sum"] = "mean",
        random_state: Seed = None,
    ) -> None:
        super().__init__()
        given = n_features, n_estimators, max_features, max_bins, reduction
        shape = check_params(_SHAPE_RULES, dict(zip(_SHAPE_RULES, given, strict=True)))
        self.n_features, self.n_estimators = shape["n_features"], shape["n_estimators"]
        self.max_features = _count_features(shape["max_features"], self.n_features)
        self.max_bins, self.reduction = shape["max_bins"], shape["reduction"]
        columns = ListOf(Int(0, self.n_features - 1), fewest=0)
        listed = check_param(
            "categorical_features", categorical_features, None, columns
        )
        self.categorical_features = sorted(set(listed or ()))
        self.learning_rate = learning_rate
        self.max_leaf_nodes = max_leaf_nodes
        self.grace_period = grace_period
        self.delta = delta
        self.max_memory_mb = max_memory_mb
        # Only a caller that knows the data and the layers above can give these: more
        # fields of `Growth`, and each row's second derivatives for the next backward.
        self._extra_growth: dict[str, Any] = {}
        self._curvature: torch.Tensor | None = None
        self._collector: _Collector | None = None
        self._growth()
        if random_state is None:
            random_state = int(torch.randint(2**32, (), device="cpu"))
        self._seed = draw_seed(random_state)
        self._trees: LayerForest | None = None
        # Empty; it follows `to`, and so gives the output its device and dtype.
        self.register_buffer("_like", torch.empty(0), persistent=False)

    @property
    def n_leaves_(self) -> NDArray[np.int64]:
        """The number of leaves in each tree."""
        if self._trees is None:
            return np.ones(self.n_estimators, dtype=np.int64)
        return self._trees.forest.n_leaves.copy()

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        """Each feature's share of the loss that splits have saved."""
        if self._trees is None:
            return np.zeros(self.n_features)
        return self._trees.forest.importances

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Return the output of each tree.

        Parameters
        ----------
        x : Tensor of shape (..., n_features)
            Rows, on any device.

        Returns
        -------
        outputs : Tensor of shape (..., n_estimators)
            The value of the leaf that each row reaches in each tree.
        """
        rows, shape = self._check_rows(x), (*x.shape[:-1], self.n_estimators)
        if self.training and self._trees is None and len(rows):
            self._start(rows)
        if self._trees is None or not len(rows):
            return self._like.new_zeros(shape)
        batch = self._trees.route(rows, self._threads)
        if self.training and torch.is_grad_enabled():
            self._collector = self._collector or _Collector()
            return _Receive.apply(self._collector.anchor, self, batch, shape)
        return self._outputs(batch, shape)

    def extra_repr(self) -> str:
        return f"n_features={self.n_features}, n_estimators={self.n_estimators}"

    def get_extra_state(self) -> dict[str, Any]:
        trees = self._trees
        if trees and not self._saves_histograms:
            trees = replace(trees, forest=trees.forest.compacted(histograms=False))
        shape = [self.n_features, self.n_estimators, list(self.categorical_features)]
        return stamp_format(
            {"shape": shape, "seed": self._seed, "trees": to_tensors(to_plain(trees))}
        )

    def set_extra_state(self, state: dict[str, Any]) -> None:
        with reading(type(self), to_arrays(state)) as state:
            shape = [self.n_features, self.n_estimators, self.categorical_features]
            if state["shape"] != shape:
                raise ValueError(
                    "The saved SGTLayer has n_features, n_estimators and "
                    f"categorical_features {state['shape']}, but this one has {shape}."
                )
            trees = from_plain(LayerForest | None, state["trees"])
            self._seed, self._trees = state["seed"], trees
        # What an interrupted backward pass has left belongs to the old trees.
        self._collector = self._curvature = None

    def __getstate__(self) -> dict[str, Any]:
        state = {**super().__getstate__(), "_trees": self.get_extra_state()}
        for name in "_collector", "_curvature", "_threads":
            state.pop(name, None)
        return stamp_format(state)

    def __setstate__(self, state: dict[str, Any]) -> None:
        with reading(type(self), state) as state:
            super().__setstate__(state)
            self.set_extra_state(state["_trees"])

    def _growth(self) -> Growth:
        """Check and return the settings that may be assigned between steps."""
        values = {name: getattr(self, name) for name in _GROWTH_RULES}
        growth = check_params(_GROWTH_RULES, values)
        growth["max_leaves"] = growth.pop("max_leaf_nodes")
        growth["max_bytes"] = round(1e6 * growth.pop("max_memory_mb"))
        return Growth(**growth, **self._extra_growth)

    def _prepare(
        self, X: Any, categorical: list[int], rng: np.random.Generator, **growth: Any
    ) -> None:
        """Get ready for a data set, which gives better bins than its first batch."""
        self._extra_growth = self._extra_growth | growth
        if self._trees is not None and categorical != self.categorical_features:
            self._trees.retype(categorical)
        self.categorical_features = categorical
        if self._trees is None:
            self._start(self._check_rows(torch.from_numpy(sample_for_bins(X, rng))))

    def _ranks(self, x: torch.Tensor) -> np.ndarray:
        """Return the centred quantile of each value of `x`, by the trees' bins."""
        assert self._trees is not None
        return self._trees.ranks(x.cpu().numpy().astype(np.float64))

    def _start(self, rows: np.ndarray) -> None:
        growth = self._growth()
        self._trees = LayerForest.start(
            rows,
            growth,
            n_trees=self.n_estimators,
            n_tree_features=self.max_features,
            categorical=self.categorical_features,
            max_bins=self.max_bins,
            seed=self._seed,
        )
        if shortage := self._trees.forest.shortage(growth.max_bytes):
            warn_user(shortage)

    def _check_rows(self, x: torch.Tensor) -> np.ndarray:
        if x.shape[-1:] != (self.n_features,):
            raise ValueError(
                f"SGTLayer expects {self.n_features} features on the last axis, but "
                f"the input has shape {tuple(x.shape)}."
            )
        # Moved before it is widened, since some devices have no float64.
        copied = x.detach().cpu().to(torch.float64, copy=True).numpy()
        rows = kernel_array(copied.reshape(-1, self.n_features), np.float64)
        if np.isinf(rows).any():
            raise ValueError(
                "The input contains infinity. Use NaN for a missing value."
            )
        codes = rows[:, self.categorical_features]
        wrong = (codes < 0) | (codes >= N_CODES) | (codes > np.floor(codes))
        if wrong.any():
            raise ValueError(
                f"A categorical feature holds {codes[wrong][0]:g}, but codes must be "
                f"whole numbers from 0 to {N_CODES - 1}, or NaN."
            )
        return rows

    def _outputs(self, batch: Routed, shape: tuple[int, ...]) -> torch.Tensor:
        assert self._trees is not None
        dtype = np.float64 if self._like.dtype == torch.float64 else np.float32
        values = np.array(self._trees.outputs(batch).T, dtype=dtype, order="C")
        return upload(torch.from_numpy(values.reshape(shape)), self._like)

    def _learn(self, calls: list[_Call]) -> None:
        """Take one step, as if all `calls` of a backward pass had been one batch."""
        assert self._trees is not None
        _, batches, gradients = zip(*calls, strict=True)
        batch, g = batches[0], self._by_tree(gradients[0])
        if len(calls) > 1:
            batch = self._trees.route(np.vstack([one.rows for one in batches]))
            g = np.hstack([g, *map(self._by_tree, gradients[1:])])
        if self.reduction == "mean":
            g *= g.shape[1]
        curvature, self._curvature = self._curvature, None
        h = None if curvature is None else self._by_tree(curvature)
        self._trees.learn(batch, g, h, self._growth(), self._threads)

    def _by_tree(self, derivatives: torch.Tensor) -> np.ndarray:
        table = derivatives.reshape(-1, self.n_estimators).cpu()
        floats = table if table.dtype == torch.float64 else table.float()
        return np.array(floats.numpy().T, dtype=np.float64, order="C")


class _Collector:
    """Hands a layer the gradients of all its calls, once in each backward pass.

    A triplet loss pulls on one call and pushes on another. Taken one at a time, these
    gradients would pass tests that their sum fails.
    """

    def __init__(self) -> None:
        self.received: list[_Call] = []
        # Every call depends on this, so autograd reaches it after the last of them.
        self.anchor = torch.empty(0, device="cpu", requires_grad=True)
        # The hook holds no layer: a cycle would keep its histograms in memory.
        self.anchor.register_hook(partial(_deliver, self.received))


def _deliver(received: list[_Call], _: torch.Tensor) -> None:
    calls = received[::-1]
    received.clear()
    calls[0][0]._learn(calls)


class _Receive(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, anchor: Any, layer: Any, batch: Routed, shape: Any) -> Any:
        ctx.received, ctx.layer, ctx.batch = layer._collector.received, layer, batch
        return layer._outputs(batch, shape)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        ctx.received.append((ctx.layer, ctx.batch, gradient.detach()))
        return torch.empty(0, device="cpu"), None, None, None


def _count_features(max_features: Any, n_features: int) -> int:
    count = max_features
    if max_features == "auto":
        count = min(max(2, round(0.35 * n_features)), max(24, n_features // 10))
    elif isinstance(max_features, float):
        count = max(1, round(max_features * n_features))
    return min(count, n_features)
