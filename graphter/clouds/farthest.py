"""Farthest-point sampling, which covers a shape as evenly as twice as many points at random do."""

import numpy as np
from numpy.typing import NDArray

from graphter.clouds.geometry import Indices


def farthest(points: NDArray[np.floating], count: int) -> Indices:
    """Pick up to `count` of the points (N, 3), beginning with the first, each the farthest from all before it."""
    from graphter.clouds.farthest_kernel import farthest_columns  # numba would slow down every start that needs none

    return farthest_columns(np.ascontiguousarray((points - points[0]).T, np.float64), min(count, len(points)))
