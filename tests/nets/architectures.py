"""Tiny versions of the convolutional networks."""

from functools import partial

from sklip.nets import VGG, ConvNet, WideResNet

TINY = {
    "ConvNet": partial(ConvNet, channels=(4, 4), hidden_layer_sizes=(8,)),
    "VGG": partial(VGG, channels=((4, 4), (8,)), hidden_layer_sizes=(8,)),
    "WideResNet": partial(WideResNet, depth=10, width=1),
}
