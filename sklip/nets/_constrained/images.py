"""Training on signals, images and volumes: the crop-and-flip augmentation."""

from collections.abc import Iterator

import numpy as np
import torch
from torch.nn import functional as F

from sklip.nets._architectures import VGG, ConvNet, WideResNet
from sklip.nets._core import Batch, Net, Rows, send

CONVOLUTIONAL = (ConvNet, VGG, WideResNet)


def crop_and_flip(
    inputs: torch.Tensor, padding: int, flip: bool, rng: np.random.Generator
) -> torch.Tensor:
    """Shift each (channels, *size) input by up to `padding`; mirror half of them."""
    n_rows, _, *size = inputs.shape
    inputs = F.pad(inputs, [padding] * 2 * len(size))
    for axis, length in enumerate(size, start=2):
        kept = rng.integers(2 * padding + 1, size=(n_rows, 1)) + np.arange(length)
        if flip and axis == inputs.ndim - 1:
            kept = np.where(rng.random((n_rows, 1)) < 0.5, kept[:, ::-1], kept)
        shape = [n_rows, *[1] * (inputs.ndim - 1)]
        shape[axis] = length
        inputs = inputs.take_along_dim(send(kept, inputs.device).view(shape), axis)
    return inputs


class AugmentingNet(Net):
    """A net that augments its training batches, on their device."""

    crop_padding = 0
    flip = False

    def batches(self, rows: Rows, training: bool) -> Iterator[Batch]:
        # Pooling and convolution are faster with channels last, but a module from
        # elsewhere may call `view`, which that layout breaks.
        reorders = isinstance(self.module_, CONVOLUTIONAL) and len(rows.shape) == 3
        for batch in super().batches(rows, training):
            inputs, targets = batch
            if training and (self.crop_padding or self.flip):
                inputs = crop_and_flip(inputs, self.crop_padding, self.flip, self.rng_)
            if reorders:
                inputs = inputs.clone(memory_format=torch.channels_last)
            changed = Batch((inputs, targets))
            changed.weights = batch.weights
            yield changed
