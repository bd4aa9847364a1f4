"""How a head's further inputs and its numeric output are scaled: a shape's size, and the number of a regression."""

from typing import NamedTuple

import torch
from torch import Tensor

from graphter.clouds.preprocessing import Up

SIZES = 4
_THINNEST = 0.003  # of the radius. A flat shape has no logarithm
_FARTHEST = 12  # deviations, beyond which a logarithmic answer could overflow


def log_sizes(clouds: Tensor, radii: Tensor, up: Up) -> Tensor:
    """Measure prepared clouds (B, N, 3) in their files' units, given the `radii` (B,) that they were divided by.

    The result (B, 4) holds the logarithms of the height, of its deviation, and of the widest and narrowest
    horizontal deviations. No turn about the up axis changes them.
    """
    centred = clouds[..., :3] - clouds[..., :3].mean(1, keepdim=True)
    height, x, y = centred[..., "xyz".index(up)], centred[..., 0], centred[..., 1 if up == "z" else 2]
    middle, half_gap = (x * x + y * y).mean(1) / 2, (x * x - y * y).mean(1) / 2
    reach = (half_gap.square() + (x * y).mean(1).square()).sqrt()
    squares = [(height.amax(1) - height.amin(1)).square(), height.square().mean(1), middle + reach, middle - reach]
    return (torch.stack(squares, 1).clamp(min=0) + _THINNEST**2).log() / 2 + radii.to(clouds).log().unsqueeze(1)


class SizeScale(NamedTuple):
    """The mean and deviation of the training shapes' `log_sizes`."""

    mean: Tensor
    deviation: Tensor

    @classmethod
    def of(cls, sizes: Tensor) -> "SizeScale":
        deviation, mean = torch.std_mean(sizes, 0, correction=0)
        return cls(mean, deviation.clamp(min=1e-3))

    def __call__(self, sizes: Tensor) -> Tensor:
        return (sizes - self.mean.to(sizes)) / self.deviation.to(sizes)


class ValueScale(NamedTuple):
    """How the numbers of a regression are brought to zero mean and unit variance, perhaps by way of their logarithm."""

    mean: float = 0.0
    deviation: float = 1.0
    logarithmic: bool = False

    @classmethod
    def of(cls, values: Tensor, logarithmic: bool) -> "ValueScale":
        deviation, mean = torch.std_mean(values.log() if logarithmic else values, correction=0)
        return cls(mean.item(), deviation.item() or 1.0, logarithmic)

    def standardised(self, values: Tensor) -> Tensor:
        return ((values.log() if self.logarithmic else values) - self.mean) / self.deviation

    def restored(self, standardised: Tensor) -> Tensor:
        if self.logarithmic:
            return (standardised.clamp(-_FARTHEST, _FARTHEST) * self.deviation + self.mean).exp()
        return standardised * self.deviation + self.mean
