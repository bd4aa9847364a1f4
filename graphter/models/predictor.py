"""An encoder together with a head."""

from collections.abc import Sequence
from os import PathLike
from typing import NamedTuple

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.nn import functional

from graphter.clouds.preprocessing import Up
from graphter.config.tree import Config
from graphter.errors import InputError
from graphter.models.encoder import Encoder
from graphter.models.familiarity import Familiarity
from graphter.models.layers import pool
from graphter.models.scales import SIZES, SizeScale, ValueScale, log_sizes
from graphter.models.user_modules import with_shared_norms
from graphter.ops import portable
from graphter.plugins.registry import PROBES
from graphter.runtime.randomness import BatchNoise, seeded

ABSENT_BIAS = -1e4  # the logit of a class that had no examples

Category = Tensor | Sequence[int] | int


def is_fitted_at_once(config: Config) -> bool:
    """Tell whether the probe's head has a `fit` of its own, so that it needs no epochs and can be cross-validated."""
    return hasattr(PROBES[config.probe.kind].implementation, "fit")


def with_columns(features: Tensor, *of_clouds: Tensor | None) -> Tensor:
    """Append each cloud's further inputs (B, k) to its vector (B, C), or to those of all its points (B, N, C)."""
    given = [each.to(features) for each in of_clouds if each is not None]
    given = [each[:, None].expand(-1, features.shape[1], -1) for each in given] if features.ndim == 3 else given
    return torch.cat([features, *given], -1) if given else features


def _are_categories(index: Tensor, count: int, clouds: int) -> bool:
    return not index.is_floating_point() and len(index) in (1, clouds) and bool(((index >= 0) & (index < count)).all())


class FittedShapes(NamedTuple):
    """The shapes that helped to fit or to choose a model, so that they are known wherever they turn up again."""

    signatures: Tensor
    labels: Tensor


