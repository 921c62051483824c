"""Lipschitz bounds and constraints for plain torch modules."""

from sklip.lipschitz._bounds import (
    layer_bounds,
    lipschitz_bound,
    lipschitz_lower_bound,
    register_rule,
)
from sklip.lipschitz._constrain import Constraint, constrain

__all__ = [
    "Constraint",
    "constrain",
    "layer_bounds",
    "lipschitz_bound",
    "lipschitz_lower_bound",
    "register_rule",
]
