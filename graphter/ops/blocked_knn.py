"""Nearest neighbours from blocks of the Gram matrix, in plain torch operations."""

import torch
from torch import Tensor

# Distances held at once: what a CPU keeps in cache, and what keeps a GPU busy.
CPU_BLOCK = 1 << 20
GPU_BLOCK = 1 << 24


def nearest(features: Tensor, k: int) -> Tensor:
    clouds, points, _ = features.shape
    block = CPU_BLOCK if features.is_cpu else GPU_BLOCK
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
            closeness = gram.sub_(half_norms[:, None]).nan_to_num_(nan=-torch.inf)
            closeness.diagonal(row, 1, 2).fill_(torch.inf)
            neighbours[first : first + together, row : row + rows] = closeness.topk(k, sorted=False).indices
    return neighbours
