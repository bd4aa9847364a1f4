"""Measuring a model on a split."""

from collections.abc import Callable

import torch
from torch import Tensor

from graphter.data.dataset import Split
from graphter.evaluation import metrics
from graphter.evaluation.features import in_batches
from graphter.models.predictor import Predictor
from graphter.reporter import Reporter


def score(
    model: Predictor, shapes: Split, split: str, reporter: Reporter, features: Callable[[Tensor], Tensor] | None = None
) -> dict[str, float]:
    """Metrics named `<split>/<measure>`. `features` may stand in for the encoder, given shapes' indices."""
    answers = _answers(model, shapes, split, reporter, features)
    if model.parts is None or shapes.parts is None:
        found = metrics.classification_metrics(answers.argmax(1), shapes.labels)
    else:
        predicted, unrestricted = answers.unbind(2)
        found = metrics.segmentation_metrics(
            predicted, unrestricted, shapes.parts, shapes.labels, model.classes, model.parts
        )
    return {f"{split}/{name}": value for name, value in found.items()}


def shape_scores(model: Predictor, shapes: Split, split: str, measure: str, reporter: Reporter) -> list[float]:
    """A score for each shape, such that their mean is `measure`. Two models' scores can be compared shape by shape."""
    answers = _answers(model, shapes, split, reporter, None)
    if model.parts is None or shapes.parts is None:
        return metrics.classification_shares(answers.argmax(1), shapes.labels, measure).tolist()
    predicted, unrestricted = answers.unbind(2)
    return metrics.segmentation_shares(
        predicted, unrestricted, shapes.parts, shapes.labels, model.parts, measure
    ).tolist()


def _answers(
    model: Predictor, shapes: Split, split: str, reporter: Reporter, features: Callable[[Tensor], Tensor] | None
) -> Tensor:
    """Logits, or only the chosen parts, since all points' logits would not fit in memory."""

    def answer(indices: Tensor) -> Tensor:
        encoded = features(indices) if features else model.encoder(shapes.points[indices].to(model.device))
        logits = model.logits(encoded, shapes.labels[indices])
        if model.parts is None:
            return logits
        chosen = torch.stack([model.best_parts(logits, shapes.labels[indices]), logits.argmax(2)], 2)
        return torch.where(logits.isfinite().all(), chosen.float(), torch.nan)

    return in_batches(answer, shapes.points, model.device, reporter, f"scoring {split}").cpu()
