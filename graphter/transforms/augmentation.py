"""`data.augment`: showing a shape in other poses, so that what is learnt does not depend on its own."""

import math
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from graphter.clouds.preprocessing import Up
from graphter.config.features import Features
from graphter.config.tree import Config
from graphter.runtime.randomness import BatchNoise, generator
from graphter.transforms.attributes import with_attributes
from graphter.transforms.rotation import rotate

_JITTER = 0.02  # at most, along each axis


class Augmentation(NamedTuple):
    """Puts clouds into random poses, as `data.augment` says."""

    kind: Literal["none", "upright", "rotate"] = "none"
    up: Up = "z"
    features: Features = ()

    @classmethod
    def of(cls, config: Config, up: Up) -> "Augmentation":
        return cls(config.data.augment, up, config.data.features)

    def __call__(self, clouds: Tensor, noise: BatchNoise) -> Tensor:
        if self.kind == "none":
            return clouds
        roll, pitch, yaw = noise.uniform(3, 1).to(clouds).unbind(1)

        def turn(points: Tensor) -> Tensor:
            if self.kind == "upright":
                return turned_upright(points, 2 * math.pi * yaw, self.up)
            # With this pitch, all orientations are equally likely.
            return rotate(points, torch.stack([2 * math.pi * roll, (2 * pitch - 1).asin(), 2 * math.pi * yaw], 2))

        posed = turn(clouds[..., :3]) + _JITTER * (2 * noise.uniform(clouds.shape[1], 3).to(clouds) - 1)
        return with_attributes(posed, clouds, self.features, turn)

    def each(self, clouds: Tensor, indices: Tensor, *key: int | str) -> Tensor:
        """Give each cloud a pose that depends only on `key` and on the shape's index, whatever the batch."""
        if self.kind == "none" or not len(clouds):
            return clouds
        noises = (BatchNoise(generator("cpu", *key, index), 1, slice(None)) for index in indices.tolist())
        return torch.cat([self(cloud[None], noise) for cloud, noise in zip(clouds, noises, strict=True)])


def turned_upright(clouds: Tensor, angles: Tensor, up: Up) -> Tensor:
    """Turn each cloud (B, N, 3) about the up axis by its angle (B, 1)."""
    still = torch.zeros_like(angles)
    return rotate(clouds, torch.stack([still, angles, still] if up == "y" else [still, still, angles], 2))
