"""A search for the smallest perturbation that changes a net's prediction."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import sparse
from torch import Tensor
from torch.linalg import vector_norm

from sklip._base.memory import check_memory
from sklip._base.params import BOOL, Int, check_param
from sklip._base.saving import public
from sklip.lipschitz._bounds import differentiable_copy
from sklip.lipschitz._layers import (
    dual_norm,
    random_directions,
    steepest_direction,
    without_tf32,
)
from sklip.nets._analysis.columns import Features
from sklip.nets._analysis.slopes import LinearPart
from sklip.nets._analysis.view import View
from sklip.nets._core import torch_defaults

# A step that ends on the linearised boundary seldom crosses the true one.
_OVERSHOOTS = (1.02, 1.2)
_SLIDING_OVERSHOOTS = (0, 0.02, 0.2)
_N_ANCHORS = 256
_N_BISECTIONS = 20
_BATCH_ENTRIES = 2**17


@public("sklip.nets")
@torch_defaults()
def minimum_adversarial_noise(
    model: Any,
    X: ArrayLike,
    norm: float = 2,
    *,
    features: Features = None,
    scales: Any = None,
    max_iter: int = 20,
    return_noise: bool = False,
) -> Any:
    """Return, for each row, the size of the least noise found to change its prediction.

    For each rival class, or each label, the search steps repeatedly to the linearised
    decision boundary. The shortest noise that works is then shrunk along that boundary.
    The true minimum lies between :func:`certified_radius` and this value, and equals it
    for a linear model. The perturbed rows are not confined to any range.

    Parameters
    ----------
    model, norm, features, scales
        As for :func:`certified_radius`.
    X : {array-like, sparse matrix, dataframe} of shape (n_samples, ...)
        The rows to perturb. The noise changes the prediction, right or wrong, so pass
        the correctly classified rows to measure robustness.
    max_iter : int, default=20
        Steps for each rival. The time grows with this times the number of classes.
    return_noise : bool, default=False
        Whether to return the noise too.

    Returns
    -------
    size : ndarray of shape (n_samples,)
        The norm of the noise, in the units of `scales` or else of `X`. It is infinite
        where none was found.
    noise : ndarray of the shape of X
        Only with `return_noise`. ``model.predict(X + noise)`` differs from
        ``model.predict(X)`` on each row of finite size; the other rows are NaN.
        It is in the units of `X`, with times in seconds, and is 0 in fixed columns,
        gaps and categories.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklip import LCCMLPClassifier
    >>> from sklip.nets import minimum_adversarial_noise
    >>> X, y = load_iris(return_X_y=True)
    >>> model = LCCMLPClassifier((16,), max_epochs=10, random_state=0).fit(X, y)
    >>> size, noise = minimum_adversarial_noise(model, X[:5], return_noise=True)
    >>> model.predict(X[:5] + noise) != model.predict(X[:5])
    array([ True,  True,  True,  True,  True])
    """
    max_iter = check_param("max_iter", max_iter, Int(1))
    return_noise = check_param("return_noise", return_noise, BOOL)
    view = View(model, X, norm, features, scales)
    X, shape = view.X, (len(view.logits), len(view.movement.names))
    if not len(view.logits):
        return (np.zeros(0), np.zeros(np.shape(X))) if return_noise else np.zeros(0)
    if return_noise:
        check_memory(16 * math.prod(shape), "The noise", "Pass fewer rows.")
    sizes, moves = [], []
    with without_tf32(view.net.device):
        for attack in _attacks(view):
            move = attack.run(max_iter).cpu()
            sizes.append(vector_norm(move, norm, dim=1).nan_to_num(math.inf, math.inf))
            moves += [move] if return_noise else []
    size = torch.cat(sizes).numpy()
    if not return_noise:
        return size
    noise = torch.cat(moves).numpy() @ view.movement.matrix().T
    noise[np.isinf(size)] = np.nan
    return size, noise.reshape(np.shape(X))


def _attacks(view: View) -> Iterator["_Attack"]:
    """Yield the searches, each on a batch of rows."""
    module, linear = differentiable_copy(view.net.module), view.linear_part()
    for rows, batch in view.batches():
        start = rows.start
        for x in batch.split(max(1, _BATCH_ENTRIES // linear.n_features)):
            rows = slice(start, start := start + len(x))
            error, present = view.error[rows].to(x.device), None
            if view.missing is not None:
                present = torch.from_numpy(~view.missing[rows]).to(x.device)
            yield _Attack(view, module, linear, x, view.norm, error, present)


@dataclass
class _Attack:
    """The search on one batch of the net's inputs, `x`. Noise is a move; see `View`."""

    view: View
    module: torch.nn.Module
    linear: LinearPart
    x: Tensor
    norm: float
    #: For each row, the view's `error`, and the cells that hold a value (None for all).
    error: Tensor
    present: Tensor | None

    def __post_init__(self) -> None:
        self.zero = self.x.new_zeros(len(self.x), self.linear.n_features)
        self.best = self.zero.clone()
        self.best_size = self.x.new_full((len(self.x),), math.inf)
        self.original = self.logits(self.x)
        self.rounding = self._rounding_at(self.zero)

    def logits(self, inputs: Tensor) -> Tensor:
        """Compute, and round, as `predict` does."""
        net, x = self.view.net, self.view.clip(inputs).float()
        with net.precision():
            return self.module(x if net.is_foreign else x.double()).double()

    def run(self, n_steps: int) -> Tensor:
        """Return the shortest noise found for each row, or NaN."""
        rivals = self._margins(self.original).argsort(1).T
        # A row's own class sorts last, and is no rival.
        for rival in rivals if self.view.is_multilabel else rivals[:-1]:
            self._approach(rival[:, None], n_steps)
        if len(stuck := self.best_size.isinf().nonzero()[:, 0]):
            self._search_widely(stuck, n_steps)
        self._bisect()
        self._slide(n_steps)
        # Rounding can be coarser at the boundary than at the row.
        self.rounding = self.rounding.maximum(self._rounding_at(self.best))
        longer = self.best * _OVERSHOOTS[0]
        self.best = longer.where(self._changes(longer)[:, None], self.best)
        self._bisect()
        return self.best.where(self.best_size.isfinite()[:, None], math.nan)

    def _approach(self, rival: Tensor, n_steps: int) -> None:
        """Head for the boundary with `rival` as DeepFool does, but in half steps."""
        noise = self.zero
        for step in range(n_steps):
            target = self._linearised(noise, rival)
            noise = (noise + target) / 2 if step else target
            for factor in _OVERSHOOTS:
                self._keep_if_shorter(noise * factor)

    def _search_widely(self, stuck: Tensor, n_steps: int) -> None:
        """Find any noise that works, for the rows where the gradient found none."""
        x, noise = self.x[stuck], torch.full_like(self.zero, math.inf)
        linear, n_inputs = self.linear, self.linear.n_outputs

        def attempt(moves: Tensor) -> None:
            present = 1 if self.present is None else self.present[stuck]
            noise[stuck] = moves * present
            self._keep_if_shorter(noise)

        # The same points for every row, near and far, so that none depends on another.
        directions = random_directions(_N_ANCHORS, linear.n_features).to(x)
        lengths = torch.logspace(-1, 2, _N_ANCHORS, device=x.device)
        anchors = directions * (lengths * math.sqrt(n_inputs))[:, None]
        if linear.is_identity:
            for anchor in anchors:
                attempt(anchor - x.flatten(1)[:, :n_inputs])
            return
        # A feature in tiny units dominates the gradient, so search in the net's units.
        if linear.n_features >= n_inputs:
            plain = LinearPart(sparse.eye_array(n_inputs), x.shape[1:], x.device)
            inner = replace(
                self, linear=plain, x=x, norm=2, error=self.error[stuck], present=None
            )
            attempt(_OVERSHOOTS[0] * linear.preimage(inner.run(n_steps)))
        for anchor in (anchors / linear.column_norms()).nan_to_num(0.0, 0.0, 0.0):
            attempt(anchor.expand(len(x), -1))

    def _slide(self, n_steps: int) -> None:
        """Shorten the best noise along the boundary, with an adaptive step size."""
        share = torch.ones_like(self.best[:, :1])
        for _ in range(n_steps):
            before, start = self.best_size.clone(), self.best.clone()
            noise = start.lerp(self._linearised(start), share)
            for factor in _SLIDING_OVERSHOOTS:
                self._keep_if_shorter(noise * (1 + factor * share))
            gained = (self.best_size < before)[:, None]
            share = torch.where(gained, (2 * share).clamp(max=1), share / 4)

    def _linearised(self, noise: Tensor, rival: Tensor | None = None) -> Tensor:
        """Return the shortest noise that crosses a boundary, as seen from `noise`.

        The boundary is that of `rival`, or else of the strongest one.
        """
        with torch.enable_grad():
            point = noise.clone().requires_grad_()
            margins = self._margins(self.logits(self.x + self.linear(point)))
            margin = (margins if rival is None else margins.gather(1, rival)).amin(1)
            (gradient,) = torch.autograd.grad(margin.sum(), point)
        if self.present is not None:
            gradient = gradient * self.present
        gap = margin.detach() + 2 * self.rounding - (gradient * noise).sum(1)
        length = gap / vector_norm(gradient, dual_norm(self.norm), dim=1)
        target = -length[:, None] * steepest_direction(gradient, self.norm)
        return target.where(target.isfinite().all(1, keepdim=True), noise)

    def _bisect(self) -> None:
        low, high = torch.zeros_like(self.best_size), torch.ones_like(self.best_size)
        for _ in range(_N_BISECTIONS):
            middle = (low + high) / 2
            changed = self._changes(self.best * middle[:, None])
            low, high = low.where(changed, middle), middle.where(changed, high)
        self.best *= high[:, None]
        self.best_size *= high

    def _rounding_at(self, noise: Tensor) -> Tensor:
        """Return by how much a margin must be negative for rounding not to undo it."""
        with torch.enable_grad():
            inputs = (self.x + self.linear(noise)).requires_grad_()
            logits = self.logits(inputs)
            total = self._margins(logits).amin(1).sum()
            (gradient,) = torch.autograd.grad(total, inputs)
        terms = gradient.abs() * (self.x.abs() + inputs.abs())
        reach = terms.flatten(1).sum(1) + logits.abs().amax(1)
        in_net = 2 * torch.finfo(torch.float32).eps * reach.detach()
        size = vector_norm(noise, self.norm, dim=1)
        error = self.error + self.view.error_slope * size
        slope = vector_norm(gradient.flatten(1), dual_norm(self.norm), dim=1)
        return in_net + slope * error + self.view.threshold_error

    def _keep_if_shorter(self, noise: Tensor) -> None:
        """Keep the rows of `noise` that are shorter than the best, and work."""
        size = vector_norm(noise, self.norm, dim=1)
        is_shorter = size < self.best_size
        if not noise.is_cpu:  # Trying every row costs less than waiting to pick some.
            keep = is_shorter & self._changes(noise.where(is_shorter[:, None], 0))
            self.best = noise.where(keep[:, None], self.best)
            self.best_size = size.where(keep, self.best_size)
        elif len(rows := is_shorter.nonzero()[:, 0]):
            rows = rows[self._changes(noise[rows], rows)]
            self.best[rows], self.best_size[rows] = noise[rows], size[rows]

    def _changes(self, noise: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        logits = self.logits(self.x[rows] + self.linear(noise))
        return self._margins(logits, rows).amin(1) < -self.rounding[rows]

    def _margins(self, logits: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        """Return the original prediction's margin over each alternative."""
        return self.view.margins(logits, self.original[rows])
