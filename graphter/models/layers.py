"""The layers that every network here is made of. Features are (B, N, C).

In training mode their BatchNorm statistics cover the clouds of all workers in torch's default process group, or during
pretraining those of each group of `pretrain.norm_group` clouds.
"""

import math
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, nn
from torch.nn import functional

from graphter.ops import backend_for, functions, portable, statistics
from graphter.ops.edge_layer import edge_layer
from graphter.runtime.norm_groups import Grouping, grouping_of
from graphter.runtime.randomness import BatchNoise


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

    def forward(self, features: Tensor, neighbours: Tensor | None = None) -> Tensor:
        """`neighbours` (B, N, k) gives the graph. Without it, they are each point's nearest among `features`."""
        neighbours = functions.knn(features, self.k) if neighbours is None else neighbours
        grouping = grouping_of(features) if self.norm.training else None
        if grouping and grouping.is_simple and functions.trains_in_one(features, self.weight):
            return functions.train_layer(features, self.weight, self.norm, neighbours, grouping.parts)
        projected = _project(features, self.weight * (sign := _sign(self.norm))[:, None])
        if not grouping:
            return functions.activate(functions.edge_max(projected, neighbours), *_running_affine(self.norm, sign))
        top, moments = functions.edge_max_and_moments(projected, neighbours, grouping.parts)
        return functions.activate(top, *_batch_affine(self.norm, grouping, moments, neighbours.numel(), sign))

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

    def forward(self, features: Tensor, neighbours: Tensor | None = None) -> Tensor:
        with full_precision(features.device):  # it sums its statistics in the type of its products
            features = features.to(self.weight.dtype)
            return self._forward(features, functions.knn(features, self.k) if neighbours is None else neighbours)

    def _forward(self, features: Tensor, neighbours: Tensor) -> Tensor:
        sign, grouping = _sign(self.second_norm), grouping_of(features) if self.training else Grouping()
        projected, edges = _project(features, self.weight), neighbours.numel()
        if self.norm.training:
            moments = functions.edge_max_and_moments(projected, neighbours, grouping.parts)[1]
            affine = _batch_affine(self.norm, grouping, moments, edges)
            scale, shift = (
                each[:, None, None].expand(-1, len(features) // len(each), 1, -1).flatten(0, 1) for each in affine
            )
        else:
            scale, shift = _running_affine(self.norm)
        source, own = projected.chunk(2, dim=2)
        source = (source - source[:, :1].detach()) * scale  # near zero, since it cancels in each edge
        target = torch.addcmul(shift, own, scale) - source
        norm, weight = self.second_norm, self.second_weight * sign[:, None]
        top, moments = edge_layer(source, target, neighbours, weight, grouping.parts * norm.training)
        affine = _batch_affine(norm, grouping, moments, edges, sign) if norm.training else _running_affine(norm, sign)
        return functions.activate(top, *affine)


class Pointwise(nn.Linear):
    """Linear, BatchNorm and LeakyReLU on each row of (…, C)."""

    def __init__(self, in_channels: int, out_channels: int, bias: bool = False) -> None:
        super().__init__(in_channels, out_channels, bias)
        self.norm = nn.BatchNorm1d(out_channels)

    def forward(self, input: Tensor) -> Tensor:
        grouping = grouping_of(input) if self.norm.training and self.bias is None else None
        if grouping and grouping.is_simple and functions.trains_in_one(input, self.weight):
            return functions.train_layer(input, self.weight, self.norm, None, grouping.parts)
        return self.normalise(functions.linear(input, self.weight) if self.bias is None else super().forward(input))

    def normalise(self, values: Tensor) -> Tensor:
        """BatchNorm and LeakyReLU alone."""
        if not self.norm.training:
            return functions.activate(values, *_running_affine(self.norm))
        moments = functions.moments(values, (grouping := grouping_of(values)).parts)
        return functions.activate(values, *_batch_affine(self.norm, grouping, moments, values.shape[:-1].numel()))


class Dropout(nn.Dropout):
    """Dropout whose mask can be drawn for the whole batch, so that it is the same on any number of workers."""

    def forward(self, input: Tensor, noise: BatchNoise | None = None) -> Tensor:
        if noise is None or not self.training:
            return super().forward(input)
        return input * (noise.uniform(*input.shape[1:]) >= self.p) / (1 - self.p)


def pool(features: Tensor) -> Tensor:
    """Pool features (B, N, C) into (B, 2C): their maxima, then their means."""
    return torch.cat(functions.max_and_mean(features), 1)


def full_precision(device: torch.device) -> AbstractContextManager[object]:
    """Exempts a block from `precision=bf16`."""
    return nullcontext() if portable.is_needed() else torch.autocast(device.type, enabled=False)


def scaled(channels: int, width: float) -> int:
    return max(1, round(channels * width))


def _new_weight(inputs: int, outputs: int) -> nn.Parameter:
    """As a 1×1 convolution starts."""
    return nn.Parameter(nn.init.kaiming_uniform_(torch.empty(outputs, inputs), a=math.sqrt(5)))


def _project(features: Tensor, weight: Tensor) -> Tensor:
    """[θ | φ] applied to each point: [P | R]."""
    return functions.linear(features, weight.unflatten(1, (2, -1)).transpose(0, 1).flatten(0, 1))


def _sign(norm: nn.BatchNorm1d) -> Tensor:
    """−1 where γ < 0: the activation falls there, so the largest output comes from the smallest edge value."""
    return torch.ones_like(norm.weight).masked_fill_(norm.weight < 0, -1)


def _running_affine(norm: nn.BatchNorm1d, sign: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """BatchNorm's scale and shift (C,) in eval mode, for values that were multiplied by `sign`."""
    return statistics.affine(norm, norm.get_buffer("running_mean"), norm.get_buffer("running_var"), sign)


def _batch_affine(
    norm: nn.BatchNorm1d, grouping: Grouping, moments: Tensor, count: int, sign: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The same (parts, C) in training mode, from the moments of this worker's `count` values."""
    totals = grouping.totals(functional.pad(moments, (0, 0, 0, 1), value=count // grouping.parts))
    scale, shift = backend_for(totals).batch_affine(norm, totals, sign)
    return grouping.for_parts(scale), grouping.for_parts(shift)
