"""A network's answers for prepared clouds, which it gets in batches."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby, islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from graphter.clouds.geometry import Indices, Points
from graphter.clouds.labeller import Labeller
from graphter.clouds.preprocessing import Prepared, Preprocessing, nearest_of
from graphter.errors import InputError, RunError
from graphter.models.encoder import Encoder
from graphter.models.predictor import Predictor
from graphter.runtime.batches import clouds_at_once


@torch.no_grad()
def embeddings_of(
    encoder: Encoder, shapes: Iterable[Prepared], per_point: bool = False
) -> Iterator[tuple[Prepared, NDArray[np.float32]]]:
    """Yield each shape with its embedding, or with its points' features."""
    for batch in _batches(shapes, encoder):
        clouds = _clouds_of(batch, encoder)
        found = _checked(encoder(clouds) if per_point else encoder.embed(clouds))
        yield from zip(batch, found.float().cpu().numpy(), strict=True)


def columns_of(model: Predictor) -> tuple[str, ...]:
    """Name the values that `answers_for` gives."""
    return (*(["value"] if model.value_scale else ["label", "probability"]), "familiar")


def answers_for(model: Predictor, shapes: Iterable[Prepared]) -> Iterator[tuple[Any, ...]]:
    """Yield each shape's class and its probability, or for regression its number, and whether it is familiar.

    A model from before 0.6 cannot tell that.
    """
    for batch in _batches(shapes, model):
        logits, familiar = _logits(model, batch, None)
        if model.value_scale:
            yield from zip(model.chosen(logits).tolist(), familiar, strict=True)
        else:
            probabilities, labels = logits.softmax(1).max(1)
            names = [model.classes[label] for label in labels.tolist()]
            yield from zip(names, probabilities.tolist(), familiar, strict=True)


def parts_of(
    model: Predictor, shapes: Iterable[Prepared], treatments: Iterable[Preprocessing], categories: Iterable[int]
) -> Iterator[tuple[Labeller, bool | None]]:
    """Yield for each shape what gives any point the part of the nearest that was seen, and whether it is familiar."""
    treatments, categories = iter(treatments), iter(categories)
    for batch in _batches(shapes, model):
        own = list(islice(categories, len(batch)))
        logits, familiar = _logits(model, batch, own)
        for shape, seen, is_familiar in zip(batch, model.best_parts(logits, own).cpu().numpy(), familiar, strict=True):
            yield Labeller(partial(_parts_at, shape, next(treatments), seen), model.part_field), is_familiar


def _parts_at(shape: Prepared, treatment: Preprocessing, seen: Indices, points: Points) -> Indices:
    return seen[nearest_of(shape.cloud[:, :3], shape.place(treatment.upright(points)))]


def category_of(model: Predictor, stated: str | None, hints: Iterable[str], how_to_state: str) -> int:
    """Return the category that is `stated`, or else the model's only one, or else the first that a hint names."""
    known = {name: index for index, name in enumerate(model.classes) if (model.parts or [])[index]}
    if not stated and len(known) == 1:
        return next(iter(known.values()))
    spellings = {name.casefold(): index for name, index in known.items()}
    for name in [stated] if stated else hints:
        if (index := known.get(name, spellings.get(name.casefold()))) is not None:
            return index
    raise InputError(f"{how_to_state}, with one of: {', '.join(known)}.")


@torch.no_grad()
def _logits(
    model: Predictor, batch: list[Prepared], category: list[int] | None
) -> tuple[Tensor, Sequence[bool | None]]:
    clouds, radii = _clouds_of(batch, model), torch.tensor([float(each.frame[3]) for each in batch])
    encoded, sizes = _checked(model.encode(clouds)), model.sizes_of(clouds, radii)
    logits = _checked(model.logits(encoded, category, sizes=sizes))
    if model.familiarity is None:
        return logits, [None] * len(batch)
    own_points = torch.tensor([each.measured for each in batch])
    return logits, model.familiarity.are_familiar(model.embeddings_of(encoded), clouds, own_points, radii).tolist()


def _batches(shapes: Iterable[Prepared], network: Encoder | Predictor) -> Iterator[list[Prepared]]:
    """Gather shapes in their order. Those in a batch have the same number of points."""
    device = next(network.parameters()).device
    for (points, *_), alike in groupby(shapes, lambda each: each.cloud.shape):
        while batch := list(islice(alike, clouds_at_once(points, device))):
            yield batch


def _clouds_of(batch: list[Prepared], network: Encoder | Predictor) -> Tensor:
    return torch.from_numpy(np.stack([each.cloud for each in batch])).to(next(network.parameters()).device)


def _checked(result: Tensor) -> Tensor:
    if result.isnan().any():
        raise RunError("The network gives NaN. Its weights have diverged, or the cloud is far larger than its data.")
    return result
