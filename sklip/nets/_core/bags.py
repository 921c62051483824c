"""The bags of a net, which train on the same batches as one batched product.

A bagged module's `each_bag` has the shape (n_bags, n_rows, n_outputs), and its
`forward` is the mean over the bags. A bag gives its own held-out rows a weight of 0.
"""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sklip.nets._architectures import MLP, check_size
from sklip.nets._core.batches import Batch
from sklip.nets._core.codes import Codes


class BaggedLinear(nn.Linear):
    """A dense layer whose weights, inputs and outputs have a leading axis of bags."""

    def forward(self, input: Tensor) -> Tensor:
        return torch.baddbmm(self.bias.unsqueeze(1), input, self.weight.mT)


class SharedDropout(nn.Dropout):
    """Dropout with one mask for all bags, since drawing it is slow on a CPU."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return input
        return input * F.dropout(input.new_ones(input.shape[-2:]), self.p)


class BaggedMLP(nn.Sequential):
    """`Codes`, if there are any, and then an MLP for each bag."""

    def __init__(
        self,
        n_inputs: int,
        n_outputs: int,
        hidden_layer_sizes: Sequence[int],
        *,
        n_bags: int,
        codes: Codes | None = None,
        batch_norm: bool = False,
        dropout: float = 0.0,
        input_dropout: float = 0.0,
    ) -> None:
        width = codes.n_outputs if codes else n_inputs
        make = partial(
            MLP,
            width,
            n_outputs,
            hidden_layer_sizes,
            batch_norm=batch_norm,
            dropout=dropout,
        )
        layers: list[nn.Module] = [SharedDropout(input_dropout)] * (input_dropout > 0)
        layers += [codes] if codes else []
        for layer in stack_bags(make, n_bags):
            layers.append(
                SharedDropout(dropout) if type(layer) is nn.Dropout else layer
            )
        super().__init__(*layers)
        self.n_bags = n_bags

    @property
    def codes(self) -> Codes | None:
        return next((layer for layer in self if isinstance(layer, Codes)), None)

    def bag(self, bag: int) -> nn.Sequential:
        """Return one bag's layers after the codes, as torch's own, sharing weights."""
        layers = [one for one in self if not isinstance(one, Codes | SharedDropout)]
        for i, layer in enumerate(layers):
            if isinstance(layer, BaggedLinear):
                plain = nn.Linear(layer.in_features, layer.out_features, device="meta")
                for name, weights in layer.named_parameters():
                    setattr(plain, name, nn.Parameter(weights.detach()[bag]))
                layers[i] = plain.train(self.training)
        return nn.Sequential(*layers)

    def each_bag(self, x: Tensor) -> Tensor:
        """Return the outputs, with a leading axis if there are bags."""
        first = next((one for one in self if isinstance(one, BaggedLinear)), None)
        for layer in self:
            if layer is first:  # Without codes, all bags read the same inputs.
                x = x.expand(self.n_bags, -1, -1)
            x = layer(x)
        return x

    def forward(self, input: Tensor) -> Tensor:
        outputs = self.each_bag(input)
        return outputs.mean(dim=0) if self.n_bags > 1 else outputs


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
