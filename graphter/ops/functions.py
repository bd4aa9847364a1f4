"""The back ends' operations as checked, differentiable functions."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from graphter.errors import InputError
from graphter.ops import backend_for, backend_name, portable
from graphter.ops.torch_backend import max_over_neighbours

LEAKY_SLOPE = 0.2


@torch.no_grad()
def knn(features: Tensor, k: int) -> Tensor:
    """Find each point of (B, N, C) and its k − 1 nearest, as int32 (B, N, k) in no particular order.

    Ties may break either way. The indices are valid even where the input holds NaN.
    """
    if portable.is_needed():
        return portable.nearest(features, k)
    if k > features.shape[1]:
        raise InputError(f"k={k} neighbours need clouds of at least {k} points, but these have {features.shape[1]}.")
    return backend_for(features).nearest(_widened(features), k)


def linear(values: Tensor, weight: Tensor) -> Tensor:
    """Compute `values @ weight.T`, from (…, C) to (…, C')."""
    if portable.is_needed() or backend_for(values).product is torch.mm or torch.is_autocast_enabled(values.device.type):
        return functional.linear(values, weight)
    return _Linear.apply(values.reshape(-1, values.shape[-1]), weight).view(*values.shape[:-1], len(weight))


def edge_max(projected: Tensor, neighbours: Tensor) -> Tensor:
    """Return the largest (B, N, C) of each point's edge values `P_j − P_i + R_i`, given [P | R] (B, N, 2C)."""
    if portable.is_needed():
        source, own = projected.chunk(2, dim=2)
        return portable.largest_edge(source, neighbours) - source + own
    if projected.requires_grad:
        return edge_max_and_moments(projected, neighbours)[0]
    return backend_for(projected).gather_max(_widened(projected), neighbours)


def edge_max_and_moments(projected: Tensor, neighbours: Tensor) -> tuple[Tensor, Tensor]:
    """Return `edge_max`, and the sum and sum of squares of all edge values as float64 (2, C)."""
    portable.refuse_training()
    return _GatherReduce.apply(_widened(projected), neighbours)


def moments(values: Tensor) -> Tensor:
    """Return the sum and sum of squares of each channel of (…, C), as float64 (2, C)."""
    portable.refuse_training()
    return _Moments.apply(_widened(values).flatten(0, -2))


def activate(values: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """Return `LeakyReLU(values·scale + shift)`, with a scale and a shift for each channel of (…, C)."""
    if portable.is_needed():
        return functional.leaky_relu(values * scale + shift, LEAKY_SLOPE)
    return _Activate.apply(_widened(values).flatten(0, -2), scale, shift).view(values.shape)


def max_and_mean(features: Tensor) -> tuple[Tensor, Tensor]:
    """Return each channel's maximum and mean (B, C) over the points of (B, N, C)."""
    if not portable.is_needed() and features.requires_grad and len(features):
        return _MaxAndMean.apply(features)
    return features.amax(1), features.mean(1)


def _widened(values: Tensor) -> Tensor:
    """All back ends compute in float32 at least. Only Triton's kernels widen bfloat16 as they read it."""
    if values.element_size() > 2 or (values.dtype == torch.bfloat16 and backend_name(values.device) == "triton"):
        return values
    return values.float()


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, weight: Tensor) -> Tensor:
        ctx.backend = backend_for(values)
        ctx.save_for_backward(values, weight)
        return ctx.backend.product(values, weight.T)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
        values, weight = ctx.saved_tensors
        grad_values = ctx.backend.product(grad, weight) if ctx.needs_input_grad[0] else None
        return grad_values, ctx.backend.product(grad.T, values) if ctx.needs_input_grad[1] else None


class _GatherReduce(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, projected: Tensor, neighbours: Tensor) -> tuple[Tensor, Tensor]:
        ctx.backend = backend_for(projected)
        top, argmax, kept, sums = ctx.backend.gather_reduce(projected, neighbours)
        ctx.save_for_backward(projected, neighbours, argmax, kept, sums)
        return top, sums

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_top: Tensor, grad_sums: Tensor) -> tuple[Tensor, None]:
        return ctx.backend.gather_reduce_backward(*ctx.saved_tensors, grad_top, grad_sums), None


class _Moments(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        ctx.backend = backend_for(values)
        sums = ctx.backend.moments(values)
        ctx.save_for_backward(values, sums)
        return sums

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_sums: Tensor) -> Tensor:
        return ctx.backend.moments_backward(*ctx.saved_tensors, grad_sums)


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


class _MaxAndMean(torch.autograd.Function):
    """Its backward pass writes the gradient once, where those of torch's `amax` and `mean` go over it six times."""

    @staticmethod
    def forward(ctx: Any, features: Tensor) -> tuple[Tensor, Tensor]:
        largest, places = max_over_neighbours(features) if features.is_cpu else features.max(1)
        ctx.save_for_backward(places[:, None])
        ctx.points = features.shape[1]
        return largest, features.mean(1)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_max: Tensor, grad_mean: Tensor) -> Tensor:
        spread = (grad_mean / ctx.points)[:, None]
        return spread.repeat(1, ctx.points, 1).scatter_(1, *ctx.saved_tensors, spread + grad_max[:, None])
