"""Bringing colours, intensities and other attributes to the scale of the coordinates, whatever their own."""

import torch
from torch import Tensor, nn

from graphter.config.features import COLOR, NORMAL, Features, place_of, width_of
from graphter.ops.functions import knn

_DEVIATION, _FARTHEST = 0.4, 5  # about that of a cloud's coordinates; how many deviations an outlier counts for
_DETAIL = 0.125  # the share of its difference from its neighbours that a point keeps
_LEAST_VARIANCE = {COLOR: 1e-3}  # so that a colour which never varied in training is not magnified without bound


class AttributeScale(nn.Module):
    """Standardises every attribute but the normals, with statistics that it keeps as BatchNorm does.

    Unless `k` is 0, each is also drawn towards its mean over the point's k nearest. An edge is a difference between
    neighbours, in which a colour's noise would be far larger than the step in space.
    """

    def __init__(self, features: Features, k: int) -> None:
        super().__init__()
        self.k = k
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
        values = _DEVIATION * torch.cat(scaled, 2).clamp(-_FARTHEST, _FARTHEST)
        if self.k:
            nearest = knn(clouds[..., :3].contiguous(), self.k).long().flatten(1)
            around = values.gather(1, nearest[..., None].expand(-1, -1, values.shape[2]))
            values = _DETAIL * values + (1 - _DETAIL) * around.unflatten(1, (clouds.shape[1], self.k)).mean(2)
        return torch.cat([clouds[..., :3], values], 2)
