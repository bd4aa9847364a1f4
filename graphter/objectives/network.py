"""The network that pretraining fits: an encoder, and the objectives on top of it."""

import torch
from torch import Tensor, nn

from graphter.config.tree import Config
from graphter.errors import InputError
from graphter.models.encoder import Encoder
from graphter.models.user_modules import with_shared_norms
from graphter.plugins.registry import OBJECTIVES
from graphter.runtime.randomness import BatchNoise, generator, seeded


class PretextNetwork(nn.Module):
    """Maps clouds (B, N, 3) to each one's loss (B,): the sum of the objectives, weighted by `pretrain.objective`."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.encoder = Encoder(config)
        self.weights = {name: weight for name, weight in sorted(config.pretrain.objective.items()) if weight}
        self.objectives = nn.ModuleList()
        for name in self.weights:
            with seeded(config.seed, "objective", name):
                objective = OBJECTIVES[name](config.options, config, self.encoder.channels)
            self.objectives.append(with_shared_norms(objective))

    @property
    def guess_loss(self) -> float | None:
        """The loss of the best constant answers, if every objective knows its own."""
        guesses = [getattr(objective, "guess_loss", torch.nan) for objective in self.objectives]
        total = float(sum(weight * guess for weight, guess in zip(self.weights.values(), guesses, strict=True)))
        return total if total > 0 else None

    def forward(self, clouds: Tensor, noise: BatchNoise | None = None) -> Tensor:
        """Return the losses. Without `noise`, the random numbers are the same at every call."""
        noise = noise or BatchNoise(generator(clouds.device, "fixed"), len(clouds), slice(None))
        terms, in_bf16 = [], self.encoder.config.precision == "bf16"
        for (name, weight), objective in zip(self.weights.items(), self.objectives, strict=True):
            with torch.autocast(clouds.device.type, torch.bfloat16, in_bf16, cache_enabled=False):
                losses = objective(self.encoder, clouds, noise)
            if getattr(losses, "shape", None) != clouds.shape[:1]:
                raise InputError(f"The objective {name} must return a loss for each cloud, of the shape (B,).")
            terms.append(losses.to(clouds.dtype) if weight == 1 else weight * losses.to(clouds.dtype))
        return sum(terms[1:], terms[0])
