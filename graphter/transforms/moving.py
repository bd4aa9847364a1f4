"""Choosing some points of each cloud in a batch, and moving them (section 3 of the paper)."""

import inspect
import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

from torch import Tensor

from graphter.config.sections import TransformConfig
from graphter.config.tree import Config, moved_count
from graphter.errors import InputError
from graphter.plugins.registry import TRANSFORMS
from graphter.runtime.randomness import BatchNoise
from graphter.transforms.attributes import normals_after, with_attributes


class TransformContext(NamedTuple):
    """What a transformation may ask for besides the points that it moves."""

    clouds: Tensor  # (B, N, 3)
    which: Tensor  # (B, M): the indices of the chosen points
    k: int  # `model.k`


class Moved(NamedTuple):
    """Clouds after a transformation, and what the decoder should say about it."""

    points: Tensor  # the whole clouds with their attributes, after the transformation
    which: Tensor  # (B, M): the indices of the points that moved
    parameters: Tensor  # (B, M, P): how each of them moved
    targets: Tensor  # (B, M, P): the parameters as the decoder is to predict them


def parameter_count(config: TransformConfig) -> int:
    return TRANSFORMS[config.kind].traits["parameters"]


def guess_loss(config: TransformConfig) -> float:
    """Return the expected loss of the best constant answer. A network has learnt something only below it."""
    traits = TRANSFORMS[config.kind].traits
    return 1.0 if config.standardise else ((traits["high"] - traits["low"]) * _magnitude(config)) ** 2 / 12


def transform(clouds: Tensor, config: Config, noise: BatchNoise) -> Moved:
    """Move some points of each cloud (B, N, 3 + attributes), as `config.transform` says."""
    points = clouds[..., :3]
    chosen, member = config.transform, TRANSFORMS[config.transform.kind]
    which, (low, high) = _sample(points, chosen, noise), (member.traits["low"], member.traits["high"])
    unit = noise.uniform(1 if chosen.isotropic else which.shape[1], parameter_count(chosen)).to(points.dtype)
    parameters = ((low + unit * (high - low)) * _magnitude(chosen)).expand(-1, which.shape[1], -1)
    where, context = which[..., None].expand(-1, -1, clouds.shape[2]), TransformContext(points, which, config.model.k)
    further = {"context": context} if _takes_context(member.implementation) else {}

    def move(given: Tensor) -> Tensor:
        found = member(config.options, given, parameters, **further)
        if getattr(found, "shape", None) != given.shape:
            raise InputError(f"The transformation {chosen.kind} must return as many points as it is given, (B, M, 3).")
        return found.to(given.dtype)

    before = clouds.gather(1, where)
    moved = with_attributes(
        move(before[..., :3]), before, config.data.features, partial(normals_after, move, before[..., :3])
    )
    # In their own units, small parameters would give small gradients, and a search would compare scales of the loss.
    targets = ((unit - 0.5) * math.sqrt(12)).expand_as(parameters) if chosen.standardise else parameters
    return Moved(clouds.scatter(1, where, moved), which, parameters, targets)


def _magnitude(config: TransformConfig) -> float:
    traits = TRANSFORMS[config.kind].traits
    if traits["limit"] is None or not config.bounded:
        return config.magnitude
    return min(config.magnitude, traits["limit"] / max(abs(traits["low"]), abs(traits["high"])))


@cache
def _takes_context(function: Callable[..., Any]) -> bool:
    return "context" in inspect.signature(function).parameters


def _sample(points: Tensor, config: TransformConfig, noise: BatchNoise) -> Tensor:
    """Return the indices (B, M) of the points to move, in rising order."""
    priority = noise.uniform(points.shape[1])
    if config.sampling == "local":
        centre = points.take_along_dim(priority.argmin(1)[:, None, None], 1)
        priority = (points - centre).square().sum(2)
    count = moved_count(config.rate, points.shape[1])
    return priority.topk(count, largest=False, sorted=False).indices.sort().values
