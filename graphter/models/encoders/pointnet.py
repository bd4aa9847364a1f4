"""PointNet (Qi et al., 2017) without its alignment networks. It knows no neighbours, so large clouds cost it little."""

import torch
from torch import Tensor, nn

from graphter.config.tree import Config
from graphter.models.layers import Pointwise, full_precision, scaled
from graphter.plugins.registry import register_encoder


@register_encoder("pointnet")
class PointNet(nn.Module):
    """Maps clouds to features (B, N, `channels`), with the same five layers on each point.

    For segmentation, a point gets its early features beside the maximum over its cloud, as in PointNet's paper.
    """

    def __init__(self, config: Config) -> None:
        super().__init__()
        c64, c128, c1024 = (scaled(size, config.model.width) for size in (64, 128, 1024))
        self.first, self.local = Pointwise(config.data.channels, c64), Pointwise(c64, c64)
        self.wide = nn.Sequential(Pointwise(c64, c64), Pointwise(c64, c128), Pointwise(c128, c1024))
        self.for_parts = config.task == "segmentation"
        self.channels = c64 + c1024

    def forward(self, points: Tensor) -> Tensor:
        with full_precision(points.device):
            first = self.first(points)
        local = self.local(first)
        wide = self.wide(local)
        return torch.cat([local, wide.amax(1, keepdim=True).expand_as(wide) if self.for_parts else wide], 2)
