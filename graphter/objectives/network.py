"""The network that pretraining fits: the encoder, its tail, and the decoder of transformations."""

import torch
from torch import Tensor, nn

from graphter.config.tree import Config
from graphter.models.encoder import Encoder
from graphter.models.layers import EdgeConv, Pointwise, scaled
from graphter.runtime.randomness import seeded


class PretextNetwork(nn.Module):
    """Original and moved clouds (B, N, 3) → each point's predicted transformation (B, N, `parameters`)."""

    def __init__(self, config: Config, parameters: int) -> None:
        super().__init__()
        k = config.model.k
        c64, c128, c256, c512 = (scaled(channels, config.model.width) for channels in (64, 128, 256, 512))
        self.encoder = Encoder(config)
        self.in_bf16 = config.precision == "bf16"
        with seeded(config.seed, "decoder"):
            if config.task == "segmentation":
                self.tail = nn.Sequential(Pointwise(self.encoder.channels, c128))
            else:
                self.tail = nn.Sequential(
                    Pointwise(self.encoder.channels, c512), EdgeConv(c512, c256, k), EdgeConv(c256, c128, k)
                )
            self.decoder = nn.Sequential(
                EdgeConv(2 * c128, c128, k), EdgeConv(c128, c64, k), nn.Linear(c64, parameters)
            )

    def forward(self, original: Tensor, moved: Tensor) -> Tensor:
        with torch.autocast(original.device.type, torch.bfloat16, self.in_bf16, cache_enabled=False):
            # Two passes, not one double batch: each has its own BatchNorm statistics.
            features = torch.cat([self.tail(self.encoder(clouds)) for clouds in (original, moved)], 2)
            features = self.decoder[:-1](features)
        return self.decoder[-1](features.to(original.dtype))


def cloud_losses(prediction: Tensor, index: Tensor, parameters: Tensor) -> Tensor:
    """Each cloud's mean squared error (B,), over its moved points `index` (B, M) and their parameters."""
    return (prediction.take_along_dim(index[..., None], 1) - parameters).square().mean((1, 2))
