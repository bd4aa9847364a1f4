"""The compiled loop of farthest-point sampling."""

import numpy as np

from graphter.clouds.geometry import Indices, Points
from graphter.runtime.compilation import kernel


@kernel()
def farthest_columns(axes: Points, count: int) -> Indices:
    """Pick `count` points from the coordinates (3, N)."""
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
