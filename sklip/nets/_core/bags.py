"""The bags of a net, which train on the same batches as one batched product.

A bagged module's `each_bag` has the shape (n_bags, n_rows, n_outputs), and its
`forward` is the mean over the bags. A bag gives its own held-out rows a weight of 0.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from sklip.nets._architectures import check_size
from sklip.nets._core.batches import Batch


class BaggedLinear(nn.Linear):
    """A dense layer whose weights, inputs and outputs have a leading axis of bags."""

    def forward(self, input: Tensor) -> Tensor:
        return torch.baddbmm(self.bias.unsqueeze(1), input, self.weight.mT)


def stack_bags(make: Callable[[], nn.Sequential], n_bags: int) -> nn.Sequential:
    """Return the module that `make` gives, with the dense layers of `n_bags` such."""
    module = make()
    check_size(sum(one.numel() for one in module.parameters()), n_copies=n_bags)
    others = [make() for _ in range(n_bags - 1)]
    for i, layers in enumerate(zip(module, *others, strict=True)):
        if others and isinstance(first := layers[0], nn.Linear):
            stacked = module[i] = BaggedLinear(first.in_features, first.out_features)
            for name, one in stacked.named_parameters():
                one.data = torch.stack([getattr(layer, name).data for layer in layers])
    return module


def dense_widths(module: nn.Module) -> list[int]:
    """Return the number of outputs of each dense layer, over all its bags."""
    layers = (one for one in module.modules() if isinstance(one, nn.Linear))
    return [
        one.out_features * (len(one.bias) if isinstance(one, BaggedLinear) else 1)
        for one in layers
    ]


def bag_weights(batch: Batch, n_bags: int) -> Tensor | None:
    """Return the weights of `batch` for one bag after another, with 0 if held out."""
    weights = None if batch.weights is None else torch.cat([batch.weights] * n_bags)
    if batch.bags is None:
        return weights
    bags = torch.arange(n_bags, device=batch.bags.device)
    kept = (batch.bags != bags[:, None]).float().view(-1, *[1] * (batch[1].ndim - 1))
    kept /= kept.mean()
    return kept if weights is None else kept * weights


def out_of_bag(outputs: Tensor, bags: Tensor) -> Tensor:
    """Return, for each row, the outputs of the bag that held it out."""
    return outputs[bags, torch.arange(len(bags), device=bags.device)]
