"""The paper's rotation."""

import math

import torch
from torch import Tensor

from graphter.plugins.registry import register_transform


@register_transform("rotation", parameters=3, low=-math.radians(5), high=math.radians(5))
def rotate(points: Tensor, angles: Tensor) -> Tensor:
    """Turn points (…, 3) about the origin by Rz·Ry·Rx, for angles (…, 3) in radians."""
    x, y, z = points.unbind(-1)
    cos, sin = angles.cos().unbind(-1), angles.sin().unbind(-1)
    y, z = cos[0] * y - sin[0] * z, sin[0] * y + cos[0] * z
    z, x = cos[1] * z - sin[1] * x, sin[1] * z + cos[1] * x
    x, y = cos[2] * x - sin[2] * y, sin[2] * x + cos[2] * y
    return torch.stack([x, y, z], -1)
