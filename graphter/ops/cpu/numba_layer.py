"""A layer's whole training pass as one node of the autograd graph, with numpy between the kernels.

Composed of `graphter.ops.functions`, a layer spends a millisecond in Python whatever its size. Every worker pays that
in full, so it limits what a second one gains on a small network.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from graphter.ops.cpu import numba_edges, numba_norm
from graphter.ops.cpu.numba_backend import array_of, empty_array, follow_torchs_threads, momentum_of, product


def train(
    features: Tensor, weight: Tensor, norm: nn.BatchNorm1d, neighbours: Tensor | None, parts: int, slope: float
) -> Tensor:
    """Compute `EdgeConv` or, without `neighbours`, `Pointwise`. Each of the equal `parts` has its own statistics."""
    return _Layer.apply(features, weight, norm.weight, norm.bias, norm, neighbours, parts, slope)


class _Layer(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        weight: Tensor,
        gamma: Tensor,
        beta: Tensor,
        norm: Any,
        neighbours: Tensor | None,
        parts: int,
        slope: float,
    ) -> Tensor:
        follow_torchs_threads()
        factors, size, rows = array_of(gamma).copy(), len(weight), features.reshape(-1, features.shape[-1])
        sign, shape, count = np.ones_like(factors), (*features.shape[:-1], size), len(rows) // parts
        edges: tuple[Any, ...] = ()
        if neighbours is None:
            values = product(rows, weight.T).numpy().reshape(parts, count, size)
            sums = np.zeros((parts, -(-count // numba_norm.BLOCK), 2, size))
            numba_norm.moments(values, sums)
        else:
            sign[factors < 0], graph = -1, array_of(neighbours)
            stacked = (array_of(weight) * sign[:, None]).reshape(size, 2, -1).swapaxes(0, 1).reshape(2 * size, -1)
            projected = product(rows, (weight := torch.from_numpy(stacked)).T).numpy().reshape(*shape[:2], 2, size)
            argmax = np.empty(shape, np.uint8 if graph.shape[2] <= 256 else np.int32)
            values, sums = empty_array(factors.dtype, *shape), np.empty((len(graph), 2, size))
            numba_edges.gather_reduce(projected, graph, values, argmax, sums)
            values, edges, count = values.reshape(parts, -1, size), (projected, graph, argmax), graph.size // parts
        totals, affine = np.full((parts, 3, size), float(count)), np.empty((2, parts, size), factors.dtype)
        totals[:, :2] = sums.reshape(parts, -1, 2, size).sum(1)
        running = norm.running_mean.numpy(), norm.running_var.numpy()
        numba_norm.batch_affine(totals, sign, factors, array_of(beta), norm.eps, momentum_of(norm), running, affine)
        out = empty_array(factors.dtype, *values.shape)
        numba_norm.activate(values, *affine, slope, out)
        ctx.small = totals, sign, factors, norm.eps, affine, slope, features.shape
        ctx.save_for_backward(rows, weight, *map(torch.from_numpy, (values, *edges)))  # so that they are freed early
        return torch.from_numpy(out.reshape(shape))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        follow_torchs_threads()
        (totals, sign, factors, eps, affine, slope, shape), (rows, weight, *large) = ctx.small, ctx.saved_tensors
        (values, *edges), size = (each.numpy() for each in large), len(factors)
        grad = empty_array(values.dtype, *values.shape)
        sums = np.zeros((len(values), -(-values.shape[1] // numba_norm.BLOCK), 2, size), values.dtype)
        numba_norm.activate_backward(array_of(grad_out).reshape(values.shape), values, *affine, slope, grad, sums)
        grad_affine = tuple(np.ascontiguousarray(sums.sum(1).swapaxes(0, 1)))
        grad_totals, grad_own = np.empty_like(totals), np.zeros((2, size), values.dtype)
        numba_norm.batch_affine_backward(totals, sign, factors, eps, grad_affine, grad_totals, grad_own)
        numba_norm.gradient_line(totals, grad_totals, totals[0, 2, 0], line := np.empty(totals.shape, values.dtype))
        if edges:
            projected, graph, argmax = edges
            grad_top, grad = grad.reshape(argmax.shape), empty_array(values.dtype, *projected.shape)
            numba_edges.gather_reduce_backward(projected, graph, argmax, grad_top, line, grad)
        else:
            numba_norm.add_line(values, line, grad)
        grad_rows = torch.from_numpy(grad.reshape(len(rows), -1))
        grad_features = product(grad_rows, weight).view(shape) if ctx.needs_input_grad[0] else None
        grad_weight = product(grad_rows.T, rows)
        if edges:
            unstacked = grad_weight.numpy().reshape(2, size, -1).swapaxes(0, 1).reshape(size, -1)
            grad_weight = torch.from_numpy(unstacked * sign[:, None])
        return grad_features, grad_weight, *map(torch.from_numpy, grad_own), None, None, None, None
