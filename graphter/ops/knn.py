"""Exact k nearest neighbours, without ever holding a whole batch's distances."""

import torch
from torch import Tensor

from graphter.errors import InputError
from graphter.ops import backend_for

# Distances held at once: what a CPU keeps in cache, and what keeps a GPU busy.
_CPU_BLOCK = 1 << 20
_GPU_BLOCK = 1 << 24


@torch.no_grad()
def knn(features: Tensor, k: int, block: int | None = None) -> Tensor:
    """(B, N, C) → int32 (B, N, k): each point and its k − 1 nearest, in no particular order.

    Ties may break either way. The indices are valid even where the input holds NaN.
    """
    clouds, points, _ = features.shape
    if k > points:
        raise InputError(f"k={k} neighbours need clouds of at least {k} points, but these have {points}.")
    backend = backend_for(features)
    block = block or (_CPU_BLOCK if features.is_cpu else _GPU_BLOCK)
    rows = min(points, max(1, block // points))
    together = max(1, min(clouds, block // (points * points)))
    neighbours = features.new_empty((clouds, points, k), dtype=torch.int32)
    scratch = features.new_empty(together * rows * points)
    for first in range(0, clouds, together):
        group = features[first : first + together]
        group = group - group.mean(1, keepdim=True)  # far from the origin, |a|² − 2ab + |b|² is all rounding
        half_norms = group.square().sum(2).mul_(0.5)
        for row in range(0, points, rows):
            queries = group[:, row : row + rows]
            gram = scratch[: len(group) * queries.shape[1] * points].view(len(group), -1, points)
            torch.bmm(queries, group.mT, out=gram)
            out = neighbours[first : first + together, row : row + rows]
            backend.select_nearest(gram, half_norms, row, out)
    return neighbours
