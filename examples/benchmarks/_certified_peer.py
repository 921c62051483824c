"""deel-torchlip's orthogonal MLP, tuned for a radius, as the peer for certificates."""

import itertools
from dataclasses import dataclass, replace

import _data
import numpy as np
import torch
from sklearn.model_selection import train_test_split
from torch.nn import functional as F

BATCH_SIZE, LEARNING_RATE = 256, 0.02
SHORT, MIDDLING, LONG = 40, 200, 1000
#: Its cross-entropy's temperature in units of 1 / radius, and the margin taken off the
#: true class in radii. None stands for its hinge Kantorovich-Rubinstein loss.
LOSSES = [(1, 2), (2, 2), (0.5, 0), None]


def import_torchlip():
    try:
        from deel import torchlip
    except ImportError as error:
        raise _data.Unavailable("Install deel-torchlip.") from error
    return torchlip


@dataclass
class TorchlipNet:
    """Three orthogonal layers of 128 with GroupSort, and a head of unit rows."""

    loss: tuple[float, float] | None
    n_steps: int

    def fit(self, X, y, radius):
        torchlip = import_torchlip()
        torch.manual_seed(0)
        X, n_classes = torch.tensor(X, dtype=torch.float32), y.max() + 1
        targets = F.one_hot(torch.tensor(y), n_classes).float()
        layers = []
        for shape in itertools.pairwise([X.shape[1], 128, 128, 128]):
            layers += [torchlip.SpectralLinear(*shape), torchlip.GroupSort2()]
        net = torchlip.Sequential(*layers, torchlip.FrobeniusLinear(128, n_classes))
        criterion = self._criterion(torchlip, radius)
        optimizer = torch.optim.Adam(net.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimizer, LEARNING_RATE, self.n_steps, pct_start=0.1
        )
        epochs = (torch.randperm(len(X)) for _ in itertools.count())
        batches = (b for e in epochs for b in e.tensor_split(-(-len(X) // BATCH_SIZE)))
        for rows in itertools.islice(batches, self.n_steps):
            optimizer.zero_grad()
            criterion(net(X[rows]), targets[rows]).backward()
            optimizer.step()
            schedule.step()
        self.net_ = net.eval().vanilla_export().double().requires_grad_(False)
        return self

    def _criterion(self, torchlip, radius):
        if self.loss is None:
            return torchlip.SoftHKRMulticlassLoss(
                0.99, 2 * radius, temperature=2 / radius
            )
        temperature, margin = self.loss
        loss = torchlip.TauCrossEntropyLoss(temperature / radius)
        return lambda logits, y: loss(logits - margin * radius * y, y)

    def certify(self, X):
        """Return classes and radii, from each pair of the head's rows."""
        *hidden, head = (m.weight for m in self.net_ if hasattr(m, "weight"))
        slope = np.prod([torch.linalg.matrix_norm(W, 2) for W in hidden])
        logits = self.net_(torch.tensor(X, dtype=torch.float64))
        top, classes = logits.max(1)
        ratios = (top[:, None] - logits) / (slope * torch.cdist(head, head)[classes])
        radii = ratios.scatter(1, classes[:, None], np.inf).amin(1)
        return classes.numpy(), radii.numpy()


def tune(X, y, radius, tries_lengths=True):
    """Return the unfitted net that certifies most of a held-out quarter of the rows.

    The loss is chosen on runs of middling length, and then the length. A long run is
    tried only if a short one is worse.
    """
    X, X_valid, y, y_valid = train_test_split(X, y, stratify=y, random_state=0)

    def scored(net):
        classes, radii = net.fit(X, y, radius).certify(X_valid)
        return np.mean((classes == y_valid) & (radii >= radius)), net

    def best(*trials):
        return max(trials, key=lambda trial: trial[0])

    found = best(*(scored(TorchlipNet(loss, MIDDLING)) for loss in LOSSES))
    for n_steps in (SHORT, LONG):
        if tries_lengths and found[1].n_steps == MIDDLING:
            found = best(found, scored(replace(found[1], n_steps=n_steps)))
    return replace(found[1])
