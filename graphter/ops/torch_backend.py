"""`graphter.ops.Backend` in plain torch operations, for any device."""

import torch
from torch import Tensor
from torch.nn import functional

from graphter.ops import argmax_dtype, blocked_knn, statistics

# Gathered edge values held at once.
_CPU_BLOCK = 1 << 19
_GPU_BLOCK = 1 << 25

moments, moments_backward, batch_affine = statistics.moments, statistics.moments_backward, statistics.batch_affine
product, nearest = torch.mm, blocked_knn.nearest


def gather_max(projected: Tensor, neighbours: Tensor) -> Tensor:
    source, target = _split(projected)
    top = torch.empty_like(source)
    rows = batch_rows(neighbours)
    for block in point_blocks(source, rows):
        torch.amax(functional.embedding(rows[block], source), 1, out=top[block])
    return _by_cloud(top.add_(target), neighbours)


def gather_reduce(projected: Tensor, neighbours: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    source, target = _split(projected)
    rows = batch_rows(neighbours)
    k = rows.shape[1]
    top = torch.empty_like(source)
    argmax = torch.empty_like(source, dtype=argmax_dtype(k))
    for block in point_blocks(source, rows):
        top[block], argmax[block] = max_over_neighbours(functional.embedding(rows[block], source))
    top += target

    gathered = functional.embedding_bag(rows, source, mode="sum")
    centre = target.sum(0) / max(1, len(target))
    target -= centre
    edge_sums = torch.add(gathered, target, alpha=k)
    squares = (_in_degree(rows, source) * source).mul_(source).addcmul_(target, edge_sums + gathered)
    sums = statistics.uncentre(edge_sums.sum(0), squares.sum(0), centre, rows.numel())
    differences = gathered.sub_(source, alpha=k)
    return _by_cloud(top, neighbours), _by_cloud(argmax, neighbours), _by_cloud(differences, neighbours), sums


def gather_reduce_backward(
    projected: Tensor,
    neighbours: Tensor,
    argmax: Tensor,
    differences: Tensor,
    sums: Tensor,
    grad_top: Tensor,
    grad_sums: Tensor,
) -> Tensor:
    source, target = _split(projected)
    rows = batch_rows(neighbours)
    k = rows.shape[1]
    offset, slope, mean = statistics.gradient_line(sums, grad_sums, rows.numel(), source.dtype)
    grad_top = grad_top.flatten(0, 1)
    # What point i adds to the gradient of each of its edges.
    shared = torch.addcmul(offset, target.sub_(mean), slope)
    gathered = torch.add(differences.flatten(0, 1), source, alpha=k)
    grad_own = torch.add(grad_top, shared, alpha=k).addcmul_(gathered, slope)

    grad_source = source.mul_(slope).mul_(_in_degree(rows, source)).sub_(grad_own)
    for column in rows.T:
        grad_source.index_add_(0, column, shared)
    grad_source.scatter_add_(0, rows.gather(1, argmax.flatten(0, 1).long()), grad_top)
    return _by_cloud(torch.cat([grad_source, grad_own], 1), neighbours)


def activate(values: Tensor, scale: Tensor, shift: Tensor, slope: float) -> Tensor:
    return functional.leaky_relu_(torch.addcmul(shift, values, scale), slope)


def activate_backward(
    grad: Tensor, values: Tensor, scale: Tensor, shift: Tensor, slope: float
) -> tuple[Tensor, Tensor, Tensor]:
    grad = torch.ops.aten.leaky_relu_backward(grad, torch.addcmul(shift, values, scale), slope, False)
    grad_scale, grad_shift = (grad * values).sum(0), grad.sum(0)
    return grad.mul_(scale), grad_scale, grad_shift


def max_over_neighbours(edges: Tensor) -> tuple[Tensor, Tensor]:
    """Compute `edges.max(1)` for (points, k, C).

    Pooling a channels-last view finds the positions several times faster.
    """
    largest, slot = functional.max_pool2d(edges.mT.unsqueeze(2), (1, edges.shape[1]), return_indices=True)
    return largest.flatten(1), slot.flatten(1)


def _split(projected: Tensor) -> tuple[Tensor, Tensor]:
    """Fresh (B·N, C) tensors such that edge (i, j) is `source_j + target_i`, with `source` near zero."""
    source, own = projected.chunk(2, dim=2)
    source = source - source.mean(1, keepdim=True)
    return source.flatten(0, 1), (own - source).flatten(0, 1)


def batch_rows(neighbours: Tensor) -> Tensor:
    """Turn indices within clouds (B, N, k) into indices of the batch's rows (B·N, k)."""
    clouds, points, _ = neighbours.shape
    first_rows = torch.arange(clouds, device=neighbours.device) * points
    return (neighbours + first_rows[:, None, None]).flatten(0, 1)


def _by_cloud(values: Tensor, neighbours: Tensor) -> Tensor:
    return values.unflatten(0, neighbours.shape[:2])


def _in_degree(rows: Tensor, like: Tensor) -> Tensor:
    return like.new_zeros(len(rows), 1).index_add_(0, rows.flatten(), like.new_ones(rows.numel(), 1))


def point_blocks(source: Tensor, rows: Tensor, on_cpu: int = _CPU_BLOCK, on_gpu: int = _GPU_BLOCK) -> list[slice]:
    """Runs of points whose edges hold at most that many values."""
    size = max(1, (on_cpu if source.is_cpu else on_gpu) // (rows.shape[1] * source.shape[1]))
    return [slice(first, first + size) for first in range(0, len(rows), size)]
