"""A graph low-pass filter. The paper names this transformation without defining it."""

from torch import Tensor

from graphter.ops.functions import knn
from graphter.plugins.registry import register_transform
from graphter.transforms.moving import TransformContext


@register_transform("lowpass", parameters=1, low=0, high=1, limit=1)
def smooth(points: Tensor, amounts: Tensor, context: TransformContext) -> Tensor:
    """Move each point the share `amounts` (B, M, 1) of the way to the mean of its k neighbours."""
    clouds, which, k = context
    neighbours = knn(clouds, k).take_along_dim(which[..., None], 1).flatten(1).long()
    means = clouds.take_along_dim(neighbours[..., None], 1).unflatten(1, (which.shape[1], k)).mean(2)
    return points.lerp(means, amounts)
