"""The embedding's loss over pairs of rows, and the Adam step that lowers it.

With t the distance of two label sets and d2 the squared distance of their embeddings,
a pair's loss is (t - d2)^2 if t < 1, -min(1, d2) if t is 1, and 0 if t is NaN.
"""

import numpy as np

from sklip._base.jit import jit


def pair_loss(
    points: np.ndarray, partners: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each point's weighted loss over `partners`, and its gradient.

    `targets` has shape (n_points, n_partners). The partners are held fixed, so the
    gradient of a sum over all ordered pairs is twice this one.
    """
    slopes = points @ partners.T
    losses = _losses_and_slopes(
        slopes,
        np.einsum("ij,ij->i", points, points),
        np.einsum("ij,ij->i", partners, partners),
        np.ascontiguousarray(targets),
        weights,
    )
    return losses, 2 * (slopes.sum(axis=1)[:, None] * points - slopes @ partners)


@jit(fastmath=True)
def _losses_and_slopes(
    dots: np.ndarray,
    point_norms: np.ndarray,
    partner_norms: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """Return the losses, and overwrite `dots` with the weighted d loss / d d2."""
    losses = np.empty(dots.shape[0])
    for i in range(dots.shape[0]):
        total = 0.0
        for j in range(dots.shape[1]):
            d2 = point_norms[i] + partner_norms[j] - 2.0 * dots[i, j]
            gap = d2 - targets[i, j]
            overlap = targets[i, j] < 1.0
            push = -1.0 if d2 < 1.0 else 0.0
            weight = weights[j] if targets[i, j] >= 0.0 else 0.0
            total += weight * (gap * gap if overlap else -min(1.0, d2))
            dots[i, j] = weight * (2.0 * gap if overlap else push)
        losses[i] = total
    return losses


@jit(fastmath=True)
def adam_step(
    values: np.ndarray,
    gradient: np.ndarray,
    mean: np.ndarray,
    square: np.ndarray,
    step: int,
    rate: float,
) -> None:
    """Make step number `step`, from 1, of Adam on flat arrays, in place."""
    rate /= 1.0 - 0.9**step
    unbias = 1.0 / (1.0 - 0.999**step)
    for i in range(len(values)):
        mean[i] += 0.1 * (gradient[i] - mean[i])
        square[i] += 0.001 * (gradient[i] * gradient[i] - square[i])
        values[i] -= rate * mean[i] / (np.sqrt(square[i] * unbias) + 1e-8)
