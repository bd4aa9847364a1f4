"""An encoder together with a head."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from graphter.errors import InputError
from graphter.models.encoder import Encoder
from graphter.models.familiarity import Familiarity
from graphter.models.heads import ClassHead, LinearHead, PartHead
from graphter.runtime.randomness import BatchNoise, seeded

Category = Tensor | Sequence[int] | int


class FittedShapes(NamedTuple):
    """The shapes that helped to fit or to choose a model, so that they are known wherever they turn up again."""

    signatures: Tensor
    labels: Tensor


class Predictor(nn.Module):
    """Clouds (B, N, 3) → logits (B, classes). For segmentation, with each cloud's index in `classes` as its
    category → log-probabilities (B, N, parts), where a part's position is its id in the data.

    `parts` lists each class's part ids, and is None for classification. The encoder's `config.probe.kind`
    chooses the head; the encoder stays frozen and in eval mode unless that is `finetune`.
    """

    def __init__(self, encoder: Encoder, classes: Sequence[str], parts: Sequence[Sequence[int]] | None = None) -> None:
        super().__init__()
        self.config = config = encoder.config
        self.classes = list(classes)
        self.parts = None if parts is None else [list(own) for own in parts]
        self.outputs = len(classes) if parts is None else 1 + max(part for own in parts for part in own)
        self.fitted_on: str | None = None  # the fingerprint of its data
        self.fitted_shapes: FittedShapes | None = None
        self.balanced = False  # whether every class had the same weight in the fit
        self.temperature = 1.0  # divides the logits, so that their softmax is calibrated
        self.familiarity: Familiarity | None = None
        self.finetunes = config.probe.kind == "finetune"
        self.encoder = encoder.eval().requires_grad_(self.finetunes)
        with seeded(config.seed, "head"):
            self.head = self._new_head().to(next(encoder.parameters()))

    def _new_head(self) -> nn.Module:
        channels, classes, width = self.encoder.channels, len(self.classes), self.config.model.width
        if self.config.probe.kind == "linear":
            return LinearHead(2 * channels if self.parts is None else channels + classes, self.outputs)
        if self.parts is None:
            return ClassHead(channels, classes, width)
        return PartHead(channels, classes, self.outputs, width)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def train(self, mode: bool = True) -> "Predictor":
        super().train(mode)
        self.encoder.train(mode and self.finetunes)
        return self

    def forward(self, points: Tensor, category: Category | None = None) -> Tensor:
        logits = self.logits(self.encoder(points), category)
        return logits if self.parts is None else logits.log_softmax(2)

    def logits(self, features: Tensor, category: Category | None, noise: BatchNoise | None = None) -> Tensor:
        return self.head(features, self.one_hot(category, features), noise) / self.temperature

    def one_hot(self, category: Category | None, features: Tensor) -> Tensor | None:
        """The category as the head takes it: None for classification, which must not see its answer."""
        if self.parts is None:
            return None
        index = torch.as_tensor(-1 if category is None else category).flatten()
        known = not index.is_floating_point() and ((index >= 0) & (index < len(self.classes))).all()
        if not known or len(index) not in (1, len(features)):
            raise InputError(
                f"Segmentation needs each cloud's category: its index in model.classes, below {len(self.classes)}."
            )
        return functional.one_hot(index.long(), len(self.classes)).to(features).expand(len(features), -1)

    def best_parts(self, scores: Tensor, category: Category) -> Tensor:
        """Each point's likeliest part (B, N) among those of its cloud's category, from this model's output."""
        if self.parts is None:
            raise InputError("This model classifies whole clouds, and knows no parts. Use task=segmentation.")
        foreign = torch.ones(len(self.classes), self.outputs, dtype=torch.bool)
        for row, own in zip(foreign, self.parts, strict=True):
            row[own] = False
        mask = foreign[torch.as_tensor(category).flatten().long().cpu()].to(scores.device)
        return scores.masked_fill(mask[:, None], -torch.inf).argmax(2)
