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
from graphter.runtime.norm_groups import EVERYONES, in_groups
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
        # Statistics that two views share with few others would give the pair away. So the second is in another group
        # (as in MoCo: He et al., 2020), and every worker projects the whole batch.
        share, places = range(noise.size)[noise.share], torch.arange(noise.size, device=views[0].device)[noise.share]
        first, second = (encoder.embed(view).to(view.dtype) for view in views)
        with full_precision(first.device):
            empty, partners = (
                first.new_zeros(noise.size, first.shape[1]),
                places if noise.partners is None else noise.partners,
            )
            whole = torch.stack([empty.index_copy(0, places, first), empty.index_copy(0, partners, second)], 1)
            with in_groups(EVERYONES):
                everyones = functional.normalize(self.projection(workers.summed(whole).flatten(0, 1)))
            own = everyones[2 * share.start : 2 * share.stop]
            itself = torch.arange(2 * share.start, 2 * share.stop, device=own.device)
            logits = (own @ everyones.T / self.temperature).scatter(1, itself[:, None], -torch.inf)
            return functional.cross_entropy(logits, itself ^ 1, reduction="none").unflatten(0, (-1, 2)).mean(1)
