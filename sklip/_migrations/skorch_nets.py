"""Old formats of a `net_` or `module_` that was pickled without its estimator."""

import pkgutil
from types import SimpleNamespace

from sklip._base.saving import State
from sklip._migrations.nets import in_millions_of_bytes
from sklip._migrations.steps import UNVERSIONED, add_keys, upgrade

# Where each private class that formats 1 and 2 name is today, below `sklip.nets`.
_CLASSES = {
    "AugmentingNet": "_constrained.trainer:ConstrainedNet",
    "CentredLinear": "_certified.layers:CentredLinear",
    "CertifiedNet": "_certified.trainer:CertifiedNet",
    "ConstrainedNet": "_constrained.trainer:ConstrainedNet",
    "HalfAbsolute": "_certified.layers:HalfAbsolute",
    "IsEpoch": "_core.callbacks:IsEpoch",
    "MarginLoss": "_certified.loss:MarginLoss",
    "Net": "_constrained.trainer:ConstrainedNet",
    "SVMUpdateNet": "_svm_update.trainer:SVMUpdateNet",
    "SpectralDecay": "_constrained.callbacks:SpectralDecay",
    "TreeNet": "_sgt.trainer:TreeNet",
    "TreeNetwork": "_sgt.trainer:TreeNetwork",
    "UserLoss": "_core.losses:UserLoss",
    "WeightedLoss": "_core.losses:WeightedLoss",
}
_SETTINGS = {"CertifiedSettings", "ConstrainedSettings", "SVMUpdateSettings"}
_SETTINGS |= {"Rule", "TreeSettings"}


def find_class(name: str) -> type:
    """Return the class that takes the state of one that an old pickle names."""
    if name in _SETTINGS:
        return SimpleNamespace
    if name not in _CLASSES:
        raise AttributeError(name)
    return pkgutil.resolve_name(f"sklip.nets.{_CLASSES[name]}")


UNVERSIONED.add("Net")
add_keys(1, "Net", is_stochastic=True)


@upgrade(1, "Net")
def _gather_settings(state: State) -> None:
    """Format 1 had loose attributes. A setting that is left out gets its default."""
    state.update({name: state.pop(f"{name}_") for name in ("input_shape", "n_outputs")})
    loose = state.keys() & {"crop_padding", "flip", "dropout_"}
    settings = {name.rstrip("_"): state.pop(name) for name in loose}
    state["settings_"] = state.pop("rule_", SimpleNamespace(**settings))
    unused = ("streaming", "bare_adam", "draws_numbers", "rates_", "scheduled_")
    for name in *unused, "callback_options_", "given_callbacks_":
        state.pop(name, None)


@upgrade(2, "Net")
def _settings_as_a_dict(state: State) -> None:
    state.pop("lasting_callbacks_", None)
    state["settings_"] = dict(vars(state.get("settings_", SimpleNamespace())))


@upgrade(2, "CertifiedNet")
def _name_the_open_settings(state: State) -> None:
    if state["settings_"].get("radius") is None:
        state["settings_"]["radius"] = "auto"


@upgrade(2, "SVMUpdateNet")
def _rename_the_decay(state: State) -> None:
    state["settings_"]["decay_per_step"] = state["settings_"].pop("weight_decay", 0.0)


@upgrade(2, "TreeNet")
def _convert_the_memory(state: State) -> None:
    in_millions_of_bytes(state["settings_"])
