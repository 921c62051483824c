"""Small data, and the explicit matrices of layers."""

import numpy as np
from sklearn.datasets import make_classification
from sklearn.preprocessing import scale
from torch import nn

X, y = make_classification(200, 6, n_informative=4, n_classes=3, random_state=0)

X = scale(X).astype(np.float32)

SMALL = {"hidden_layer_sizes": (16, 16), "max_epochs": 4, "random_state": 0}


def matrix(layer):
    if isinstance(layer, nn.Linear):
        return layer.weight.detach().cpu().double().numpy()
    gains = (
        layer.weight.detach().double() / (layer.running_var.double() + layer.eps).sqrt()
    )
    return np.diag(gains.cpu().numpy())


def norms(module, norm, kind=(nn.Linear, nn.BatchNorm1d)):
    """Return the norm of each layer, in every bag."""
    matrices = (matrix(m) for m in module if isinstance(m, kind))
    return np.hstack([np.linalg.norm(m, norm, axis=(-2, -1)) for m in matrices])
