"""EdgeConv as it is usually written, with every edge in memory. The reference for tests and the benchmark."""

import copy
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from graphter.models.layers import EdgeConv, Pointwise, TwoLayerEdgeConv, full_precision
from graphter.ops.functions import LEAKY_SLOPE


class DenseEdgeConv(EdgeConv):
    def forward(self, features: Tensor, neighbours: Tensor | None = None) -> Tensor:
        return layer(_edges(features, self.k, neighbours), self.weight, self.norm).max(2).values


class DenseTwoLayerEdgeConv(TwoLayerEdgeConv):
    def forward(self, features: Tensor, neighbours: Tensor | None = None) -> Tensor:
        hidden = layer(_edges(features, self.k, neighbours), self.weight, self.norm)
        return layer(hidden, self.second_weight, self.second_norm).max(2).values


class DensePointwise(Pointwise):
    def forward(self, input: Tensor) -> Tensor:
        return self.normalise(functional.linear(input, self.weight, self.bias))

    def normalise(self, values: Tensor) -> Tensor:
        return _normalise(values, self.norm)


_DENSE_FORMS: dict[type, type[nn.Module]] = {
    EdgeConv: DenseEdgeConv,
    TwoLayerEdgeConv: DenseTwoLayerEdgeConv,
    Pointwise: DensePointwise,
}


def dense_copy[Network: nn.Module](
    network: Network, other_forms: Mapping[type, type[nn.Module]] | None = None
) -> Network:
    """Copy the network, to be computed with edge tensors and torch's own BatchNorm."""
    network, forms = copy.deepcopy(network), {**_DENSE_FORMS, **(other_forms or {})}
    for module in network.modules():
        module.__class__ = forms.get(type(module), type(module))
    return network


def nearest(features: Tensor, k: int) -> Tensor:
    with torch.no_grad(), full_precision(features.device):
        wide = features.to(torch.promote_types(features.dtype, torch.float32))
        norms = wide.square().sum(2)
        distances = norms[:, :, None] - 2 * wide @ wide.mT + norms[:, None]
        return distances.topk(k, largest=False).indices


def _edges(features: Tensor, k: int, neighbours: Tensor | None) -> Tensor:
    """[x_j − x_i | x_i]: (B, N, k, 2C)."""
    clouds = torch.arange(len(features), device=features.device)[:, None, None]
    centres = features[:, :, None].expand(-1, -1, k, -1)
    neighbours = nearest(features, k) if neighbours is None else neighbours
    return torch.cat([features[clouds, neighbours] - centres, centres], 3)


def layer(values: Tensor, weight: Tensor, norm: nn.BatchNorm1d) -> Tensor:
    return _normalise(functional.linear(values, weight), norm)


def _normalise(values: Tensor, norm: nn.BatchNorm1d) -> Tensor:
    return functional.leaky_relu_(norm(values.flatten(0, -2)), LEAKY_SLOPE).view(values.shape)
