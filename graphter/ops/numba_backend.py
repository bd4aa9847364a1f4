"""`graphter.ops.Backend` for CPUs: allocates the results, and hands the tensors to compiled kernels."""

from collections.abc import Callable
from functools import partial

import numba
import torch
from torch import Tensor

from graphter.ops import argmax_dtype, numba_edges, numba_select, statistics
from graphter.ops.blocked_knn import nearest_in_blocks

_ROWS_PER_TASK = 256

moments, moments_backward, batch_affine = statistics.moments, statistics.moments_backward, statistics.batch_affine


def nearest(features: Tensor, k: int) -> Tensor:
    return nearest_in_blocks(features, k, partial(_launch, numba_select.select_nearest))


def gather_max(projected: Tensor, neighbours: Tensor) -> Tensor:
    top = _one_per_channel(projected)
    _launch(numba_edges.gather_max, projected, neighbours, top)
    return top


def gather_reduce(projected: Tensor, neighbours: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    top, differences = _one_per_channel(projected), _one_per_channel(projected)
    argmax = torch.empty_like(top, dtype=argmax_dtype(neighbours.shape[2]))
    sums = torch.zeros(len(top), 2, top.shape[2], dtype=torch.float64)
    _launch(numba_edges.gather_reduce, projected, neighbours, top, argmax, differences, sums)
    return top, argmax, differences, sums.sum(0)


def gather_reduce_backward(
    projected: Tensor,
    neighbours: Tensor,
    argmax: Tensor,
    differences: Tensor,
    sums: Tensor,
    grad_top: Tensor,
    grad_sums: Tensor,
) -> Tensor:
    grad = projected.new_empty(projected.shape)
    line = statistics.gradient_line(sums, grad_sums, neighbours.numel(), projected.dtype)
    kernel = numba_edges.gather_reduce_backward
    _launch(kernel, projected, neighbours, argmax, differences, grad_top, line, grad)
    return grad


def activate(values: Tensor, scale: Tensor, shift: Tensor, slope: float) -> Tensor:
    out = values.new_empty(values.shape)
    _launch(numba_edges.activate, values, scale, shift, slope, out)
    return out


def activate_backward(
    grad: Tensor, values: Tensor, scale: Tensor, shift: Tensor, slope: float
) -> tuple[Tensor, Tensor, Tensor]:
    grad_values = values.new_empty(values.shape)
    # Fixed blocks of rows, so that the sums do not depend on the number of threads.
    sums = values.new_zeros(-(-len(values) // _ROWS_PER_TASK), 2, values.shape[1])
    kernel = numba_edges.activate_backward
    _launch(kernel, grad, values, scale, shift, slope, _ROWS_PER_TASK, grad_values, sums)
    grad_scale, grad_shift = sums.sum(0)
    return grad_values, grad_scale, grad_shift


def _one_per_channel(projected: Tensor) -> Tensor:
    clouds, points, both = projected.shape
    return projected.new_empty(clouds, points, both // 2)


def _launch(kernel: Callable[..., None], *arguments: Tensor | float) -> None:
    """Run `kernel` on torch's number of threads. Tensors that it writes to must be contiguous."""
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    if torch.get_num_threads() != threads:  # numba's first use resets the OpenMP pool that both share
        torch.set_num_threads(threads)
    kernel(*(a.detach().contiguous().numpy() if isinstance(a, Tensor) else a for a in arguments))
