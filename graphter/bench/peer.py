"""The same networks on PyTorch Geometric's `EdgeConv`, which only the benchmark needs."""

from functools import cached_property
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn

from graphter.bench import dense
from graphter.models.layers import EdgeConv, TwoLayerEdgeConv

# PyTorch Geometric 2.8 scripts a few classes as it is imported, and torch 2.16 has no TorchScript. EdgeConv uses none.
with patch.object(torch.jit, "script", lambda each: each, create=True):
    import torch_geometric


class _Messages:
    """Its own kNN is a separate compiled package, so the graph comes from the dense form's."""

    k: int

    @cached_property
    def _layer(self) -> Any:
        return torch_geometric.nn.EdgeConv(self._on_edges, aggr="max")

    def _on_edges(self, edges: Tensor) -> Tensor:
        """Make a layer that acts on edges [x_i | x_j − x_i], which is the opposite of our order."""
        raise NotImplementedError

    def forward(self, features: Tensor, neighbours: Tensor | None = None) -> Tensor:
        clouds, points, _ = features.shape
        rows = torch.arange(clouds * points, device=features.device).view(clouds, points, 1)
        sources = (dense.nearest(features, self.k) if neighbours is None else neighbours) + rows[:, :1]
        graph = torch.stack([sources, rows.expand_as(sources)]).flatten(1)
        return self._layer(features.flatten(0, 1), graph).unflatten(0, (clouds, points))


class PeerEdgeConv(_Messages, EdgeConv):
    def _on_edges(self, edges: Tensor) -> Tensor:
        return dense.layer(edges, _centre_first(self.weight), self.norm)


class PeerTwoLayerEdgeConv(_Messages, TwoLayerEdgeConv):
    def _on_edges(self, edges: Tensor) -> Tensor:
        hidden = dense.layer(edges, _centre_first(self.weight), self.norm)
        return dense.layer(hidden, self.second_weight, self.second_norm)


def peer_copy[Network: nn.Module](network: Network) -> Network:
    return dense.dense_copy(network, {EdgeConv: PeerEdgeConv, TwoLayerEdgeConv: PeerTwoLayerEdgeConv})


def _centre_first(weight: Tensor) -> Tensor:
    return weight.roll(weight.shape[1] // 2, 1)
