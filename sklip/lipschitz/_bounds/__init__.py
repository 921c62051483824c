"""Whole modules: tracing a forward pass, and bounding it from above and below."""

from sklip.lipschitz._bounds.lower import differentiable_copy, lipschitz_lower_bound
from sklip.lipschitz._bounds.upper import (
    layer_bounds,
    lipschitz_bound,
    logit_bounds,
    register_rule,
)

__all__ = [
    "differentiable_copy",
    "layer_bounds",
    "lipschitz_bound",
    "lipschitz_lower_bound",
    "logit_bounds",
    "register_rule",
]
