"""The back ends' operations as differentiable functions."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from graphter.ops import backend_for

LEAKY_SLOPE = 0.2


def edge_max(projected: Tensor, neighbours: Tensor) -> Tensor:
    """The largest of each point's edge values `P_j − P_i + R_i`: [P | R] (B, N, 2C) → (B, N, C)."""
    if projected.requires_grad:
        return edge_max_and_moments(projected, neighbours)[0]
    return backend_for(projected).gather_max(projected, neighbours)


def edge_max_and_moments(projected: Tensor, neighbours: Tensor) -> tuple[Tensor, Tensor]:
    """`edge_max`, and the sum and sum of squares of all edge values: float64 (2, C)."""
    return _GatherReduce.apply(projected, neighbours)


def moments(values: Tensor) -> Tensor:
    """The sum and sum of squares of each channel: (…, C) → float64 (2, C)."""
    return _Moments.apply(values.flatten(0, -2))


def activate(values: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """`LeakyReLU(values·scale + shift)`, with a scale and a shift for each channel of (…, C)."""
    return _Activate.apply(values.flatten(0, -2), scale, shift).view(values.shape)


def gradient_line(grad_moments: Tensor, mean: Tensor, dtype: torch.dtype) -> Tensor:
    """A value v's gradient through the moments is offset + slope·(v − mean): return those three.

    Taking the line through the mean leaves its large, cancelling terms in float64.
    """
    slope = 2 * grad_moments[1]
    mean = mean.to(dtype)
    return torch.stack([grad_moments[0] + slope * mean, slope, mean]).to(dtype)


class _GatherReduce(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, projected: Tensor, neighbours: Tensor) -> tuple[Tensor, Tensor]:
        ctx.backend = backend_for(projected)
        top, argmax, differences, sums = ctx.backend.gather_reduce(projected, neighbours)
        ctx.save_for_backward(projected, neighbours, argmax, differences)
        ctx.mean = sums[0] / max(1, neighbours.numel())
        return top, sums

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_top: Tensor, grad_moments: Tensor) -> tuple[Tensor, None]:
        line = gradient_line(grad_moments, ctx.mean, grad_top.dtype)
        return ctx.backend.gather_reduce_backward(*ctx.saved_tensors, grad_top, line), None


class _Moments(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        count = len(values)
        ctx.mean = values.sum(0) / max(1, count)
        ctx.save_for_backward(values)
        centred = values - ctx.mean
        return uncentre(centred.sum(0), centred.square_().sum(0), ctx.mean, count)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_moments: Tensor) -> Tensor:
        (values,) = ctx.saved_tensors
        offset, slope, mean = gradient_line(grad_moments, ctx.mean, values.dtype)
        grad = values - mean
        return torch.addcmul(offset, grad, slope, out=grad)


def uncentre(total: Tensor, squares: Tensor, centre: Tensor, count: int) -> Tensor:
    """The float64 moments of `count` values, from those of the values minus `centre`."""
    total, squares, centre = total.double(), squares.double(), centre.double()
    return torch.stack([total + count * centre, squares + centre * (2 * total + count * centre)])


class _Activate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        ctx.backend = backend_for(values)
        ctx.save_for_backward(values, scale, shift)
        return ctx.backend.activate(values, scale, shift, LEAKY_SLOPE)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return ctx.backend.activate_backward(grad, *ctx.saved_tensors, LEAKY_SLOPE)
