"""The paper's shear."""

import torch
from torch import Tensor

from graphter.plugins.registry import register_transform


@register_transform("shear", parameters=6, low=-0.2, high=0.2)
def shear(points: Tensor, entries: Tensor) -> Tensor:
    """Multiply points by a matrix with a unit diagonal and the entries (0,1), (1,0), (0,2), (2,0), (1,2), (2,1)."""
    x, y, z = points.unbind(-1)
    xy, yx, xz, zx, yz, zy = entries.unbind(-1)
    return torch.stack([x + xy * y + xz * z, y + yx * x + yz * z, z + zx * x + zy * y], -1)
