import torch


def flat(module):
    return torch.cat([p.detach().ravel() for p in module.parameters()]).numpy()
