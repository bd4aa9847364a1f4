"""`graphter.ops.Backend` for CPUs: allocates the results, and hands the tensors to compiled kernels."""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from graphter.ops import argmax_dtype, statistics
from graphter.ops.cpu import numba_edges, numba_knn, numba_norm, numba_products
from graphter.ops.cpu.lanes import Array

_LARGE_BYTES, _CACHE_LINE = 1 << 16, 64

moments_backward = statistics.moments_backward


def tiled_product(left: Tensor, right: Tensor) -> Tensor:
    (rows, depth), columns, threads = left.shape, right.shape[1], follow_torchs_threads()
    if not left.dtype == right.dtype == torch.float32 or depth != len(right) or min(rows, depth, columns) < 2:
        return torch.mm(left, right)
    # A weight's gradient is a long sum for a small result, so there the threads share the sum.
    depth_shares = min(threads, depth) if depth > rows else 1
    out = _empty(left, depth_shares, rows, columns)
    numba_products.multiply(_matrix(left), _matrix(right), threads // depth_shares, out.numpy())
    return out.sum(0) if depth_shares > 1 else out[0]


def blas_product(left: Tensor, right: Tensor) -> Tensor:
    return torch.mm(left, right, out=_empty(left, len(left), right.shape[1]))


product = tiled_product if numba_products.BEATS_BLAS else blas_product


def nearest(features: Tensor, k: int) -> Tensor:
    neighbours = features.new_empty((*features.shape[:2], k), dtype=torch.int32)
    if len(features):
        _launch(numba_knn.nearest, features, follow_torchs_threads(), neighbours)
    return neighbours


def gather_max(projected: Tensor, neighbours: Tensor) -> Tensor:
    top = _one_per_channel(projected)
    _launch(numba_edges.gather_max, _halves(projected), neighbours, top)
    return top


def gather_reduce(projected: Tensor, neighbours: Tensor, parts: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    top = _one_per_channel(projected)
    argmax = torch.empty_like(top, dtype=argmax_dtype(neighbours.shape[2]))
    sums = top.new_empty((len(top), 2, top.shape[2]), dtype=torch.float64)
    _launch(numba_edges.gather_reduce, _halves(projected), neighbours, top, argmax, sums)
    return top, argmax, top.new_empty(0), sums.view(parts, len(top) // parts, *sums.shape[1:]).sum(1)


def gather_reduce_backward(
    projected: Tensor,
    neighbours: Tensor,
    argmax: Tensor,
    kept: Tensor,
    sums: Tensor,
    grad_top: Tensor,
    grad_sums: Tensor,
) -> Tensor:
    grad = _empty(projected, *projected.shape)
    line = projected.new_empty(len(sums), 3, sums.shape[2])
    _launch(numba_norm.gradient_line, sums, grad_sums, float(neighbours.numel() // len(sums)), line)
    _launch(numba_edges.gather_reduce_backward, _halves(projected), neighbours, argmax, grad_top, line, _halves(grad))
    return grad


def moments(values: Tensor) -> Tensor:
    sums = _block_sums(values, torch.float64)
    _launch(numba_norm.moments, values, sums)
    return sums.sum(1)


def batch_affine(norm: nn.BatchNorm1d, totals: Tensor, sign: Tensor | None) -> tuple[Tensor, Tensor]:
    return _BatchAffine.apply(totals, norm.weight, norm.bias, sign, norm)


class _BatchAffine(torch.autograd.Function):
    """In torch this is some fifty tiny operations, which take as long as a narrow layer's products."""

    @staticmethod
    def forward(
        ctx: Any, totals: Tensor, weight: Tensor, bias: Tensor, sign: Tensor | None, norm: Any
    ) -> tuple[Tensor, Tensor]:
        factors = array_of(weight)
        ctx.given = array_of(totals), np.ones_like(factors) if sign is None else array_of(sign), factors.copy()
        ctx.eps, momentum = norm.eps, momentum_of(norm)
        running = array_of(norm.running_mean), array_of(norm.running_var)
        out = np.empty((2, len(totals), len(factors)), factors.dtype)
        numba_norm.batch_affine(*ctx.given, array_of(bias), norm.eps, momentum, running, out)
        return torch.from_numpy(out[0]), torch.from_numpy(out[1])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_scale: Tensor, grad_shift: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        grad_totals, grad_own = np.empty_like(ctx.given[0]), np.zeros((2, len(ctx.given[2])), ctx.given[2].dtype)
        grad = array_of(grad_scale), array_of(grad_shift)
        numba_norm.batch_affine_backward(*ctx.given, ctx.eps, grad, grad_totals, grad_own)
        return torch.from_numpy(grad_totals), torch.from_numpy(grad_own[0]), torch.from_numpy(grad_own[1]), None, None


def activate(values: Tensor, scale: Tensor, shift: Tensor, slope: float) -> Tensor:
    out = _empty(values, *values.shape)
    _launch(numba_norm.activate, values, scale.to(values.dtype), shift.to(values.dtype), slope, out)
    return out


def activate_backward(
    grad: Tensor, values: Tensor, scale: Tensor, shift: Tensor, slope: float
) -> tuple[Tensor, Tensor, Tensor]:
    grad_values, sums = _empty(values, *values.shape), _block_sums(values, values.dtype)
    scale, shift = scale.to(values.dtype), shift.to(values.dtype)
    _launch(numba_norm.activate_backward, grad, values, scale, shift, slope, grad_values, sums)
    grad_scale, grad_shift = sums.sum(1).unbind(1)
    return grad_values, grad_scale, grad_shift


def momentum_of(norm: Any) -> float:
    """Count a batch, and return how far the running statistics move towards its own."""
    seen = norm.num_batches_tracked.numpy()
    seen += 1
    return 1 / int(seen) if norm.momentum is None else norm.momentum


def _empty(like: Tensor, *shape: int) -> Tensor:
    if math.prod(shape) * like.element_size() < _LARGE_BYTES or like.dtype not in (torch.float32, torch.float64):
        return like.new_empty(shape)
    return torch.from_numpy(empty_array(np.dtype(f"f{like.element_size()}"), *shape))


def empty_array(dtype: np.dtype[Any], *shape: int) -> Array:
    """Large results come from numpy, which asks for huge pages. And glibc cannot give torch, which asks for
    alignment, a freed block of just the same size, so the heap would grow by a quarter."""
    if (size := math.prod(shape) * dtype.itemsize) < _LARGE_BYTES:
        return np.empty(shape, dtype)
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    start = -memory.__array_interface__["data"][0] % _CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


def _halves(projected: Tensor) -> Tensor:
    return projected.unflatten(2, (2, projected.shape[2] // 2))


def _one_per_channel(projected: Tensor) -> Tensor:
    clouds, points, both = projected.shape
    return _empty(projected, clouds, points, both // 2)


def _block_sums(values: Tensor, dtype: torch.dtype) -> Tensor:
    return values.new_zeros((len(values), -(-values.shape[1] // numba_norm.BLOCK), 2, values.shape[2]), dtype=dtype)


def _matrix(tensor: Tensor) -> Array:
    """Make a matrix's rows or columns contiguous."""
    array = tensor.detach().numpy()
    return array if array.flags.f_contiguous else np.ascontiguousarray(array)


def follow_torchs_threads() -> int:
    """Give numba as many threads as torch has, and return their number."""
    threads = torch.get_num_threads()
    wanted = min(threads, numba.config.NUMBA_NUM_THREADS)
    if numba.get_num_threads() != wanted:
        numba.set_num_threads(wanted)
    if torch.get_num_threads() != threads:  # numba's first use resets the OpenMP pool that both share
        torch.set_num_threads(threads)
    return wanted


def _launch(kernel: Callable[..., None], *arguments: Tensor | float) -> None:
    """Tensors that `kernel` writes to must be contiguous."""
    follow_torchs_threads()
    kernel(*[array_of(each) if isinstance(each, Tensor) else each for each in arguments])


def array_of(tensor: Tensor) -> Array:
    return tensor.contiguous().numpy(force=True)
