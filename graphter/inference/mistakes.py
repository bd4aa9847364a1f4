"""Where a model and the labels disagree: the figures behind `graphter evaluate --out`."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from graphter.evaluation.metrics import part_scores
from graphter.evaluation.scoring import Answers


class Review(NamedTuple):
    """What the model said of each shape, and how much that speaks against its label."""

    columns: dict[str, list[Any]]
    doubt: Tensor  # positive for a mistake

    def worst_first(self) -> list[int]:
        return self.doubt.argsort(descending=True, stable=True).tolist()


def review_of(found: Answers, logits: Tensor | None) -> Review:
    model, shapes, chosen = found
    if shapes.values is not None:
        errors = chosen - shapes.values
        return Review(
            {"value": shapes.values.tolist(), "predicted": chosen.tolist(), "error": errors.tolist()}, errors.abs()
        )
    labels = [model.classes[label] for label in shapes.labels.tolist()]
    if logits is None:
        assert shapes.parts is not None and model.parts is not None
        scores = part_scores(chosen[..., 0], shapes.parts, shapes.labels, model.parts)
        mious = [None if np.isnan(score) else score for score in scores.tolist()]
        return Review({"category": labels, "miou": mious}, 1 - scores.nan_to_num(1))
    probability = logits.double().softmax(1).amax(1)
    predicted = [model.classes[label] for label in chosen.tolist()]
    doubt = torch.where(chosen == shapes.labels, -probability, probability)
    return Review({"label": labels, "predicted": predicted, "probability": probability.tolist()}, doubt)
