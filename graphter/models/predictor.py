"""An encoder together with a head."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from graphter.config.tree import Config
from graphter.errors import InputError
from graphter.models.encoder import Encoder
from graphter.models.familiarity import Familiarity
from graphter.models.layers import pool
from graphter.models.user_modules import with_shared_norms
from graphter.plugins.registry import PROBES
from graphter.runtime.randomness import BatchNoise, seeded

ABSENT_BIAS = -1e4  # the logit of a class that had no examples

Category = Tensor | Sequence[int] | int


def is_fitted_at_once(config: Config) -> bool:
    """Tell whether the probe's head has a `fit` of its own, so that it needs no epochs and can be cross-validated."""
    return hasattr(PROBES[config.probe.kind].implementation, "fit")


def head_inputs(features: Tensor, one_hot: Tensor | None) -> Tensor:
    """Return the vectors for a head that is fitted at once: embeddings, or each point's features and category."""
    if one_hot is None:
        return pool(features)
    return torch.cat([features, one_hot[:, None].expand(-1, features.shape[1], -1)], 2)


class FittedShapes(NamedTuple):
    """The shapes that helped to fit or to choose a model, so that they are known wherever they turn up again."""

    signatures: Tensor
    labels: Tensor


class Predictor(nn.Module):
    """An encoder with a probe's head.

    It maps clouds (B, N, 3) to logits (B, classes). For segmentation, with each cloud's index in `classes` as its
    category → log-probabilities (B, N, parts), where a part's position is its id in the data.

    `parts` lists each class's part ids, and is None for classification. The encoder's `config.probe.kind`
    chooses the head; the encoder stays frozen and in eval mode unless that finetunes.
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
        self.offsets: Tensor | None = None  # added to each class's logit, to even out rare and common ones
        self.finetunes: bool = PROBES[config.probe.kind].traits["finetunes"] and not is_fitted_at_once(config)
        self.encoder = encoder.eval().requires_grad_(self.finetunes)
        self.head = self.new_head()

    def new_head(self) -> nn.Module:
        """Build the head that `probe.kind` names, as it is before any fit."""
        config, channels, categories = self.config, self.encoder.channels, len(self.classes) * (self.parts is not None)
        sizes: tuple[int, ...] = (channels, self.outputs, categories)
        if is_fitted_at_once(config):
            sizes = (channels + (categories or channels), self.outputs)
        with seeded(config.seed, "head"):
            head = with_shared_norms(PROBES[config.probe.kind](config.options, config, *sizes))
        return head.to(next(self.encoder.parameters()))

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
        """Return the logits for an encoder's features (B, N, C). `noise` is for dropout while the head is trained."""
        one_hot = self.one_hot(category, features)
        if hasattr(self.head, "fit"):
            return self.logits_of_vectors(head_inputs(features, one_hot))
        return self.head(features, one_hot, noise) / self.temperature

    def logits_of_vectors(self, inputs: Tensor) -> Tensor:
        """Return the logits of a head that is fitted at once, for what `head_inputs` gives."""
        logits = self.head(inputs).to(inputs.dtype).nan_to_num(torch.nan, torch.inf, ABSENT_BIAS)  # −∞ rules out
        return (logits if self.offsets is None else logits + self.offsets.to(logits)) / self.temperature

    def one_hot(self, category: Category | None, features: Tensor) -> Tensor | None:
        """Return the category as the head takes it: None for classification, which must not see its answer."""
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
        """Return each point's likeliest part (B, N) among those of its cloud's category, from this model's output."""
        if self.parts is None:
            raise InputError("This model classifies whole clouds, and knows no parts. Use task=segmentation.")
        foreign = torch.ones(len(self.classes), self.outputs, dtype=torch.bool)
        for row, own in zip(foreign, self.parts, strict=True):
            row[own] = False
        mask = foreign[torch.as_tensor(category).flatten().long().cpu()].to(scores.device)
        return scores.masked_fill(mask[:, None], -torch.inf).argmax(2)
