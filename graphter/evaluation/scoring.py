"""Measuring a model on a split."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from graphter.data.dataset import Split
from graphter.evaluation import metrics
from graphter.evaluation.features import in_batches
from graphter.models.predictor import Predictor
from graphter.reporter import Reporter

Features = Callable[[Tensor], Tensor]


class Answers(NamedTuple):
    """`chosen` is each shape's class, or for each of its points two parts (shapes, N, 2): the likeliest of its
    category, and of all."""

    model: Predictor
    shapes: Split
    chosen: Tensor

    def metrics(self, split: str) -> dict[str, float]:
        """Named `<split>/<measure>`."""
        model, (_, labels, truth) = self.model, self.shapes
        if model.parts is None or truth is None:
            found = metrics.classification_metrics(self.chosen, labels)
        else:
            predicted, unrestricted = self.chosen.unbind(2)
            found = metrics.segmentation_metrics(predicted, unrestricted, truth, labels, model.classes, model.parts)
        return {f"{split}/{name}": value for name, value in found.items()}

    def shape_scores(self, measure: str) -> list[float]:
        """Their mean is `measure`. Two models' scores can be compared shape by shape."""
        parts, (_, labels, truth) = self.model.parts, self.shapes
        if parts is None or truth is None:
            return metrics.classification_shares(self.chosen, labels, measure).tolist()
        predicted, unrestricted = self.chosen.unbind(2)
        return metrics.segmentation_shares(predicted, unrestricted, truth, labels, parts, measure).tolist()


def answers(
    model: Predictor, shapes: Split, split: str, reporter: Reporter, features: Features | None = None
) -> Answers:
    """`features` may stand in for the encoder, given shapes' indices."""

    def answer(indices: Tensor) -> Tensor:
        encoded = features(indices) if features else model.encoder(shapes.points[indices].to(model.device))
        logits = model.logits(encoded, shapes.labels[indices])
        chosen = logits.argmax(-1)
        if model.parts is not None:
            chosen = torch.stack([model.best_parts(logits, shapes.labels[indices]), chosen], 2)
        return torch.where(logits.isfinite().all(), chosen.float(), torch.nan)

    return Answers(
        model, shapes, in_batches(answer, shapes.points, model.device, reporter, f"scoring {split}").int().cpu()
    )


def score(
    model: Predictor, shapes: Split, split: str, reporter: Reporter, features: Features | None = None
) -> dict[str, float]:
    return answers(model, shapes, split, reporter, features).metrics(split)
