"""BatchNorm's arithmetic on sums and sums of squares ("moments": float64 (parts, 2, C)), in plain torch operations."""

from typing import Any

import torch
from torch import Tensor, nn


def moments(values: Tensor) -> Tensor:
    mean = values.sum(1) / max(1, values.shape[1])
    centred = values - mean[:, None]
    return uncentre(centred.sum(1), centred.square_().sum(1), mean, values.shape[1])


def moments_backward(values: Tensor, sums: Tensor, grad_sums: Tensor) -> Tensor:
    offset, slope, mean = gradient_line(sums, grad_sums, values.shape[1], values.dtype).split(1, 1)
    grad = values - mean
    return torch.addcmul(offset, grad, slope, out=grad)


def uncentre(total: Tensor, squares: Tensor, centre: Tensor, count: int) -> Tensor:
    """Return the moments of `count` values in each part, from those (parts, C) of the values minus `centre`."""
    total, squares, centre = total.double(), squares.double(), centre.double()
    return torch.stack([total + count * centre, squares + centre * (2 * total + count * centre)], 1)


def gradient_line(sums: Tensor, grad_sums: Tensor, count: int, dtype: torch.dtype) -> Tensor:
    """Return offset, slope and mean (parts, 3, C).

    A value v's gradient through the moments is offset + slope·(v − mean).
    Taking the line through the mean leaves its large, cancelling terms in float64.
    """
    slope = 2 * grad_sums[:, 1]
    mean = (sums[:, 0] / max(1, count)).to(dtype)
    return torch.stack([grad_sums[:, 0] + slope * mean, slope, mean], 1).to(dtype)


def batch_affine(norm: nn.BatchNorm1d, totals: Tensor, sign: Tensor | None) -> tuple[Tensor, Tensor]:
    return affine(norm, *tracked_statistics(norm, totals, sign), sign)


def tracked_statistics(norm: nn.Module, totals: Tensor, sign: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Return each group's mean and variance from `totals` (groups, 3, C), and update the running statistics."""
    total, squares, counts = totals.unbind(1)
    counts = counts.detach()
    mean = (total if sign is None else total * sign) / counts
    variance = (squares / counts - mean.square()).clamp(min=0)
    track(norm, mean, variance * counts / (counts - 1).clamp(min=1), counts / counts.sum(0))
    return mean, variance


@torch.no_grad()
def track(norm: Any, means: Tensor, variances: Tensor, weights: Tensor) -> None:
    """Move a BatchNorm's running statistics, if it has any, towards a weighted mean of the groups' (groups, C)."""
    if norm.running_mean is not None:
        seen, dtype = norm.num_batches_tracked.add_(1), norm.running_mean.dtype
        momentum = 1 / seen.to(dtype) if norm.momentum is None else norm.momentum
        norm.running_mean.lerp_((means * weights).sum(0).to(dtype), momentum)
        norm.running_var.lerp_((variances * weights).sum(0).to(dtype), momentum)


def affine(norm: nn.BatchNorm1d, mean: Tensor, variance: Tensor, sign: Tensor | None) -> tuple[Tensor, Tensor]:
    """Return the scale and shift that normalise values which have been multiplied by `sign`."""
    scale = norm.weight * (variance + norm.eps).rsqrt()
    shift = (norm.bias - mean * scale).to(norm.weight.dtype)
    return (scale if sign is None else scale * sign).to(norm.weight.dtype), shift
