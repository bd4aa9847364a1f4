"""A network's answer for one prepared cloud. Each runs alone: in a batch, the rounding of a matrix product would
depend on the batch's size, and could change a neighbour."""

from collections.abc import Iterable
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

Cloud = NDArray[np.floating]


@torch.no_grad()
def embedding(encoder: Encoder, cloud: Cloud, per_point: bool = False) -> NDArray[np.float32]:
    batch = _batch_of(cloud, encoder)
    return _checked(encoder(batch) if per_point else encoder.embed(batch))[0].float().cpu().numpy()


def columns_of(model: Predictor) -> tuple[str, ...]:
    """Name the values that `answer_for` gives."""
    return (*(["value"] if model.value_scale else ["label", "probability"]), "familiar")


def answer_for(model: Predictor, prepared: Prepared) -> tuple[Any, ...]:
    """Return a shape's class and its probability, or for regression its number, and whether it is familiar.

    A model from before 0.6 cannot tell that.
    """
    logits, familiar = _logits(model, prepared, None)
    if model.value_scale:
        return model.chosen(logits).item(), familiar
    probability, label = logits[0].softmax(0).max(0)
    return model.classes[int(label)], probability.item(), familiar


def parts_of(
    model: Predictor, shape: Prepared, treatment: Preprocessing, category: int
) -> tuple[Labeller, bool | None]:
    """Give any point of a shape the part of the nearest that the network saw, and say if the shape is familiar."""
    logits, familiar = _logits(model, shape, category)
    seen = model.best_parts(logits, category)[0].cpu().numpy()

    def parts_at(points: Points) -> Indices:
        return seen[nearest_of(shape.cloud[:, :3], shape.place(treatment.upright(points)))]

    return Labeller(parts_at, model.part_field), familiar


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
def _logits(model: Predictor, prepared: Prepared, category: int | None) -> tuple[Tensor, bool | None]:
    cloud, radius, known = _batch_of(prepared.cloud, model), float(prepared.frame[3]), model.familiarity
    encoded, sizes = _checked(model.encode(cloud)), model.sizes_of(cloud, torch.tensor([radius]))
    familiar = known and known.is_familiar(model.embeddings_of(encoded)[0], cloud[0], prepared.measured, radius)
    return _checked(model.logits(encoded, category, sizes=sizes)), familiar


def _batch_of(cloud: Cloud, network: Encoder | Predictor) -> Tensor:
    return torch.tensor(cloud)[None].to(next(network.parameters()).device)


def _checked(result: Tensor) -> Tensor:
    if result.isnan().any():
        raise RunError("The network gives NaN. Its weights have diverged, or the cloud is far larger than its data.")
    return result
