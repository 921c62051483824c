"""Which device a net runs on."""

import torch

from sklip._common.params import invalid_parameter


def resolve_device(device: str | torch.device) -> torch.device:
    """Return the device that the `device` parameter names, if this machine has it."""
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        chosen = torch.device(device) if isinstance(device, str) else device
    except RuntimeError:
        chosen = None
    if not isinstance(chosen, torch.device) or chosen.type not in ("cpu", "cuda"):
        raise invalid_parameter("device", "'auto', 'cpu', 'cuda' or 'cuda:N'", device)
    if chosen.type == "cpu":
        return torch.device("cpu")
    n_gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if (chosen.index or 0) >= n_gpus:
        raise ValueError(
            f"device={device!r} is not available: torch finds {n_gpus or 'no'} CUDA "
            "GPU on this machine. Use device='auto' or device='cpu'."
        )
    index = torch.cuda.current_device() if chosen.index is None else chosen.index
    return torch.device("cuda", index)
