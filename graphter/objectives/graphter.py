"""GraphTER's loss: predict how each moved point was moved, from the features before and after."""

import torch
from torch import Tensor, nn

from graphter.config.tree import Config
from graphter.models.encoder import Encoder
from graphter.models.layers import EdgeConv, Pointwise, full_precision, scaled
from graphter.plugins.registry import register_objective
from graphter.runtime.randomness import BatchNoise, seeded
from graphter.transforms import moving


@register_objective("graphter")
class GraphTer(nn.Module):
    """Holds the encoder's tail and the decoder, and gives each cloud's mean squared error over its moved points."""

    def __init__(self, config: Config, channels: int) -> None:
        super().__init__()
        self.config, self.guess_loss, k = config, moving.guess_loss(config.transform), config.model.k
        c64, c128, c256, c512 = (scaled(size, config.model.width) for size in (64, 128, 256, 512))
        with seeded(config.seed, "decoder"):
            if config.task == "segmentation":
                self.tail = nn.Sequential(Pointwise(channels, c128))
            else:
                self.tail = nn.Sequential(Pointwise(channels, c512), EdgeConv(c512, c256, k), EdgeConv(c256, c128, k))
            layers = EdgeConv(2 * c128, c128, k), EdgeConv(c128, c64, k)
            self.decoder = nn.Sequential(*layers, nn.Linear(c64, moving.parameter_count(config.transform)))

    def forward(self, encoder: Encoder, clouds: Tensor, noise: BatchNoise) -> Tensor:
        with full_precision(clouds.device):
            moved = moving.transform(clouds, self.config, noise)
        return cloud_losses(self.predict(encoder, clouds, moved.points), moved.which, moved.targets)

    def predict(self, encoder: Encoder, original: Tensor, moved: Tensor) -> Tensor:
        """Return every point's predicted parameters (B, N, P), from the clouds (B, N, 3) before and after."""
        # Two passes, not one double batch: each has its own BatchNorm statistics.
        features = self.decoder[:-1](torch.cat([self.tail(encoder(clouds)) for clouds in (original, moved)], 2))
        with full_precision(original.device):
            return self.decoder[-1](features.to(original.dtype))


def cloud_losses(prediction: Tensor, index: Tensor, targets: Tensor) -> Tensor:
    """Return each cloud's mean squared error (B,), over its moved points `index` (B, M) and their targets."""
    return (prediction.take_along_dim(index[..., None], 1) - targets).square().mean((1, 2))
