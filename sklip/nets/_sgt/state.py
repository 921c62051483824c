"""The state of trees as tensors, which is all that `torch.load` accepts by default."""

from typing import Any

import numpy as np
import torch

_RECORDS = "_records"


def pack(state: Any) -> Any:
    """Turn arrays into tensors that may share their memory; records go by field."""
    if isinstance(state, np.ndarray):
        if state.dtype.names:
            fields = {name: pack(state[name].copy()) for name in state.dtype.names}
            return {_RECORDS: fields}
        if state.dtype.kind == "u" and state.itemsize > 1:
            state = state.astype(np.int64)  # torch cannot unpickle such tensors.
        return torch.from_numpy(np.ascontiguousarray(state))
    if isinstance(state, dict):
        return {pack(key): pack(value) for key, value in state.items()}
    if isinstance(state, list):
        return [pack(value) for value in state]
    return state.item() if isinstance(state, np.generic) else state


def unpack(state: Any) -> Any:
    """Undo `pack`, whichever device the tensors were loaded to."""
    if isinstance(state, torch.Tensor):
        return state.cpu().numpy()
    if isinstance(state, list):
        return [unpack(value) for value in state]
    if not isinstance(state, dict):
        return state
    if _RECORDS not in state:
        return {key: unpack(value) for key, value in state.items()}
    fields = unpack(state[_RECORDS])
    dtype = [(name, field.dtype, field.shape[1:]) for name, field in fields.items()]
    return np.rec.fromarrays(list(fields.values()), dtype=dtype).view(np.ndarray)
