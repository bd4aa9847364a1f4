"""What turns an encoder's features (B, N, C) into class logits (B, classes)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from graphter.models.encoder import Encoder
from graphter.models.layers import Dropout, Pointwise, pool, scaled
from graphter.randomness import BatchNoise, seeded


class LinearHead(nn.Module):
    """Logistic regression on pooled, standardised features."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(2 * channels))
        self.register_buffer("deviation", torch.ones(2 * channels))
        self.linear = nn.Linear(2 * channels, classes)

    def forward(self, features: Tensor) -> Tensor:
        return self.linear((pool(features) - self.mean) / self.deviation)


class PaperHead(nn.Module):
    """The paper's classifier: three pointwise layers, pooling, and three fully connected layers."""

    def __init__(self, channels: int, classes: int, width: float) -> None:
        super().__init__()
        c256, c512, c768, c1024 = (scaled(size, width) for size in (256, 512, 768, 1024))
        self.points = nn.Sequential(Pointwise(channels, c1024), Pointwise(c1024, c768), Pointwise(c768, c512))
        self.hidden = nn.ModuleList([Pointwise(2 * c512, c512), Pointwise(c512, c256, bias=True)])
        self.dropout = Dropout(0.5)
        self.linear = nn.Linear(c256, classes)

    def forward(self, features: Tensor, noise: BatchNoise | None = None) -> Tensor:
        values = pool(self.points(features))
        for layer in self.hidden:
            values = self.dropout(layer(values), noise)
        return self.linear(values)


class Classifier(nn.Module):
    """A frozen encoder and the head that its `config.probe.kind` names: (B, N, 3) → logits (B, classes)."""

    def __init__(self, encoder: Encoder, classes: Sequence[str]) -> None:
        super().__init__()
        self.config = config = encoder.config
        self.classes = list(classes)
        self.encoder = encoder.freeze()
        with seeded(config.seed, "head"):
            head = (
                LinearHead(encoder.channels, len(classes))
                if config.probe.kind == "linear"
                else PaperHead(encoder.channels, len(classes), config.model.width)
            )
        self.head = head.to(next(encoder.parameters()))

    def train(self, mode: bool = True) -> "Classifier":
        super().train(mode)
        self.encoder.eval()
        return self

    def forward(self, points: Tensor) -> Tensor:
        return self.head(self.encoder(points))
