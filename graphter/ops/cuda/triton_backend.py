"""`graphter.ops.Backend` for NVIDIA GPUs: allocates the results, and launches the Triton kernels."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from triton import cdiv, next_power_of_2

from graphter.ops import argmax_dtype, torch_backend
from graphter.ops.cuda import triton_edges, triton_knn, triton_norm

MAX_FUSED_K = 128  # a row's best so far must fit in registers
_CENTRE_SAMPLE = 32

# Tile sizes. Run `make gpu-check` after changing one: the interpreter cannot show a race.
_KNN = {"ROWS": 64, "COLUMNS": 64, "num_warps": 4, "num_stages": 3}
_KNN_CHANNELS = 32
_FORWARD = {"ROWS": 32, "CHANNELS": 32, "UNROLL": 4, "num_warps": 8}
_BACKWARD = {"ROWS": 32, "CHANNELS": 32, "UNROLL": 4, "num_warps": 8}
_FORWARD_TILES = _BACKWARD_TILES = 4
_EDGES = 256
_TILE, _TILE_CHANNELS, _TILES = 2048, 128, 8

product = torch.mm


def nearest(features: Tensor, k: int) -> Tensor:
    if k > MAX_FUSED_K or features.dtype == torch.float64:
        return torch_backend.nearest(features.to(torch.promote_types(features.dtype, torch.float32)), k)
    clouds, points, channels = features.shape
    features, split = features.contiguous(), features.dtype == torch.float32
    step = min(_KNN_CHANNELS, max(16, next_power_of_2(channels)))
    norms, scales = (features.new_empty((clouds, points), dtype=torch.float32) for _ in range(2))
    centres, vectors, width = features, features, channels  # bfloat16 products are exact in float32 as they are
    if split:
        centres, width = features[:, :: cdiv(points, _CENTRE_SAMPLE)].mean(1), cdiv(channels, step) * step
        vectors = features.new_empty((clouds, points, 2, width), dtype=torch.float16)
    count, rows = clouds * points, _TILE // step
    arguments = features, centres, vectors, norms, scales, count, points, channels, width
    _launch(triton_knn.prepare, (cdiv(count, rows),), *arguments, ROWS=rows, CHANNELS=step, SPLIT=split)
    out = features.new_empty((clouds, points, k), dtype=torch.int32)
    grid, sizes = (clouds * cdiv(points, _KNN["ROWS"]),), {"CHANNELS": step, "SLOTS": max(8, next_power_of_2(k))}
    _launch(triton_knn.nearest, grid, vectors, norms, scales, out, points, width, k, SPLIT=split, **sizes, **_KNN)
    return out


def gather_max(projected: Tensor, neighbours: Tensor) -> Tensor:
    top = _one_per_channel(projected)
    _gather(projected, neighbours, top, top, top, top, top, training=False)
    return top


def gather_reduce(projected: Tensor, neighbours: Tensor, parts: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    top = _one_per_channel(projected)
    argmax, kept = torch.empty_like(top, dtype=argmax_dtype(neighbours.shape[2])), top.new_empty(2, *top.shape)
    programs = _slabs(top, _FORWARD, _FORWARD_TILES)[0][0]
    partial_sums = top.new_empty((parts, programs // parts, 2, top.shape[2]), dtype=torch.float64)
    _gather(projected, neighbours, top, argmax, *kept, partial_sums, training=True)
    return top, argmax, kept, partial_sums.sum(1)


def _gather(projected: Tensor, neighbours: Tensor, *outputs: Tensor, training: bool) -> None:
    grid, parts = _slabs(outputs[0], _FORWARD, _FORWARD_TILES)
    arguments = projected.contiguous(), neighbours, *outputs, *outputs[0].shape[1:], neighbours.shape[2], parts
    _launch(triton_edges.gather_reduce, grid, *arguments, TRAINING=training, **_FORWARD)


def gather_reduce_backward(
    projected: Tensor,
    neighbours: Tensor,
    argmax: Tensor,
    kept: Tensor,
    sums: Tensor,
    grad_top: Tensor,
    grad_sums: Tensor,
) -> Tensor:
    grad, k = projected.new_empty(projected.shape), neighbours.shape[2]
    grid, parts = _slabs(argmax, _BACKWARD, _BACKWARD_TILES)
    given = projected.contiguous(), argmax, *kept, sums, grad_top.contiguous(), grad_sums.contiguous()
    part_rows = neighbours.shape[:2].numel() // len(sums)
    arguments = *given, *_choosers(neighbours), grad, part_rows * k, part_rows, *argmax.shape[1:], k, parts
    _launch(triton_edges.gather_reduce_backward, grid, *arguments, SLOTS=_slots(k), **_BACKWARD)
    return grad


def _choosers(neighbours: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Reverse the graph: points by falling in-degree, those degrees, where each point's list ends, and the lists."""
    clouds, points, k = neighbours.shape
    degrees = neighbours.new_zeros(clouds, points)
    arrivals, lists = torch.empty_like(neighbours), torch.empty_like(neighbours)
    grid, sizes = (cdiv(neighbours.numel(), _EDGES),), (neighbours.numel(), points, k)
    _launch(triton_edges.count_choosers, grid, neighbours, degrees, arrivals, *sizes, EDGES=_EDGES)
    ends = degrees.flatten().cumsum(0, dtype=torch.int32)
    _launch(triton_edges.list_choosers, grid, neighbours, ends, arrivals, lists, *sizes, EDGES=_EDGES)
    choosers = arrivals
    _launch(triton_edges.sort_choosers, grid, neighbours, degrees, ends, lists, choosers, *sizes, _EDGES, _slots(k))
    return degrees.argsort(dim=1, descending=True), degrees, ends, choosers


