"""Whether a shape is like those that a model has learnt from, so that its answer can be trusted.

Three things make it unfamiliar: an embedding far from all that the model remembers, points that fill a volume where
the training shapes' lie on surfaces, and far too few points. The embedding alone lets most noise pass as furniture.
A model that uses size also doubts a shape whose look-alikes all have another size: it may be in other units.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from graphter.ops.functions import knn

MAX_REFERENCES = 512
_SHARE_FLAGGED = 0.025  # of held-out shapes, by distance and again by thickness
_POINTS, _CENTRES, _NEIGHBOURS = 256, 64, 8
_AT_ONCE = 256
_LOOK_ALIKES, _LEAST_SIZE_GAP = 5, math.log(1.25)


class Familiarity(NamedTuple):
    """What a model remembers of its training shapes, to tell when a new one is unlike them."""

    mean: Tensor  # of the embeddings
    deviation: Tensor
    references: Tensor  # standardised embeddings of training shapes, in half precision
    max_distance: float
    max_thickness: float
    fewest_points: int  # that a training cloud had of its own
    log_radii: Tensor | None = None  # of the references, if the model uses size
    max_size_gap: float = math.inf

    @classmethod
    def remembering(cls, embeddings: Tensor, clouds: Tensor, fewest_points: int) -> "Familiarity":
        """Remember some training shapes' embeddings and clouds. `limited_by` then sets the distance."""
        deviation, mean = torch.std_mean(embeddings.float().cpu(), 0, correction=0)
        deviation = deviation.clamp(min=0.01 * deviation.mean().item() + 1e-12)
        references = ((embeddings.float().cpu() - mean) / deviation).half()
        return cls(mean, deviation, references, math.inf, _limit(thickness(clouds)), fewest_points)

    def limited_by(self, distances: Tensor, radii: Tensor) -> "Familiarity":
        """Set the limits that all but a few held-out shapes are within, from their `distances` to the references."""
        size_gap = max(_LEAST_SIZE_GAP, _limit(self.size_gaps(distances, radii)))
        return self._replace(max_distance=_limit(distances.amin(1)), max_size_gap=size_gap)

    def size_gaps(self, distances: Tensor, radii: Tensor) -> Tensor:
        """Return the logarithm of the factor between each shape's radius and the closest among its look-alikes'."""
        if self.log_radii is None:
            return torch.zeros(len(radii))
        apart, nearest = distances.topk(min(_LOOK_ALIKES, distances.shape[1]), largest=False)
        gaps = (self.log_radii[nearest] - radii.log()[:, None]).abs()
        return gaps.masked_fill(apart.isinf(), torch.inf).amin(1)

    def distances(self, embeddings: Tensor) -> Tensor:
        """Return the distance from each embedding (B, 2C) to each reference."""
        return torch.cdist((embeddings.float().cpu() - self.mean) / self.deviation, self.references.float())

    def are_familiar(self, embeddings: Tensor, clouds: Tensor, own_points: Tensor, radii: Tensor) -> Tensor:
        """Tell which prepared clouds (B, N, 3) are like the training shapes.

        `own_points` (B,) says how many of each cloud's points were measured.
        """
        distances = self.distances(embeddings)
        return (
            (2 * own_points.cpu() > self.fewest_points)
            & (distances.amin(1) <= self.max_distance)
            & (self.size_gaps(distances, radii.cpu()) <= self.max_size_gap)
            & (thickness(clouds) <= self.max_thickness)
        )


def thickness(clouds: Tensor) -> Tensor:
    """Measure how far each cloud's (B, N, 3) small neighbourhoods reach out of their best planes: 0 if flat."""

    def of_batch(points: Tensor) -> Tensor:
        nearest = knn(points, min(_NEIGHBOURS, points.shape[1]))[:, :_CENTRES].numpy()
        rows = (nearest + points.shape[1] * np.arange(len(points))[:, None, None]).transpose(2, 0, 1)
        patches = points.double().numpy().reshape(-1, 3).T.take(rows, 1)
        shares = torch.from_numpy(_share_across(patches - patches.mean(1, keepdims=True))).sqrt().float()
        return shares.mean(1) + shares.quantile(0.25, 1)  # noise has no flat patches at all, where a tree has some

    return torch.cat([of_batch(batch) for batch in clouds[:, :_POINTS, :3].float().cpu().split(_AT_ONCE)])


def _share_across(patches: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the share of each centred patch's (3, points, …) variance that lies across its best plane.

    That is the least eigenvalue of a 3×3 matrix over its trace. Cardano's formula is ten times as fast as a solver.
    """
    spread = np.einsum("ip...,jp...->ij...", patches, patches)
    (xx, xy, xz), (_, yy, yz), (_, _, zz) = spread / np.trace(spread).clip(min=1e-30)
    mean = (xx + yy + zz) / 3
    xx, yy, zz = xx - mean, yy - mean, zz - mean
    size = np.sqrt((xx**2 + yy**2 + zz**2) / 6 + (xy**2 + xz**2 + yz**2) / 3).clip(min=1e-30)
    determinant = xx * yy * zz + 2 * xy * xz * yz - xx * yz**2 - yy * xz**2 - zz * xy**2
    angle = np.arccos((determinant / (2 * size * size * size)).clip(-1, 1)) / 3
    return (mean + 2 * size * np.cos(angle + 2 * np.pi / 3)).clip(min=0)


def _limit(values: Tensor) -> float:
    """Estimate the value that a new one like these exceeds with the probability _SHARE_FLAGGED."""
    values = values[values.isfinite()].sort().values
    rank = min(len(values), round((len(values) + 1) * (1 - _SHARE_FLAGGED)))
    return values[rank - 1].item() * (1 + 1e-4) + 1e-6 if len(values) else math.inf  # a margin for rounding
