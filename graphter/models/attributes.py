"""Bringing colours, intensities and other attributes to the scale of the coordinates, whatever their own."""

import torch
from torch import Tensor, nn

from graphter.config.features import COLOR, NORMAL, Features, place_of, width_of

_DEVIATION, _FARTHEST = 0.4, 5  # about that of a cloud's coordinates; how many deviations an outlier counts for
_LEAST_VARIANCE = {COLOR: 1e-3}  # so that a colour which never varied in training is not magnified without bound


class AttributeScale(nn.Module):
    """Standardises every attribute but the normals, with statistics that it keeps as BatchNorm does."""

    def __init__(self, features: Features) -> None:
        super().__init__()
        self.places = [place_of(name, features) for name in features]
        self.norms = nn.ModuleList(
            nn.Identity()
            if name == NORMAL
            else nn.BatchNorm1d(width_of(name), _LEAST_VARIANCE.get(name, 1e-12), affine=False)
            for name in features
        )

    def forward(self, clouds: Tensor) -> Tensor:
        own = (clouds[..., place] for place in self.places)
        scaled = [norm(values.mT).mT for norm, values in zip(self.norms, own, strict=True)]
        return torch.cat([clouds[..., :3], _DEVIATION * torch.cat(scaled, 2).clamp(-_FARTHEST, _FARTHEST)], 2)
