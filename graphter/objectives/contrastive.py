"""A contrastive loss: among the views of a whole batch, find the other one of the same cloud (InfoNCE)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from graphter.config.tree import Config
from graphter.models.encoder import Encoder
from graphter.models.layers import Pointwise, full_precision, scaled
from graphter.plugins.registry import register_objective
from graphter.runtime import workers
from graphter.runtime.randomness import BatchNoise

_COMPARED = 128  # numbers for each view


@register_objective("contrastive", views=2)
class Contrastive(nn.Module):
    """Projects embeddings as in SimCLR (Chen et al., 2020), and gives each cloud the mean loss of its two views."""

    def __init__(self, config: Config, channels: int) -> None:
        super().__init__()
        self.temperature, hidden = config.pretrain.temperature, scaled(512, config.model.width)
        self.guess_loss = math.log(2 * config.pretrain.batch_size - 1)
        self.projection = nn.Sequential(
            nn.BatchNorm1d(2 * channels), Pointwise(2 * channels, hidden), nn.Linear(hidden, _COMPARED)
        )

    def forward(self, encoder: Encoder, views: list[Tensor], noise: BatchNoise) -> Tensor:
        embeddings = torch.stack([encoder.embed(view) for view in views], 1)
        with full_precision(embeddings.device):
            normalised = self.projection[0](embeddings.to(views[0].dtype).mT).mT  # a cloud's views are in its group
            own = functional.normalize(self.projection[1:](normalised).flatten(0, 1))
            # Every worker compares its own views with those of the whole batch, and hands back their gradients.
            share = range(noise.size)[noise.share]
            everyones = workers.summed(functional.pad(own, (0, 0, 2 * share.start, 2 * (noise.size - share.stop))))
            itself = torch.arange(2 * share.start, 2 * share.stop, device=own.device)
            logits = (own @ everyones.T / self.temperature).scatter(1, itself[:, None], -torch.inf)
            return functional.cross_entropy(logits, itself ^ 1, reduction="none").unflatten(0, (-1, 2)).mean(1)
