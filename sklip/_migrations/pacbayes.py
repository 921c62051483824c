"""Old formats of `PACBayesSVC`."""

import numpy as np

from sklip._base.saving import State
from sklip._migrations.steps import add_keys, upgrade

# Formats 1 and 2 kept each certificate as a tuple of these.
_TERMS = ("gibbs_bound", "risk_bound", "empirical_risk", "kl", "mu", "n_samples")

add_keys(1, "PACBayesSVC", transformer=None)
add_keys(2, "PACBayesSVC", categorical_features="from_dtype")


@upgrade(1, "PACBayesSVC")
def _sum_certificates(state: State) -> None:
    """Format 1 bounded many classes by the sum of their one-vs-rest problems."""
    if parts := state.get("certificates_"):
        gibbs, risk, empirical, kl = np.sum([p[:4] for p in parts], axis=0).tolist()
        total = min(gibbs, 1.0), min(risk, 1.0), empirical, kl, np.nan, parts[0][5]
        state["certificate_"] = total if len(parts) > 1 else parts[0]
        state["transformer_"] = None


@upgrade(2, "PACBayesSVC")
def _name_the_terms(state: State) -> None:
    if "certificates_" in state:
        tuples = state["certificate_"], *state["certificates_"]
        joint, *parts = (
            dict(zip(_TERMS, one, strict=False), majority_error=None) for one in tuples
        )
        state.update(certificate_=joint, certificates_=parts, _no_bound=None)
        state["_encoder"] = None
