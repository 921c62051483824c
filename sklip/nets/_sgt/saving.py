"""The state of a layer's trees, in the form that `torch.save` and `torch.load` take."""

from typing import Any

import numpy as np
import torch

_RECORDS = "_records"


def to_tensors(state: Any) -> Any:
    """Turn arrays into tensors, which is all that `torch.load` accepts by default.

    They may share their memory. Records go by field.
    """
    if isinstance(state, np.ndarray):
        if state.dtype.names:
            fields = {
                name: to_tensors(state[name].copy()) for name in state.dtype.names
            }
            return {_RECORDS: fields}
        if state.dtype.kind == "u" and state.itemsize > 1:
            state = state.astype(np.int64)  # torch cannot unpickle such tensors.
        return torch.from_numpy(np.ascontiguousarray(state))
    if isinstance(state, dict):
        return {to_tensors(key): to_tensors(value) for key, value in state.items()}
    if isinstance(state, list):
        return [to_tensors(value) for value in state]
    return state.item() if isinstance(state, np.generic) else state


def to_arrays(state: Any) -> Any:
    """Undo `to_tensors`, whichever device the tensors were loaded to."""
    if isinstance(state, torch.Tensor):
        return state.cpu().numpy()
    if isinstance(state, list):
        return [to_arrays(value) for value in state]
    if not isinstance(state, dict):
        return state
    if _RECORDS not in state:
        return {key: to_arrays(value) for key, value in state.items()}
    fields = to_arrays(state[_RECORDS])
    dtype = [(name, field.dtype, field.shape[1:]) for name, field in fields.items()]
    return np.rec.fromarrays(list(fields.values()), dtype=dtype).view(np.ndarray)
