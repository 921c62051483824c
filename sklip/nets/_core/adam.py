"""Adam's step without the optimiser's bookkeeping, which slows an MLP by 8%."""

import torch
from torch.optim.adam import adam
from torch.optim.adamw import adamw


def bare_adam_step(optimizer: torch.optim.Adam | torch.optim.AdamW) -> None:
    """Do what a fused Adam or AdamW of one group does in `step()`, without hooks."""
    (group,) = optimizer.param_groups
    parameters = [p for p in group["params"] if p.grad is not None]
    states = [optimizer.state[p] for p in parameters]
    if not all(states):
        optimizer.step()  # This creates the moments.
        return
    beta1, beta2 = group["betas"]
    step = adamw if isinstance(optimizer, torch.optim.AdamW) else adam
    with torch.no_grad():
        step(
            parameters,
            [p.grad for p in parameters],
            [state["exp_avg"] for state in states],
            [state["exp_avg_sq"] for state in states],
            [],
            [state["step"] for state in states],
            fused=True,
            amsgrad=False,
            maximize=False,
            beta1=beta1,
            beta2=beta2,
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            eps=group["eps"],
        )
