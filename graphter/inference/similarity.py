"""`graphter similar`: finding the closest embeddings in an index, which need not fit in memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_VALUES_AT_ONCE = 1 << 19  # they stay in the cache through all steps on them
_QUERIES_AT_ONCE = 512


def most_like(features: NDArray[Any], queries: NDArray[Any], count: int) -> Iterator[list[tuple[int, float]]]:
    """Yield, for each query, the rows and the similarities of the `count` closest features.

    Similarity is the cosine, once each feature is standardised over the index.
    """
    mean, scale = _standardisation(features)
    for some in torch.from_numpy(queries).split(_QUERIES_AT_ONCE):
        directions = torch.nn.functional.normalize((some - mean) * scale)
        similarities, done = torch.empty(len(features), len(some)), 0
        for block in _blocks(features):
            standard = block.sub_(mean).mul_(scale)
            lengths = torch.linalg.vector_norm(standard, dim=1, keepdim=True).clamp(min=1e-12)
            similarities[done : (done := done + len(block))] = standard @ directions.T / lengths
        for own in similarities.T.contiguous().clamp_(-1, 1):
            rows = (own >= own.topk(min(count, len(own))).values[-1]).nonzero()[:, 0]
            rows = rows[own[rows].argsort(descending=True, stable=True)[:count]]
            yield list(zip(rows.tolist(), own[rows].tolist(), strict=True))


def _standardisation(features: NDArray[Any]) -> tuple[Tensor, Tensor]:
    """Return each feature's mean, and one over its deviation, or 0 if it does not vary."""
    first = torch.tensor(features[0], dtype=torch.float32)
    total, squares = torch.zeros(2, len(first), dtype=torch.float64)
    for block in _blocks(features):
        total += block.sub_(first).sum(0)
        squares += block.square_().sum(0)
    shift = total / len(features)
    mean, deviation = (first + shift).float(), (squares / len(features) - shift.square()).clamp(min=0).sqrt().float()
    if not (varies := deviation > 1e-5 * mean.abs()).any():  # a single shape gives nothing to standardise by
        return torch.zeros_like(mean), torch.ones_like(mean)
    return mean, torch.where(varies, 1 / deviation, 0)


def _blocks(features: NDArray[Any]) -> Iterator[Tensor]:
    """Yield copies of the rows, a few at a time and all in the same memory."""
    room = np.empty((max(1, _VALUES_AT_ONCE // features.shape[1]), features.shape[1]), np.float32)
    for first in range(0, len(features), len(room)):
        block = room[: len(features) - first]
        block[:] = features[first : first + len(room)]
        yield torch.from_numpy(block)
