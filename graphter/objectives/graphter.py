"""GraphTER's loss: predict how each moved point was moved, from the features before and after."""

from functools import partial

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
        self.is_pointwise = config.model.decoder == "light"
        with seeded(config.seed, "decoder"):
            if self.is_pointwise or config.task == "segmentation":
                self.tail = nn.Sequential(Pointwise(channels, c128))
            else:
                self.tail = nn.Sequential(Pointwise(channels, c512), EdgeConv(c512, c256, k), EdgeConv(c256, c128, k))
            layer = Pointwise if self.is_pointwise else partial(EdgeConv, k=k)
            layers = layer(2 * c128, c128), layer(c128, c64)
            self.decoder = nn.Sequential(*layers, nn.Linear(c64, moving.parameter_count(config.transform)))

    def forward(self, encoder: Encoder, clouds: Tensor, noise: BatchNoise) -> Tensor:
        with full_precision(clouds.device):
            moved = moving.transform(clouds, self.config, noise)
        return (self.predict(encoder, clouds, moved.points, moved.which) - moved.targets).square().mean((1, 2))

    def predict(self, encoder: Encoder, original: Tensor, moved: Tensor, which: Tensor) -> Tensor:
        """Predict the parameters (B, M, P) of the points `which`, from the clouds (B, N, 3) before and after."""
        # Two passes, not one double batch: each has its own BatchNorm statistics.
        encoded = (encoder(clouds) for clouds in (original, moved))
        if self.is_pointwise:  # so it need not look at the other points
            encoded = (_of_points(features, which) for features in encoded)
        features = self.decoder[:-1](torch.cat([self.tail(each) for each in encoded], 2))
        with full_precision(original.device):
            predicted = self.decoder[-1](features.to(original.dtype))
        return predicted if self.is_pointwise else _of_points(predicted, which)


def _of_points(values: Tensor, which: Tensor) -> Tensor:
    """Take the rows `which` (B, M), in rising order, of each cloud's values (B, N, C)."""
    if which.shape[1] == values.shape[1]:
        return values
    rows = which + values.shape[1] * torch.arange(len(which), device=which.device)[:, None]
    return values.flatten(0, 1).index_select(0, rows.flatten()).unflatten(0, which.shape)
