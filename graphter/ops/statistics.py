"""BatchNorm's arithmetic on sums and sums of squares ("moments": float64 (2, C)), in plain torch operations."""

import torch
from torch import Tensor, nn


def moments(values: Tensor) -> Tensor:
    mean = values.sum(0) / max(1, len(values))
    centred = values - mean
    return uncentre(centred.sum(0), centred.square_().sum(0), mean, len(values))


def moments_backward(values: Tensor, sums: Tensor, grad_sums: Tensor) -> Tensor:
    offset, slope, mean = gradient_line(sums, grad_sums, len(values), values.dtype)
    grad = values - mean
    return torch.addcmul(offset, grad, slope, out=grad)


def uncentre(total: Tensor, squares: Tensor, centre: Tensor, count: int) -> Tensor:
    """Return the moments of `count` values, from those of the values minus `centre`."""
    total, squares, centre = total.double(), squares.double(), centre.double()
    return torch.stack([total + count * centre, squares + centre * (2 * total + count * centre)])


def gradient_line(sums: Tensor, grad_sums: Tensor, count: int, dtype: torch.dtype) -> Tensor:
    """Return offset, slope and mean, such that a value v's gradient through the moments is offset + slope·(v − mean).

    Taking the line through the mean leaves its large, cancelling terms in float64.
    """
    slope = 2 * grad_sums[1]
    mean = (sums[0] / max(1, count)).to(dtype)
    return torch.stack([grad_sums[0] + slope * mean, slope, mean]).to(dtype)


def batch_affine(norm: nn.BatchNorm1d, totals: Tensor, sign: Tensor | None) -> tuple[Tensor, Tensor]:
    total, squares, counts = totals
    counts = counts.detach()
    mean = (total if sign is None else total * sign) / counts
    variance = (squares / counts - mean.square()).clamp(min=0)
    with torch.no_grad():
        seen, dtype = norm.get_buffer("num_batches_tracked").add_(1), norm.weight.dtype
        momentum = 1 / seen.to(dtype) if norm.momentum is None else norm.momentum
        unbiased = variance * counts / (counts - 1).clamp(min=1)
        norm.get_buffer("running_mean").lerp_(mean.to(dtype), momentum)
        norm.get_buffer("running_var").lerp_(unbiased.to(dtype), momentum)
    return affine(norm, mean, variance, sign)


def affine(norm: nn.BatchNorm1d, mean: Tensor, variance: Tensor, sign: Tensor | None) -> tuple[Tensor, Tensor]:
    """Return the scale and shift that normalise values which have been multiplied by `sign`."""
    scale = norm.weight * (variance + norm.eps).rsqrt()
    shift = (norm.bias - mean * scale).to(norm.weight.dtype)
    return (scale if sign is None else scale * sign).to(norm.weight.dtype), shift
