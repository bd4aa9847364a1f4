"""Node sampling and node-wise transformations (section 3 of the paper), for a batch at once."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from graphter.config.tree import TransformConfig, moved_count
from graphter.ops.functions import knn
from graphter.runtime.randomness import BatchNoise


class Moved(NamedTuple):
    points: Tensor  # (B, N, 3): the whole clouds, after the transformation
    which: Tensor  # (B, M): the indices of the points that moved
    parameters: Tensor  # (B, M, P): how each of them moved
    targets: Tensor  # (B, M, P): the parameters as the decoder is to predict them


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


def smooth(points: Tensor, amounts: Tensor, neighbour_means: Tensor) -> Tensor:
    """A graph low-pass filter: each point goes the share `amounts` (…, 1) of the way to its neighbours' mean."""
    return points.lerp(neighbour_means, amounts)


class Kind(NamedTuple):
    """Each parameter is uniform between `low` and `high`, times the magnitude."""

    parameters: int
    low: float
    high: float


KINDS = {
    "translation": Kind(3, -0.2, 0.2),
    "rotation": Kind(3, -math.radians(5), math.radians(5)),
    "shear": Kind(6, -0.2, 0.2),
    "lowpass": Kind(1, 0, 1),
}


def guess_loss(config: TransformConfig) -> float:
    """The expected loss of the best constant answer: a network has learnt something only below it."""
    kind = KINDS[config.kind]
    return 1.0 if config.standardise else ((kind.high - kind.low) * config.magnitude) ** 2 / 12


def transform(points: Tensor, config: TransformConfig, k: int, noise: BatchNoise) -> Moved:
    """Move some points of each cloud (B, N, 3). `lowpass` averages over `k` neighbours."""
    kind = KINDS[config.kind]
    which = _sample(points, config, noise)
    unit = noise.uniform(1 if config.isotropic else which.shape[1], kind.parameters).to(points.dtype)
    parameters = ((kind.low + unit * (kind.high - kind.low)) * config.magnitude).expand(-1, which.shape[1], -1)
    where = which[..., None].expand(-1, -1, 3)
    chosen = points.gather(1, where)
    if config.kind == "lowpass":
        neighbours = knn(points, k).take_along_dim(which[..., None], 1).flatten(1).long()
        means = points.take_along_dim(neighbours[..., None], 1).unflatten(1, (which.shape[1], k)).mean(2)
        moved = smooth(chosen, parameters, means)
    else:
        moved = {"translation": translate, "rotation": rotate, "shear": shear}[config.kind](chosen, parameters)
    # In their own units, small parameters would give small gradients, and a search would compare scales of the loss.
    targets = ((unit - 0.5) * math.sqrt(12)).expand_as(parameters) if config.standardise else parameters
    return Moved(points.scatter(1, where, moved), which, parameters, targets)


def _sample(points: Tensor, config: TransformConfig, noise: BatchNoise) -> Tensor:
    """The indices (B, M) of the points to move, in rising order."""
    priority = noise.uniform(points.shape[1])
    if config.sampling == "local":
        centre = points.take_along_dim(priority.argmin(1)[:, None, None], 1)
        priority = (points - centre).square().sum(2)
    count = moved_count(config.rate, points.shape[1])
    return priority.topk(count, largest=False, sorted=False).indices.sort().values
