"""A linear layer on edges, reduced to its maximum and moments. It never holds more than a block of edges."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from graphter.ops import argmax_dtype, portable
from graphter.ops.functions import LEAKY_SLOPE
from graphter.ops.statistics import gradient_line
from graphter.ops.torch_backend import batch_rows, max_over_neighbours, point_blocks

# Edge values held at once: what a CPU keeps in cache, and what keeps a GPU busy.
CPU_BLOCK = 1 << 17
GPU_BLOCK = 1 << 25


def edge_layer(source: Tensor, target: Tensor, neighbours: Tensor, weight: Tensor, parts: int) -> tuple[Tensor, Tensor]:
    """Of the edge values `weight·LeakyReLU(source_j + target_i)`, return each point's largest (B, N, C'), and
    their sums and sums of squares in equal `parts` of the batch, float64 (parts, 2, C'). With 0, they mean nothing."""
    if portable.is_needed():

        def edge(rows: Tensor) -> Tensor:
            return functional.linear(functional.leaky_relu(rows + target.unsqueeze(2), LEAKY_SLOPE), weight)

        return portable.largest_edge(source, neighbours, edge), weight.new_zeros(0, 2, weight.shape[0])
    flat = source.flatten(0, 1), target.flatten(0, 1), batch_rows(neighbours)
    tracked = any(tensor.requires_grad for tensor in (source, target, weight))
    top, moments = _EdgeLayer.apply(*flat, weight, parts, tracked)
    return top.unflatten(0, neighbours.shape[:2]), moments


def _hidden_blocks(source: Tensor, target: Tensor, rows: Tensor, parts: int) -> Iterator[tuple[int, slice, Tensor]]:
    """Yield each block of points with its part's number, and the first layer's output on its edges (points, k, C)."""
    size = len(rows) // parts
    for part in range(parts):
        for block in point_blocks(source, rows, CPU_BLOCK, GPU_BLOCK, slice(part * size, (part + 1) * size)):
            edges = functional.embedding(rows[block], source).add_(target[block, None])
            yield part, block, functional.leaky_relu_(edges, LEAKY_SLOPE)


class _EdgeLayer(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, source: Tensor, target: Tensor, rows: Tensor, weight: Tensor, parts: int, tracked: bool
    ) -> tuple[Tensor, Tensor]:
        top = source.new_empty(len(rows), len(weight))
        argmax = torch.empty_like(top, dtype=argmax_dtype(rows.shape[1]))
        moments = source.new_zeros(max(1, parts), 2, len(weight), dtype=torch.float64)
        for part, block, hidden in _hidden_blocks(source, target, rows, len(moments)):
            values = functional.linear(hidden, weight)
            if tracked:
                top[block], argmax[block] = max_over_neighbours(values)
            else:
                torch.amax(values, 1, out=top[block])
            if parts:  # the input is normalised, so these need no centring
                moments[part, 0] += values.sum((0, 1))
                moments[part, 1] += values.square_().sum((0, 1))
        ctx.save_for_backward(source, target, rows, weight, argmax, moments)
        return top, moments

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_top: Tensor, grad_moments: Tensor) -> tuple[Tensor | None, ...]:
        source, target, rows, weight, argmax, moments = ctx.saved_tensors
        offset, slope, mean = gradient_line(moments, grad_moments, rows.numel() // len(moments), weight.dtype).unbind(1)
        # The line's slope folds into the weights, so recomputing the values gives their gradient at once.
        sloped, intercept = weight * slope[..., None], offset - slope * mean
        grad_source, grad_target, grad_weight = map(torch.zeros_like, (source, target, weight))
        for part, block, hidden in _hidden_blocks(source, target, rows, len(moments)):
            grad_values = functional.linear(hidden, sloped[part], intercept[part])
            grad_values.scatter_add_(1, argmax[block, None].long(), grad_top[block, None])
            grad_weight.addmm_(grad_values.flatten(0, 1).T, hidden.flatten(0, 1))
            grad_edges = torch.ops.aten.leaky_relu_backward(grad_values @ weight, hidden, LEAKY_SLOPE, True)
            torch.sum(grad_edges, 1, out=grad_target[block])
            grad_source.index_add_(0, rows[block].flatten(), grad_edges.flatten(0, 1))
        return grad_source, grad_target, None, grad_weight, None, None
