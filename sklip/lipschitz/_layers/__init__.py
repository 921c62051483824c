"""Single layers: their operator norms, gains and projections."""

from sklip.lipschitz._layers.convolution import Convolution, Size, per_axis
from sklip.lipschitz._layers.devices import fetch, upload
from sklip.lipschitz._layers.gains import layer_gains
from sklip.lipschitz._layers.modules import (
    Limit,
    check_limits,
    describe,
    frozen_copy,
    placement,
    weighted_layers,
)
from sklip.lipschitz._layers.norms import (
    ROUND_UP,
    as_double,
    batch_norm_scale,
    check_gain_norm,
    check_norm,
    dense_norm,
    dual_norm,
    power_iteration,
    random_directions,
    start_vector,
    steepest_direction,
)
from sklip.lipschitz._layers.precision import GlobalSetting, default_modes, without_tf32
from sklip.lipschitz._layers.projections import (
    GainProjection,
    NormProjection,
    Projection,
)

__all__ = [
    "ROUND_UP",
    "Convolution",
    "GainProjection",
    "GlobalSetting",
    "Limit",
    "NormProjection",
    "Projection",
    "Size",
    "as_double",
    "batch_norm_scale",
    "check_gain_norm",
    "check_limits",
    "check_norm",
    "default_modes",
    "dense_norm",
    "describe",
    "dual_norm",
    "fetch",
    "frozen_copy",
    "layer_gains",
    "per_axis",
    "placement",
    "power_iteration",
    "random_directions",
    "start_vector",
    "steepest_direction",
    "upload",
    "weighted_layers",
    "without_tf32",
]