def moments(values: Tensor) -> Tensor:
    grid, tile = _tiles(values, _TILES)
    partial_sums = values.new_empty((len(values), grid[0], 2, values.shape[2]), dtype=torch.float64)
    _launch(triton_norm.moments, grid, values.contiguous(), partial_sums, *values.shape[1:], TILES=_TILES, **tile)
    return partial_sums.sum(1)


def moments_backward(values: Tensor, sums: Tensor, grad_sums: Tensor) -> Tensor:
    (grid, tile), grad = _tiles(values), values.new_empty(values.shape)
    arguments = values.contiguous(), sums, grad_sums.contiguous(), grad, *values.shape[1:]
    _launch(triton_norm.moments_backward, grid, *arguments, **tile)
    return grad


def batch_affine(norm: nn.BatchNorm1d, totals: Tensor, sign: Tensor | None) -> tuple[Tensor, Tensor]:
    return _BatchAffine.apply(totals.contiguous(), norm.weight, norm.bias, sign, norm)


class _BatchAffine(torch.autograd.Function):
    """In torch this is some fifty tiny kernels, whose launches would take as long as the layer."""

    @staticmethod
    def forward(
        ctx: Any, totals: Tensor, weight: Tensor, bias: Tensor, sign: Tensor | None, norm: nn.BatchNorm1d
    ) -> tuple[Tensor, Tensor]:
        ctx.options = {"EPS": norm.eps, "SIGNED": sign is not None, "CHANNELS": next_power_of_2(len(weight))}
        given = totals, weight if sign is None else sign, weight
        scale, shift = (weight.new_empty(len(totals), len(weight)) for _ in range(2))
        arguments = *given, bias, norm.running_mean, norm.running_var, norm.num_batches_tracked, scale, shift
        _launch(triton_norm.batch_affine, (1,), *arguments, *scale.shape, MOMENTUM=norm.momentum, **ctx.options)
        ctx.save_for_backward(*given)
        return scale, shift

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_scale: Tensor, grad_shift: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        totals, sign, weight = ctx.saved_tensors
        grads = torch.empty_like(totals), torch.empty_like(weight), torch.empty_like(weight)
        arguments = totals, sign, weight, grad_scale.contiguous(), grad_shift.contiguous(), *grads
        _launch(triton_norm.batch_affine_backward, (1,), *arguments, *grad_scale.shape, **ctx.options)
        return *grads, None, None


def activate(values: Tensor, scale: Tensor, shift: Tensor, slope: float) -> Tensor:
    (grid, tile), out = _tiles(values), values.new_empty(values.shape)
    arguments = values.contiguous(), scale.contiguous(), shift.contiguous(), out, *values.shape[1:]
    _launch(triton_norm.activate, grid, *arguments, SLOPE=slope, **tile)
    return out


def activate_backward(
    grad: Tensor, values: Tensor, scale: Tensor, shift: Tensor, slope: float
) -> tuple[Tensor, Tensor, Tensor]:
    (grid, tile), grad_values = _tiles(values, _TILES), values.new_empty(values.shape)
    grad = grad.flatten(0, 1)
    grad = grad if grad.stride(1) == 1 else grad.contiguous()  # a slice of a concatenation needs no copy
    partial_sums = scale.new_empty(len(values), grid[0], 2, scale.shape[1])
    given = grad, values.contiguous(), scale.contiguous(), shift.contiguous()
    arguments = *given, grad_values, partial_sums, *values.shape[1:], grad.stride(0)
    _launch(triton_norm.activate_backward, grid, *arguments, SLOPE=slope, TILES=_TILES, **tile)
    grad_scale, grad_shift = partial_sums.sum(1).unbind(1)
    return grad_values, grad_scale, grad_shift


def _one_per_channel(projected: Tensor) -> Tensor:
    clouds, points, both = projected.shape
    return projected.new_empty(clouds, points, both // 2)


def _slots(k: int) -> int:
    return max(256, next_power_of_2(k))


def _slabs(like: Tensor, tile: dict[str, int], tiles: int) -> tuple[tuple[int, int], int]:
    """Return the grid for (B, N, C) when a program takes `tiles` tiles, and how many programs share a cloud."""
    clouds, points, channels = like.shape
    parts = cdiv(points, tile["ROWS"] * tiles)
    return (clouds * parts, cdiv(channels, tile["CHANNELS"])), parts


def _tiles(values: Tensor, tiles: int = 1) -> tuple[tuple[int, int, int], dict[str, int]]:
    parts, count, width = values.shape
    channels = min(_TILE_CHANNELS, next_power_of_2(width))
    rows = _TILE // channels
    return (cdiv(count, rows * tiles), cdiv(width, channels), parts), {"ROWS": rows, "CHANNELS": channels}


def _launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **options: Any) -> None:
    with torch.cuda.device_of(arguments[0]):
        kernel[grid](*arguments, **options)
