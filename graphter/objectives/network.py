"""The network that pretraining fits: an encoder, and the objectives on top of it."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from graphter.clouds.preprocessing import Up
from graphter.config.tree import Config
from graphter.errors import InputError
from graphter.models.encoder import Encoder
from graphter.models.user_modules import with_shared_norms
from graphter.plugins.registry import OBJECTIVES
from graphter.runtime.randomness import BatchNoise, generator, seeded
from graphter.transforms.views import draw_view


class PretextNetwork(nn.Module):
    """Maps clouds (B, N, 3) to each one's loss (B,): the sum of the objectives, weighted by `pretrain.objective`."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.encoder = Encoder(config)
        self.weights = {name: weight for name, weight in sorted(config.pretrain.objective.items()) if weight}
        self.views: list[int] = [OBJECTIVES[name].traits["views"] for name in self.weights]
        self.objectives = nn.ModuleList()
        for name in self.weights:
            with seeded(config.seed, "objective", name):
                objective = OBJECTIVES[name](config.options, config, self.encoder.channels)
            self.objectives.append(with_shared_norms(objective))

    @property
    def crosses_views(self) -> bool:
        """Whether a cloud's second view may be encoded in another group. Only the contrastive term allows for that."""
        return [name for name, count in zip(self.weights, self.views, strict=True) if count > 1] == ["contrastive"]

    @property
    def guess_loss(self) -> float | None:
        """The loss of the best constant answers, if every objective knows its own."""
        guesses = [getattr(objective, "guess_loss", torch.nan) for objective in self.objectives]
        total = float(sum(weight * guess for weight, guess in zip(self.weights.values(), guesses, strict=True)))
        return total if total > 0 else None

    def forward(
        self, clouds: Tensor, noise: BatchNoise | None = None, up: Up = "z", partners: Tensor | None = None
    ) -> Tensor:
        """Return the losses. Without `noise`, the random numbers are the same at every call.

        If an objective takes views, the clouds may have more than `data.points` points to sample those from.
        `partners` are the clouds at `noise.partners`, of which the second views are then drawn.
        """
        noise = noise or BatchNoise(generator(clouds.device, "fixed"), len(clouds), slice(None))
        config, terms = self.encoder.config, []
        sources = [(clouds, noise)] * max(self.views)
        if partners is not None:
            sources[1] = partners, replace(noise, rows=noise.partners)
        views = [draw_view(own, config, up, draws) for own, draws in sources]
        in_bf16 = torch.autocast(clouds.device.type, torch.bfloat16, config.precision == "bf16", cache_enabled=False)
        with self.encoder.sharing(*views), in_bf16:
            for (name, weight), objective, count in zip(self.weights.items(), self.objectives, self.views, strict=True):
                losses = objective(self.encoder, views[:count] or (views[0] if views else clouds), noise)
                if getattr(losses, "shape", None) != clouds.shape[:1]:
                    raise InputError(f"The objective {name} must return a loss for each cloud, of the shape (B,).")
                terms.append(losses.to(clouds.dtype) if weight == 1 else weight * losses.to(clouds.dtype))
        return sum(terms[1:], terms[0])


def takes_views(config: Config) -> bool:
    """Tell whether any objective in use compares views."""
    return any(OBJECTIVES[name].traits["views"] for name, weight in config.pretrain.objective.items() if weight)
