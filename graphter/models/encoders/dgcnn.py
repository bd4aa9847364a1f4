"""The paper's encoder: the EdgeConv layers of DGCNN (Wang et al., 2019)."""

import torch
from torch import Tensor, nn

from graphter.config.tree import Config
from graphter.models.layers import EdgeConv, TwoLayerEdgeConv, full_precision, scaled
from graphter.ops import functions
from graphter.plugins.registry import register_encoder

_LAYERS: dict[str, list[tuple[type[EdgeConv | TwoLayerEdgeConv], int]]] = {
    "classification": [(EdgeConv, 64), (EdgeConv, 64), (EdgeConv, 128), (EdgeConv, 256), (EdgeConv, 512)],
    "segmentation": [(TwoLayerEdgeConv, 64), (TwoLayerEdgeConv, 64), (EdgeConv, 64), (EdgeConv, 64)],
}


@register_encoder("dgcnn")
class Dgcnn(nn.ModuleList):
    """Maps clouds to the concatenated outputs of the task's EdgeConvs (B, N, `channels`)."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        sizes, self.k = [config.data.channels], config.model.k
        self.attributes = config.data.features
        for kind, channels in _LAYERS[config.network_task]:
            sizes.append(scaled(channels, config.model.width))
            self.append(kind(sizes[-2], sizes[-1], config.model.k))
        self.channels = sum(sizes[1:])

    def in_space(self, points: Tensor) -> Tensor:
        """Find each point's neighbours by its coordinates. Attributes are a signal on that graph."""
        return functions.knn(points[..., :3].contiguous(), self.k)

    def forward(self, points: Tensor, neighbours: Tensor | None = None) -> Tensor:
        first, *others = self
        with full_precision(points.device):  # bfloat16 would blur the small differences between neighbours
            features = [first(points, self.in_space(points) if self.attributes and neighbours is None else neighbours)]
        for layer in others:
            features.append(layer(features[-1], neighbours))
        return torch.cat([part.to(features[-1].dtype) for part in features], 2)
