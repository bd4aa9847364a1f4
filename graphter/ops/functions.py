"""The back ends' operations as checked, differentiable functions."""

from typing import Any

import torch
from torch import Tensor, nn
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


def edge_max_and_moments(projected: Tensor, neighbours: Tensor, parts: int = 1) -> tuple[Tensor, Tensor]:
    """Return `edge_max`, and the `moments` of all edge values in equal parts of the clouds."""
    portable.refuse_training()
    return _GatherReduce.apply(_widened(projected), neighbours, parts)


def moments(values: Tensor, parts: int = 1) -> Tensor:
    """Return the sums and sums of squares of each channel in equal parts of (…, C), as float64 (parts, 2, C)."""
    portable.refuse_training()
    return _Moments.apply(_in_parts(values, parts))


def activate(values: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """Return `LeakyReLU(values·scale + shift)`, with both factors (C,), or (parts, C) for equal parts of (…, C)."""
    if portable.is_needed():
        return functional.leaky_relu(values * scale + shift, LEAKY_SLOPE)
    scale, shift = (scale, shift) if scale.ndim == 2 else (scale[None], shift[None])
    return _Activate.apply(_in_parts(values, len(scale)), scale, shift).view(values.shape)


def trains_in_one(features: Tensor, weight: Tensor) -> bool:
    """Tell whether `train_layer` can take this input."""
    is_plain = features.dtype == weight.dtype and features.element_size() > 2 and not torch.is_autocast_enabled("cpu")
    return is_plain and not portable.is_needed() and features.numel() > 0 and backend_name(features.device) == "numba"


def train_layer(
    features: Tensor, weight: Tensor, norm: nn.BatchNorm1d, neighbours: Tensor | None, parts: int
) -> Tensor:
    """Compute a whole `EdgeConv` or `Pointwise` in training mode, with statistics for each of equal `parts`."""
    from graphter.ops.cpu import numba_layer

    return numba_layer.train(features, weight, norm, neighbours, parts, LEAKY_SLOPE)


def max_and_mean(features: Tensor) -> tuple[Tensor, Tensor]:
    """Return each channel's maximum and mean (B, C) over the points of (B, N, C)."""
    if not portable.is_needed() and features.requires_grad and len(features):
        return _MaxAndMean.apply(features)
    return features.amax(1), features.mean(1)


def _in_parts(values: Tensor, parts: int) -> Tensor:
    return _widened(values).reshape(parts, values.shape[:-1].numel() // parts, values.shape[-1])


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
    def forward(ctx: Any, projected: Tensor, neighbours: Tensor, parts: int) -> tuple[Tensor, Tensor]:
        ctx.backend = backend_for(projected)
        top, argmax, kept, sums = ctx.backend.gather_reduce(projected, neighbours, parts)
        ctx.save_for_backward(projected, neighbours, argmax, kept, sums)
        return top, sums

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_top: Tensor, grad_sums: Tensor) -> tuple[Tensor, None, None]:
        return ctx.backend.gather_reduce_backward(*ctx.saved_tensors, grad_top, grad_sums), None, None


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
