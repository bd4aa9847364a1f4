"""The paper's heads, which SGD trains on a frozen encoder's features (B, N, C)."""

import torch
from torch import Tensor, nn

from graphter.config.tree import Config
from graphter.models.layers import Dropout, Pointwise, pool, scaled
from graphter.ops.functions import linear
from graphter.plugins.registry import register_probe
from graphter.runtime.randomness import BatchNoise


@register_probe("head")
def papers_head(config: Config, channels: int, outputs: int, categories: int) -> nn.Module:
    """Build the paper's head for the task."""
    width = config.model.width
    return PartHead(channels, categories, outputs, width) if categories else ClassHead(channels, outputs, width)


class ClassHead(nn.Module):
    """The paper's classifier: three pointwise layers, pooling, and three fully connected layers."""

    def __init__(self, channels: int, classes: int, width: float) -> None:
        super().__init__()
        c256, c512, c768, c1024 = (scaled(size, width) for size in (256, 512, 768, 1024))
        self.points = nn.Sequential(Pointwise(channels, c1024), Pointwise(c1024, c768), Pointwise(c768, c512))
        self.hidden = nn.ModuleList([Pointwise(2 * c512, c512), Pointwise(c512, c256, bias=True)])
        self.dropout = Dropout(0.5)
        self.linear = nn.Linear(c256, classes)

    def forward(self, features: Tensor, category: None, noise: BatchNoise | None) -> Tensor:
        values = pool(self.points(features))
        for layer in self.hidden:
            values = self.dropout(layer(values), noise)
        return self.linear(values)


class PartHead(nn.Module):
    """The paper's segmenter: four pointwise layers on [the pooled cloud, its category, the point's features]."""

    def __init__(self, channels: int, categories: int, parts: int, width: float) -> None:
        super().__init__()
        c64, c128, c256, c1024 = (scaled(size, width) for size in (64, 128, 256, 1024))
        self.cloud = Pointwise(channels, c1024)
        self.category = Pointwise(categories, c64)
        self.first = Pointwise(c1024 + c64 + channels, c256)
        self.second = Pointwise(c256, c256)
        self.third = Pointwise(c256, c128)
        self.dropout = Dropout(0.4)
        self.linear = nn.Linear(c128, parts, bias=False)

    def forward(self, features: Tensor, category: Tensor, noise: BatchNoise | None) -> Tensor:
        shared = torch.cat([self.cloud(features).amax(1), self.category(category)], 1)
        # Most of the first layer's input is the same for all points of a cloud, so it is multiplied once.
        of_cloud, of_point = self.first.weight.split([shared.shape[1], features.shape[2]], 1)
        values = linear(features, of_point) + linear(shared, of_cloud)[:, None]
        values = self.dropout(self.first.normalise(values), noise)
        return self.linear(self.third(self.dropout(self.second(values), noise)))
