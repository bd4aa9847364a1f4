"""Farthest-point sampling, which covers a shape as evenly as twice as many points at random do."""

import numpy as np
from numpy.typing import NDArray

from graphter.clouds.geometry import Indices, Points
from graphter.runtime.compilation import kernel


def farthest(points: NDArray[np.floating], count: int) -> Indices:
    """Pick up to `count` of the points (N, 3), beginning with the first, each the farthest from all before it."""
    return _farthest(np.ascontiguousarray((points - points[0]).T, np.float64), min(count, len(points)))


@kernel()
def _farthest(axes: Points, count: int) -> Indices:
    chosen, distances = np.zeros(count, np.int64), np.full(axes.shape[1], np.inf)
    xs, ys, zs, last = axes[0], axes[1], axes[2], 0
    for at in range(1, count):
        x, y, z = xs[last], ys[last], zs[last]
        for i in range(len(distances)):
            distance = (xs[i] - x) ** 2 + (ys[i] - y) ** 2 + (zs[i] - z) ** 2
            distances[i] = distance if distance < distances[i] else distances[i]
        distances[last], largest = -1, 0
        ranks = distances.view(np.int64)  # they order as their bits do, and a maximum of integers is vectorised
        for i in range(len(ranks)):
            largest = max(largest, ranks[i])
        last = 0
        while ranks[last] != largest:
            last += 1
        chosen[at] = last
    return chosen
