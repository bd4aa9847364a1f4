"""The paper's translation."""

from torch import Tensor

from graphter.plugins.registry import register_transform


@register_transform("translation", parameters=3, low=-0.2, high=0.2)
def translate(points: Tensor, offsets: Tensor) -> Tensor:
    """Add offsets (…, 3) to points (…, 3)."""
    return points + offsets
