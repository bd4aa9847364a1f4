"""The encoder: what pretraining is for."""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from graphter.config import Config
from graphter.errors import InputError
from graphter.models.layers import EdgeConv, pool, scaled
from graphter.randomness import seeded

_CHANNELS = (64, 64, 128, 256, 512)


class Pretraining(NamedTuple):
    """How far an encoder was pretrained, and on what."""

    epochs: int
    data: str  # the source's fingerprint
    val_fraction: float  # the share of it that was held out


class Encoder(nn.Module):
    """Five EdgeConvs with their outputs concatenated: clouds (B, N, 3) → features (B, N, `channels`).

    The initial weights follow `config.seed`, so a new encoder is the one that pretraining starts from.
    """

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.pretraining: Pretraining | None = None
        sizes = [scaled(channels, config.model.width) for channels in _CHANNELS]
        self.channels = sum(sizes)
        with seeded(config.seed, "encoder"):
            self.layers = nn.ModuleList(EdgeConv(*pair, config.model.k) for pair in pairwise([3, *sizes]))

    def forward(self, points: Tensor) -> Tensor:
        if points.ndim != 3 or points.shape[2] != 3:
            raise InputError(f"Clouds must have the shape (clouds, points, 3), not {tuple(points.shape)}.")
        features = [points.to(next(self.parameters()).dtype)]
        for layer in self.layers:
            features.append(layer(features[-1]))
        return torch.cat(features[1:], 2)

    def embed(self, points: Tensor) -> Tensor:
        """One vector for each cloud, max-pool then mean-pool: (B, N, 3) → (B, 2·`channels`)."""
        return pool(self(points))

    def freeze(self) -> "Encoder":
        return self.eval().requires_grad_(False)
