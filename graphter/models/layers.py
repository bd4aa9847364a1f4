"""The layers that every network here is made of. Features are (B, N, C).

In training mode their BatchNorm statistics cover the clouds of all workers in torch's default process group.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from graphter import workers
from graphter.ops import functions
from graphter.ops.edge_layer import edge_layer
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
        self.weight = _new_weight(2 * in_channels, out_channels)
        self.norm = nn.BatchNorm1d(out_channels)

    def forward(self, features: Tensor) -> Tensor:
        neighbours, sign = knn(features, self.k), _sign(self.norm)
        projected = _project(features, self.weight * sign[:, None])
        if self.norm.training:
            top, moments = functions.edge_max_and_moments(projected, neighbours)
        else:
            top, moments = functions.edge_max(projected, neighbours), None
        return _activate_top(self.norm, top, moments, sign, neighbours.numel())

    def extra_repr(self) -> str:
        return f"{self.weight.shape[1] // 2}, {self.weight.shape[0]}, k={self.k}"


class TwoLayerEdgeConv(nn.Module):
    """An EdgeConv with a second linear, BatchNorm and LeakyReLU on each edge before the maximum."""

    def __init__(self, in_channels: int, out_channels: int, k: int) -> None:
        super().__init__()
        self.k = k
        self.weight = _new_weight(2 * in_channels, out_channels)
        self.norm = nn.BatchNorm1d(out_channels)
        self.second_weight = _new_weight(out_channels, out_channels)
        self.second_norm = nn.BatchNorm1d(out_channels)

    def forward(self, features: Tensor) -> Tensor:
        neighbours, sign = knn(features, self.k), _sign(self.second_norm)
        projected, edges = _project(features, self.weight), neighbours.numel()
        moments = functions.edge_max_and_moments(projected, neighbours)[1] if self.norm.training else None
        scale, shift = _affine(self.norm, moments, edges)
        source, own = projected.chunk(2, dim=2)
        source = (source - source[:, :1].detach()) * scale  # near zero, since it cancels in each edge
        target = torch.addcmul(shift, own, scale) - source
        weight, training = self.second_weight * sign[:, None], self.second_norm.training
        top, moments = edge_layer(source, target, neighbours, weight, training)
        return _activate_top(self.second_norm, top, moments if training else None, sign, edges)


class Pointwise(nn.Linear):
    """Linear, BatchNorm and LeakyReLU on each row of (…, C)."""

    def __init__(self, in_channels: int, out_channels: int, bias: bool = False) -> None:
        super().__init__(in_channels, out_channels, bias)
        self.norm = nn.BatchNorm1d(out_channels)

    def forward(self, input: Tensor) -> Tensor:
        return self.normalise(super().forward(input))

    def normalise(self, values: Tensor) -> Tensor:
        """BatchNorm and LeakyReLU alone."""
        moments = functions.moments(values) if self.norm.training else None
        return functions.activate(values, *_affine(self.norm, moments, values.shape[:-1].numel()))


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


def _new_weight(inputs: int, outputs: int) -> nn.Parameter:
    """As a 1×1 convolution starts."""
    return nn.Parameter(nn.init.kaiming_uniform_(torch.empty(outputs, inputs), a=math.sqrt(5)))


def _project(features: Tensor, weight: Tensor) -> Tensor:
    """[θ | φ] applied to each point: [P | R]."""
    return functional.linear(features, torch.cat(weight.chunk(2, dim=1)))


def _sign(norm: nn.BatchNorm1d) -> Tensor:
    """−1 where γ < 0: the activation falls there, so the largest output comes from the smallest edge value."""
    return 1 - 2 * (norm.weight < 0).to(norm.weight.dtype)


def _activate_top(norm: nn.BatchNorm1d, top: Tensor, moments: Tensor | None, sign: Tensor, edges: int) -> Tensor:
    """BatchNorm and LeakyReLU, from the maxima and moments of edge values that were multiplied by `sign`."""
    scale, shift = _affine(norm, None if moments is None else torch.stack([moments[0] * sign, moments[1]]), edges)
    return functions.activate(top, scale * sign, shift)


def _affine(norm: nn.BatchNorm1d, moments: Tensor | None, count: int) -> tuple[Tensor, Tensor]:
    """BatchNorm's scale and shift: from the moments of this worker's `count` values, or else as in eval mode."""
    if moments is None:
        mean, variance = norm.get_buffer("running_mean"), norm.get_buffer("running_var")
    else:
        mean, variance = _batch_statistics(norm, moments, count)
    scale = norm.weight * (variance + norm.eps).rsqrt()
    return scale.to(norm.weight.dtype), (norm.bias - mean * scale).to(norm.weight.dtype)


def _batch_statistics(norm: nn.BatchNorm1d, moments: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The float64 mean and variance over all workers. Updates the running statistics."""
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
    return mean, variance
