"""A network's answer for one prepared cloud. Each runs alone: in a batch, the rounding of a matrix product would
depend on the batch's size, and could change a neighbour."""

from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from graphter.clouds.geometry import Indices, Points
from graphter.clouds.preprocessing import Prepared, into_frame, nearest_of
from graphter.errors import InputError, RunError
from graphter.models.encoder import Encoder
from graphter.models.layers import pool
from graphter.models.predictor import Predictor

Cloud = NDArray[np.floating]


def embedding(encoder: Encoder, cloud: Cloud, per_point: bool = False) -> NDArray[np.float32]:
    features = _run(encoder, cloud)
    return (features if per_point else pool(features))[0].float().cpu().numpy()


def likeliest_class(model: Predictor, prepared: Prepared) -> tuple[str, float, bool | None]:
    """Return a shape's class, its probability, and whether the shape is familiar.

    A model from before 0.6 cannot tell that.
    """
    logits, familiar = _logits(model, prepared, None)
    probability, label = logits[0].softmax(0).max(0)
    return model.classes[int(label)], probability.item(), familiar


def parts_of(model: Predictor, prepared: Prepared, points: Points, category: int) -> tuple[Indices, bool | None]:
    """Give each original point the part of the nearest that the network saw, and say if the shape is familiar."""
    logits, familiar = _logits(model, prepared, category)
    seen = model.best_parts(logits, category)[0].cpu().numpy()
    return seen[nearest_of(prepared.cloud, into_frame(points, prepared.frame))], familiar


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
    features, known = _run(model.encoder, prepared.cloud), model.familiarity
    familiar = known and known.is_familiar(pool(features)[0], torch.tensor(prepared.cloud), prepared.measured)
    return _checked(model.logits(features, category)), familiar


@torch.no_grad()
def _run(encoder: Encoder, cloud: Cloud) -> Tensor:
    return _checked(encoder(torch.tensor(cloud)[None].to(next(encoder.parameters()).device)))


def _checked(result: Tensor) -> Tensor:
    if result.isnan().any():
        raise RunError("The network gives NaN. Its weights have diverged, or the cloud is far larger than its data.")
    return result
