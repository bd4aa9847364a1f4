"""Carrying the points' attributes along while their coordinates move. Only normals change with them."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from graphter.config.features import NORMAL, Features, place_of

Map = Callable[[Tensor], Tensor]
_STEP = 0.01  # from a point to those that show how a map treats its surroundings


def with_attributes(moved: Tensor, clouds: Tensor, features: Features, turn: Map) -> Tensor:
    """Put the attributes of `clouds` beside their `moved` coordinates. `turn` maps the normals (B, N, 3)."""
    if not features:
        return moved
    places = ((name, clouds[..., place_of(name, features)]) for name in features)
    return torch.cat(
        [moved, *(functional.normalize(turn(own), dim=2) if name == NORMAL else own for name, own in places)], 2
    )


def normals_after(move: Map, points: Tensor, normals: Tensor) -> Tensor:
    """Return the directions of the normals once any smooth `move` has mapped the surface at these points."""
    steps, start = torch.eye(3, dtype=points.dtype, device=points.device) * _STEP, move(points)
    x, y, z = ((move(points + step) - start) / _STEP for step in steps)
    return (torch.stack([y.cross(z, 2), z.cross(x, 2), x.cross(y, 2)], 3) * normals[:, :, None]).sum(3)