class Predictor(nn.Module):
    """An encoder with a probe's head.

    It maps clouds (B, N, 3 + attributes) to logits (B, classes), or for regression to numbers (B,). For segmentation,
    with each cloud's index in `classes` as its category → log-probabilities (B, N, parts), where a part's position is
    its id in the data. If it `uses_size`, it also needs `size` (B,), which `prepare` gives.

    `parts` lists each class's part ids, and is None for whole shapes. The encoder's `config.probe.kind`
    chooses the head; the encoder stays frozen and in eval mode unless that finetunes.
    """

    def __init__(
        self,
        encoder: Encoder,
        classes: Sequence[str],
        parts: Sequence[Sequence[int]] | None = None,
        size_scale: SizeScale | None = None,
        separates_parts: bool | None = None,
    ) -> None:
        super().__init__()
        self.config = config = encoder.config
        self.classes = list(classes)
        self.parts = None if parts is None else [list(own) for own in parts]
        ids = [part for own in parts or () for part in own]
        self.outputs = 1 + max(ids) if ids else len(classes)
        # Where categories share an id, it means another part in each. The head then has outputs for each of them.
        self.separates_parts = len(set(ids)) < len(ids) if separates_parts is None else separates_parts
        self.size_scale = size_scale
        self.value_scale = ValueScale() if config.task == "regression" else None
        self.part_field: str | None = None  # what the training files called their labels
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
        config, categories = self.config, len(self.classes) * (self.parts is not None)
        inputs = (self.encoder.described if self.takes_vectors else self.encoder.channels) + SIZES * self.uses_size
        outputs = self.outputs * (categories if self.separates_parts else 1)
        sizes = (inputs + categories, outputs) if is_fitted_at_once(config) else (inputs, outputs, categories)
        with seeded(config.seed, "head"):
            head = with_shared_norms(PROBES[config.probe.kind](config.options, config, *sizes))
        if self.takes_vectors and hasattr(head, "size_inputs"):
            head.size_inputs = SIZES * self.uses_size
        return head.to(next(self.encoder.parameters()))

    @property
    def uses_size(self) -> bool:
        return self.size_scale is not None

    @property
    def takes_vectors(self) -> bool:
        """Whether the head gets one vector for each shape, and not the features of its points."""
        return self.parts is None and is_fitted_at_once(self.config)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def train(self, mode: bool = True) -> "Predictor":
        super().train(mode)
        self.encoder.train(mode and self.finetunes)
        return self

    def prepare(self, shape: str | PathLike[str] | ArrayLike, up: Up | None = None) -> dict[str, Tensor]:
        """Turn a file or any points into a batch of one, for `model(**inputs)`: its `points`, and its `size` if needed.

        The size is the radius that the treatment divided the shape by. `Encoder.prepare` explains the arguments.
        """
        cloud, frame, *_ = self.encoder.prepared(shape, up)
        size = {"size": torch.tensor(frame[3:], dtype=torch.float32)} if self.uses_size else {}
        return {"points": torch.from_numpy(cloud)[None], **size}

    def forward(self, points: Tensor, category: Category | None = None, size: Tensor | None = None) -> Tensor:
        sizes = self.sizes_of(points, size)
        logits = self.logits(self.encode(points), category, sizes=sizes)
        if self.value_scale:
            return self.value_scale.restored(logits[:, 0])
        return logits if self.parts is None else logits.log_softmax(2)

    def encode(self, points: Tensor) -> Tensor:
        """Return what the head gets of the encoder: vectors (B, D) if it `takes_vectors`, else features (B, N, C)."""
        return self.encoder.describe(points) if self.takes_vectors else self.encoder(points)

    def embeddings_of(self, encoded: Tensor) -> Tensor:
        """Return the vectors by which shapes are familiar, from what `encode` gives."""
        return encoded if self.takes_vectors else pool(encoded)

    def sizes_of(self, points: Tensor, radii: Tensor | None) -> Tensor | None:
        """Return the head's inputs (B, 4) on how large the clouds were, if it has any."""
        if self.size_scale is None:
            return None
        if radii is None:
            raise InputError(
                "This model uses each shape's size, which a prepared cloud has lost. "
                "Call model(**model.prepare(shape)), or graphter.predict(model, shape)."
            )
        return self.size_scale(log_sizes(points, torch.as_tensor(radii).flatten(), self.encoder.preparation.up))

    def head_inputs(self, encoded: Tensor, category: Category | None, sizes: Tensor | None) -> Tensor:
        """Return the vectors for a head that is fitted at once: one for each shape, or for each of its points."""
        return with_columns(encoded, self.one_hot(category, encoded), sizes)

    def logits(
        self, encoded: Tensor, category: Category | None, noise: BatchNoise | None = None, sizes: Tensor | None = None
    ) -> Tensor:
        """Return the logits for what `encode` and `sizes_of` give. `noise` is for dropout while the head is trained."""
        one_hot = self.one_hot(category, encoded)
        if hasattr(self.head, "fit"):
            logits = self.logits_of_vectors(self.head_inputs(encoded, category, sizes))
        else:  # the few sizes get about as much weight as all the features
            weighted = None if sizes is None else sizes * (self.encoder.channels / SIZES) ** 0.5 / 2
            logits = self.head(with_columns(encoded, weighted), one_hot, noise) / self.temperature
        if one_hot is None or not self.separates_parts:
            return logits
        return (logits.unflatten(2, (-1, self.outputs)) * one_hot[:, None, :, None]).sum(2)

    def logits_of_vectors(self, inputs: Tensor) -> Tensor:
        """Return the logits of a head that is fitted at once, for what `head_inputs` gives."""
        logits = self.head(inputs).to(inputs.dtype)
        logits = logits.masked_fill(logits == -torch.inf, ABSENT_BIAS)  # −∞ rules out
        return (logits if self.offsets is None else logits + self.offsets.to(logits)) / self.temperature

    def chosen(self, logits: Tensor) -> Tensor:
        """Return the answers for whole shapes: their classes, or for regression their numbers."""
        return self.value_scale.restored(logits[:, 0].double()) if self.value_scale else logits.argmax(1).int()

    def one_hot(self, category: Category | None, features: Tensor) -> Tensor | None:
        """Return the category as the head takes it: None for classification, which must not see its answer."""
        if self.parts is None:
            return None
        count = len(self.classes)
        if category is None and count == 1:
            return torch.ones_like(features[:, 0, :1])
        index = torch.as_tensor(-1 if category is None else category).flatten()
        if category is None or not (portable.is_needed() or _are_categories(index, count, len(features))):
            raise InputError(f"Segmentation needs each cloud's category: its index in model.classes, below {count}.")
        return functional.one_hot(index.long(), count).to(features).expand(features.shape[0], -1)

    def best_parts(self, scores: Tensor, category: Category) -> Tensor:
        """Return each point's likeliest part (B, N) among those of its cloud's category, from this model's output."""
        if self.parts is None:
            raise InputError("This model classifies whole clouds, and knows no parts. Use task=segmentation.")
        foreign = torch.tensor([[part not in own for part in range(self.outputs)] for own in self.parts], device="cpu")
        mask = foreign[torch.as_tensor(category).flatten().long().cpu()].to(scores.device)
        return scores.masked_fill(mask[:, None], -torch.inf).argmax(2)
