"""`graphter.ops.Backend` in plain torch operations, for any device."""

from functools import partial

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


def gather_reduce(projected: Tensor, neighbours: Tensor, parts: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    source, target = _split(projected)
    rows = batch_rows(neighbours)
    k = rows.shape[1]
    top = torch.empty_like(source)
    argmax = torch.empty_like(source, dtype=argmax_dtype(k))
    for block in point_blocks(source, rows):
        top[block], argmax[block] = max_over_neighbours(functional.embedding(rows[block], source))
    top += target

    gathered = functional.embedding_bag(rows, source, mode="sum")
    centre = _by_part(target, parts).sum(1) / max(1, len(target) // parts)
    _by_part(target, parts).sub_(centre[:, None])
    edge_sums = torch.add(gathered, target, alpha=k)
    squares = (_in_degree(rows, source) * source).mul_(source).addcmul_(target, edge_sums + gathered)
    total, squares = (_by_part(each, parts).sum(1) for each in (edge_sums, squares))
    sums = statistics.uncentre(total, squares, centre, rows.numel() // parts)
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
    line = statistics.gradient_line(sums, grad_sums, rows.numel() // len(sums), source.dtype)
    (offset, slope, mean), by_part = line.split(1, 1), partial(_by_part, parts=len(sums))
    grad_top = grad_top.flatten(0, 1)
    # What point i adds to the gradient of each of its edges.
    shared = torch.addcmul(offset, by_part(target).sub_(mean), slope).flatten(0, 1)
    gathered = torch.add(differences.flatten(0, 1), source, alpha=k)
    grad_own = by_part(torch.add(grad_top, shared, alpha=k)).addcmul_(by_part(gathered), slope).flatten(0, 1)

    grad_source = by_part(source).mul_(slope).flatten(0, 1).mul_(_in_degree(rows, source)).sub_(grad_own)
    for column in rows.T:
        grad_source.index_add_(0, column, shared)
    grad_source.scatter_add_(0, rows.gather(1, argmax.flatten(0, 1).long()), grad_top)
    return _by_cloud(torch.cat([grad_source, grad_own], 1), neighbours)


def activate(values: Tensor, scale: Tensor, shift: Tensor, slope: float) -> Tensor:
    return functional.leaky_relu_(torch.addcmul(shift[:, None], values, scale[:, None]), slope)


def activate_backward(
    grad: Tensor, values: Tensor, scale: Tensor, shift: Tensor, slope: float
) -> tuple[Tensor, Tensor, Tensor]:
    grad = torch.ops.aten.leaky_relu_backward(grad, torch.addcmul(shift[:, None], values, scale[:, None]), slope, False)
    grad_scale, grad_shift = (grad * values).sum(1), grad.sum(1)
    return grad.mul_(scale[:, None]), grad_scale, grad_shift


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


def _by_part(rows: Tensor, parts: int) -> Tensor:
    return rows.unflatten(0, (parts, len(rows) // parts))


def _in_degree(rows: Tensor, like: Tensor) -> Tensor:
    return like.new_zeros(len(rows), 1).index_add_(0, rows.flatten(), like.new_ones(rows.numel(), 1))


def point_blocks(
    source: Tensor, rows: Tensor, on_cpu: int = _CPU_BLOCK, on_gpu: int = _GPU_BLOCK, part: slice | None = None
) -> list[slice]:
    """Runs of points, all or those of a `part`, whose edges hold at most that many values."""
    size = max(1, (on_cpu if source.is_cpu else on_gpu) // (rows.shape[1] * source.shape[1]))
    start, stop = (part.start, part.stop) if part else (0, len(rows))
    return [slice(first, min(stop, first + size)) for first in range(start, stop, size)]
