"""Where a model and the labels disagree: the figures behind `graphter evaluate --out`."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from graphter.clouds.geometry import NO_PART
from graphter.evaluation.metrics import part_scores
from graphter.evaluation.scoring import Answers

Table = list[list[Any]]  # its first row is the header


class Confusion(NamedTuple):
    """The true and the predicted class of each shape, or part of each labelled point, as places in `names`."""

    truth: NDArray[np.int64]
    predicted: NDArray[np.int64]
    names: list[str]

    def counts(self) -> NDArray[np.int64]:
        size = len(self.names)
        return np.bincount(self.truth * size + self.predicted, minlength=size * size).reshape(size, size)

    def matrix(self) -> Table:
        return [
            ["true \\ predicted", *self.names],
            *([name, *row] for name, row in zip(self.names, self.counts().tolist(), strict=True)),
        ]

    def by_class(self, what: str, counted: str) -> Table:
        """Return each class's size, precision and recall. A share of nothing is None."""
        size = len(self.names)
        true, given, right = (
            np.bincount(each, minlength=size).tolist()
            for each in (self.truth, self.predicted, self.truth[self.truth == self.predicted])
        )
        rows = zip(self.names, true, given, right, strict=True)
        shares = (
            [name, own, hit / said if said else None, hit / own if own else None] for name, own, said, hit in rows
        )
        return [[what, counted, "precision", "recall"], *shares]


def confusion_of(found: Answers) -> Confusion:
    """Compare the answers of a classifier or a segmenter with the labels. Only what occurs in either is named."""
    model, shapes, chosen = found
    if model.parts is None or shapes.parts is None:
        present, places = np.unique([shapes.labels.numpy(), chosen.numpy()], return_inverse=True)
        return Confusion(places[0], places[1], [model.classes[label] for label in present])
    size = max(model.outputs, int(shapes.parts.max()) + 1)
    pairs = [(size * shapes.labels[:, None] + each)[shapes.parts != NO_PART] for each in (shapes.parts, chosen[..., 0])]
    present, places = np.unique(torch.stack(pairs).numpy(), return_inverse=True)
    names = [f"{model.classes[pair // size] if len(model.classes) > 1 else 'part'} {pair % size}" for pair in present]
    return Confusion(places[0], places[1], names)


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
