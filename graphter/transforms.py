"""Node sampling and node-wise transformations (section 3 of the paper), for a batch at once."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from graphter.config import TransformConfig
from graphter.randomness import BatchNoise


class Moved(NamedTuple):
    points: Tensor  # (B, N, 3): the whole clouds, after the transformation
    which: Tensor  # (B, M): the indices of the points that moved
    parameters: Tensor  # (B, M, P): how each of them moved


def translate(points: Tensor, offsets: Tensor) -> Tensor:
    return points + offsets


def rotate(points: Tensor, angles: Tensor) -> Tensor:
    """Rz·Ry·Rx about the origin, for angles (x, y, z) in radians."""
    x, y, z = points.unbind(-1)
    cos, sin = angles.cos().unbind(-1), angles.sin().unbind(-1)
    y, z = cos[0] * y - sin[0] * z, sin[0] * y + cos[0] * z
    z, x = cos[1] * z - sin[1] * x, sin[1] * z + cos[1] * x
    x, y = cos[2] * x - sin[2] * y, sin[2] * x + cos[2] * y
    return torch.stack([x, y, z], -1)


def shear(points: Tensor, entries: Tensor) -> Tensor:
    """A matrix with a unit diagonal, and the entries (0,1), (1,0), (0,2), (2,0), (1,2), (2,1)."""
    x, y, z = points.unbind(-1)
    xy, yx, xz, zx, yz, zy = entries.unbind(-1)
    return torch.stack([x + xy * y + xz * z, y + yx * x + yz * z, z + zx * x + zy * y], -1)


class Kind(NamedTuple):
    apply: Callable[[Tensor, Tensor], Tensor]
    parameters: int
    bound: float  # the paper draws each parameter uniformly in ±bound


KINDS = {
    "translation": Kind(translate, 3, 0.2),
    "rotation": Kind(rotate, 3, math.radians(5)),
    "shear": Kind(shear, 6, 0.2),
}


def moved_count(rate: float, points: int) -> int:
    return max(1, round(rate * points))


def zero_loss(config: TransformConfig) -> float:
    """The expected loss of always predicting zero: a network has learnt something only below it."""
    return (KINDS[config.kind].bound * config.magnitude) ** 2 / 3


def transform(points: Tensor, config: TransformConfig, noise: BatchNoise) -> Moved:
    """Move some points of each cloud (B, N, 3)."""
    kind = KINDS[config.kind]
    index = _sample(points, config, noise)
    unit = noise.uniform(1 if config.isotropic else index.shape[1], kind.parameters).to(points.dtype)
    parameters = ((2 * unit - 1) * (kind.bound * config.magnitude)).expand(-1, index.shape[1], -1)
    where = index[..., None].expand(-1, -1, 3)
    return Moved(points.scatter(1, where, kind.apply(points.gather(1, where), parameters)), index, parameters)


def _sample(points: Tensor, config: TransformConfig, noise: BatchNoise) -> Tensor:
    """The indices (B, M) of the points to move, in rising order."""
    priority = noise.uniform(points.shape[1])
    if config.sampling == "local":
        centre = points.take_along_dim(priority.argmin(1)[:, None, None], 1)
        priority = (points - centre).square().sum(2)
    count = moved_count(config.rate, points.shape[1])
    return priority.topk(count, largest=False, sorted=False).indices.sort().values
