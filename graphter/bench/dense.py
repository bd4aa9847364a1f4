"""EdgeConv as it is usually written, with every edge in memory. The reference for tests and the benchmark."""

import copy
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from graphter.models.layers import EdgeConv, Pointwise
from graphter.ops.functions import LEAKY_SLOPE

Network = TypeVar("Network", bound=nn.Module)


class DenseEdgeConv(EdgeConv):
    def forward(self, features: Tensor) -> Tensor:
        with torch.no_grad():
            norms = features.square().sum(2)
            distances = norms[:, :, None] - 2 * features @ features.mT + norms[:, None]
            nearest = distances.topk(self.k, largest=False).indices
        clouds = torch.arange(len(features), device=features.device)[:, None, None]
        centres = features[:, :, None].expand(-1, -1, self.k, -1)
        edges = torch.cat([features[clouds, nearest] - centres, centres], 3)
        return _norm_and_activate(self.norm, functional.linear(edges, self.weight)).max(2).values


class DensePointwise(Pointwise):
    def forward(self, input: Tensor) -> Tensor:
        return _norm_and_activate(self.norm, functional.linear(input, self.weight, self.bias))


def _norm_and_activate(norm: nn.BatchNorm1d, values: Tensor) -> Tensor:
    return functional.leaky_relu_(norm(values.flatten(0, -2)), LEAKY_SLOPE).view(values.shape)


def dense_copy(network: Network) -> Network:
    """The same network and weights, computed with edge tensors and torch's own BatchNorm."""
    network = copy.deepcopy(network)
    for module in network.modules():
        if isinstance(module, EdgeConv | Pointwise):
            module.__class__ = DenseEdgeConv if isinstance(module, EdgeConv) else DensePointwise
    return network
