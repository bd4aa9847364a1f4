"""Measuring a model on a split."""

from collections.abc import Callable

import torch
from torch import Tensor

from graphter.data.dataset import Split
from graphter.evaluation.features import in_batches
from graphter.evaluation.metrics import classification_metrics, segmentation_metrics
from graphter.models.predictor import Predictor
from graphter.reporter import Reporter


def score(
    model: Predictor, shapes: Split, split: str, reporter: Reporter, features: Callable[[Tensor], Tensor] | None = None
) -> dict[str, float]:
    """Metrics named `<split>/<measure>`. `features` may stand in for the encoder, given shapes' indices."""

    def answers(indices: Tensor) -> Tensor:
        """Logits, or only the chosen parts, since all points' logits would not fit in memory."""
        encoded = features(indices) if features else model.encoder(shapes.points[indices].to(model.device))
        logits = model.logits(encoded, shapes.labels[indices])
        if model.parts is None:
            return logits
        chosen = torch.stack([model.best_parts(logits, shapes.labels[indices]), logits.argmax(2)], 2)
        return torch.where(logits.isfinite().all(), chosen.float(), torch.nan)

    result = in_batches(answers, shapes.points, model.device, reporter, f"scoring {split}").cpu()
    if model.parts is None or shapes.parts is None:
        metrics = classification_metrics(result.argmax(1), shapes.labels)
    else:
        predicted, unrestricted = result.unbind(2)
        metrics = segmentation_metrics(predicted, unrestricted, shapes.parts, shapes.labels, model.classes, model.parts)
    return {f"{split}/{name}": value for name, value in metrics.items()}
