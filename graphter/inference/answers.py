"""A network's answer for one prepared cloud. Each runs alone: in a batch, the rounding of a matrix product would
depend on the batch's size, and could change a neighbour."""

from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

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


def likeliest_class(model: Predictor, cloud: Cloud) -> tuple[str, float]:
    probability, label = _run(model, cloud)[0].softmax(0).max(0)
    return model.classes[int(label)], probability.item()


def parts_of(model: Predictor, prepared: Prepared, points: Points, category: int) -> Indices:
    """Each of the original `points` has the part of the nearest point that the network saw."""
    seen = model.best_parts(_run(model, prepared.cloud, category), category)[0].cpu().numpy()
    return seen[nearest_of(prepared.cloud, into_frame(points, prepared.frame))]


def category_of(model: Predictor, stated: str | None, hints: Iterable[str], how_to_state: str) -> int:
    """The category that is `stated`, or else the model's only one, or else the first that a hint names."""
    known = {name: index for index, name in enumerate(model.classes) if (model.parts or [])[index]}
    if not stated and len(known) == 1:
        return next(iter(known.values()))
    spellings = {name.casefold(): index for name, index in known.items()}
    for name in [stated] if stated else hints:
        if (index := known.get(name, spellings.get(name.casefold()))) is not None:
            return index
    raise InputError(f"{how_to_state}, with one of: {', '.join(known)}.")


@torch.no_grad()
def _run(network: nn.Module, cloud: Cloud, *arguments: int) -> Tensor:
    result = network(torch.tensor(cloud)[None].to(next(network.parameters()).device), *arguments)
    if result.isnan().any():
        raise RunError("The network gives NaN. Its weights have diverged, or the cloud is far larger than its data.")
    return result
