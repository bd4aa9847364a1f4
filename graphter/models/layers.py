"""The layers that every network here is made of. Features are (B, N, C).

In training mode their BatchNorm statistics cover the clouds of all workers in torch's default process group.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from graphter import workers
from graphter.ops import functions
from graphter.ops.knn import knn
from graphter.randomness import BatchNoise


class EdgeConv(nn.Module):
    """`max_j LeakyReLU(BatchNorm(θ·(x_j − x_i) + φ·x_i))` over each point's k nearest: (B, N, C) → (B, N, C').

    `weight` is [θ | φ], and `norm` holds the statistics of all B·N·k edges. No edge tensor is built:
    docs/architecture.md gives the derivation.
    """

    def __init__(self, in_channels: int, out_channels: int, k: int) -> None:
        super().__init__()
        self.k = k
        self.weight = nn.Parameter(torch.empty(out_channels, 2 * in_channels))
        nn.init.kaiming_uniform_(self.weight, a=math.sqrt(5))  # as a 1×1 convolution starts
        self.norm = nn.BatchNorm1d(out_channels)

    def forward(self, features: Tensor) -> Tensor:
        neighbours = knn(features, self.k)
        # Where γ < 0 the activation falls, so the largest output comes from the smallest edge value.
        sign = 1 - 2 * (self.norm.weight < 0).to(self.weight.dtype)
        projected = functional.linear(features, torch.cat((self.weight * sign[:, None]).chunk(2, dim=1)))
        if self.norm.training:
            top, moments = functions.edge_max_and_moments(projected, neighbours)
            moments = torch.stack([moments[0] * sign, moments[1]])
            scale, shift = _batch_affine(self.norm, moments, neighbours.numel())
        else:
            top = functions.edge_max(projected, neighbours)
            scale, shift = _running_affine(self.norm)
        return functions.activate(top, scale * sign, shift)

    def extra_repr(self) -> str:
        return f"{self.weight.shape[1] // 2}, {self.weight.shape[0]}, k={self.k}"


class Pointwise(nn.Linear):
    """Linear, BatchNorm and LeakyReLU on each row of (…, C)."""

    def __init__(self, in_channels: int, out_channels: int, bias: bool = False) -> None:
        super().__init__(in_channels, out_channels, bias)
        self.norm = nn.BatchNorm1d(out_channels)

    def forward(self, input: Tensor) -> Tensor:
        values = super().forward(input)
        if self.norm.training:
            affine = _batch_affine(self.norm, functions.moments(values), values.shape[:-1].numel())
        else:
            affine = _running_affine(self.norm)
        return functions.activate(values, *affine)


class Dropout(nn.Dropout):
    """Dropout whose mask can be drawn for the whole batch, so that it is the same on any number of workers."""

    def forward(self, input: Tensor, noise: BatchNoise | None = None) -> Tensor:
        if noise is None or not self.training:
            return super().forward(input)
        return input * (noise.uniform(*input.shape[1:]) >= self.p) / (1 - self.p)


def pool(features: Tensor) -> Tensor:
    """Max-pool and mean-pool: (B, N, C) → (B, 2C)."""
    return torch.cat([features.amax(1), features.mean(1)], 1)


def scaled(channels: int, width: float) -> int:
    return max(1, round(channels * width))


def _batch_affine(norm: nn.BatchNorm1d, moments: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """BatchNorm's scale and shift from this worker's float64 moments. Updates the running statistics."""
    total, squares, counts = workers.summed(functional.pad(moments, (0, 0, 0, 1), value=count))
    counts = counts.detach()
    mean = total / counts
    variance = (squares / counts - mean.square()).clamp(min=0)
    with torch.no_grad():
        seen = norm.get_buffer("num_batches_tracked").add_(1)
        dtype = norm.weight.dtype
        momentum = 1 / seen.to(dtype) if norm.momentum is None else norm.momentum
        unbiased = variance * counts / (counts - 1).clamp(min=1)
        norm.get_buffer("running_mean").lerp_(mean.to(dtype), momentum)
        norm.get_buffer("running_var").lerp_(unbiased.to(dtype), momentum)
    return _affine(norm, mean, variance)


def _running_affine(norm: nn.BatchNorm1d) -> tuple[Tensor, Tensor]:
    return _affine(norm, norm.get_buffer("running_mean"), norm.get_buffer("running_var"))


def _affine(norm: nn.BatchNorm1d, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
    scale = norm.weight * (variance + norm.eps).rsqrt()
    return scale.to(norm.weight.dtype), (norm.bias - mean * scale).to(norm.weight.dtype)
