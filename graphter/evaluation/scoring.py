"""Measuring a model on a split."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from graphter.clouds.geometry import NO_PART
from graphter.data.dataset import Split
from graphter.evaluation import metrics
from graphter.evaluation.embeddings import embedded
from graphter.evaluation.features import in_batches
from graphter.io.confusion import Confusion
from graphter.models.predictor import Predictor
from graphter.runtime.reporter import Reporter

Features = Callable[[Tensor], Tensor]


class Answers(NamedTuple):
    """What a model says about some shapes.

    `chosen` is each shape's class or number, or for each of its points two parts (shapes, N, 2): the likeliest of its
    category, and of all."""

    model: Predictor
    shapes: Split
    chosen: Tensor

    def metrics(self, split: str) -> dict[str, float]:
        """Named `<split>/<measure>`."""
        model, (_, labels, truth, _, values) = self.model, self.shapes
        if values is not None:
            found = metrics.regression_metrics(self.chosen, values)
        elif model.parts is None or truth is None:
            found = metrics.classification_metrics(self.chosen, labels)
        else:
            predicted, unrestricted = self.chosen.unbind(2)
            found = metrics.segmentation_metrics(predicted, unrestricted, truth, labels, model.classes, model.parts)
        return {f"{split}/{name}": value for name, value in found.items()}

    def shape_scores(self, measure: str) -> list[float]:
        """Their mean is `measure`. Two models' scores can be compared shape by shape."""
        parts, (_, labels, truth, _, values) = self.model.parts, self.shapes
        if values is not None:
            return metrics.regression_shares(self.chosen, values).tolist()
        if parts is None or truth is None:
            return metrics.classification_shares(self.chosen, labels, measure).tolist()
        predicted, unrestricted = self.chosen.unbind(2)
        return metrics.segmentation_shares(predicted, unrestricted, truth, labels, parts, measure).tolist()

    def confusion(self) -> Confusion:
        """Compare the answers of a classifier or a segmenter with the labels. Only what occurs in either is named."""
        model, (_, labels, parts, *_), chosen = self
        if of_parts := model.parts is not None and parts is not None:
            assert parts is not None
            size = max(model.outputs, int(parts.max()) + 1)
            labels, chosen = ((size * labels[:, None] + each)[parts != NO_PART] for each in (parts, chosen[..., 0]))
        present, places = torch.stack([labels.long(), chosen.long()]).unique(return_inverse=True)
        pairs, counts = (places[0] * len(present) + places[1]).unique(return_counts=True)
        cells = torch.stack([pairs // len(present), pairs % len(present), counts], 1).numpy()
        if not of_parts:
            return Confusion([model.classes[label] for label in present], cells, False)
        categories = model.classes if len(model.classes) > 1 else ["part"]
        return Confusion([f"{categories[each // size]} {each % size}" for each in present.tolist()], cells, True)


class Outputs(NamedTuple):
    """A model's answers, with the embeddings and logits that led to them."""

    answers: Answers
    embeddings: Tensor  # (shapes, D)
    logits: Tensor | None  # (shapes, classes); None for parts


def answers(
    model: Predictor, shapes: Split, split: str, reporter: Reporter, features: Features | None = None
) -> Answers:
    """Return what the model chooses for each shape. `features` may stand in for the encoder, given shapes' indices."""
    return outputs(model, shapes, split, reporter, features, with_embeddings=False).answers


def outputs(
    model: Predictor,
    shapes: Split,
    split: str,
    reporter: Reporter,
    features: Features | None = None,
    with_embeddings: bool = True,
) -> Outputs:
    """Return the model's `answers`, with the embeddings and logits that led to them."""
    if features is None and model.takes_vectors:
        return _from_embeddings(model, shapes, embedded(model.encoder, shapes.points, reporter, f"scoring {split}"))
    size = (model.encoder.described if model.takes_vectors else 2 * model.encoder.channels) * with_embeddings

    def row(indices: Tensor) -> Tensor:
        encoded = features(indices) if features else model.encode(shapes.points[indices].to(model.device))
        found = logits = model.logits(encoded, shapes.labels[indices], sizes=sizes_in(model, shapes, indices))
        if model.parts is not None:
            chosen = torch.stack([model.best_parts(logits, shapes.labels[indices]), logits.argmax(2)], 2).flatten(1)
            found = torch.where(logits.isfinite().all(), chosen.to(logits), torch.nan)
        return torch.cat([model.embeddings_of(encoded), found], 1) if size else found

    rows = in_batches(row, shapes.points, model.device, reporter, f"scoring {split}").cpu()
    embeddings, found = rows[:, :size], rows[:, size:]
    if model.parts is None:
        return Outputs(Answers(model, shapes, model.chosen(found)), embeddings, found)
    return Outputs(Answers(model, shapes, found.unflatten(1, (-1, 2)).int()), embeddings, None)


def sizes_in(model: Predictor, shapes: Split, indices: Tensor) -> Tensor | None:
    """Return the head's inputs on how large these shapes are, if it has any."""
    return model.sizes_of(shapes.points[indices], shapes.radii[indices]) if model.uses_size else None


def _from_embeddings(model: Predictor, shapes: Split, embeddings: Tensor) -> Outputs:
    def of_batch(indices: Tensor) -> Tensor:
        return model.logits(embeddings[indices], None, sizes=sizes_in(model, shapes, indices))

    logits = in_batches(of_batch, shapes.points, model.device, Reporter(), "").cpu()
    return Outputs(Answers(model, shapes, model.chosen(logits)), embeddings.cpu(), logits)


def score(
    model: Predictor, shapes: Split, split: str, reporter: Reporter, features: Features | None = None
) -> dict[str, float]:
    return answers(model, shapes, split, reporter, features).metrics(split)
