"""Compiled searches among a small cloud's points, which take less time than building a tree of them would.

They take the coordinates (3, N) in the order of x, and look from each point to both sides until x alone is too far.
"""

import numpy as np

from graphter.clouds.geometry import Indices, Points
from graphter.runtime.compilation import kernel


@kernel()
def spacings_and_radii(axes: Points, middle: Points) -> Points:
    """Return each point's distance from the third nearest of the others, and from the mean of `middle` (1 or 2, 3)."""
    xs, ys, zs, found = axes[0], axes[1], axes[2], np.zeros((2, axes.shape[1]))
    for at in range(len(xs)):
        first = second = third = np.inf
        for end, step in ((-1, -1), (len(xs), 1)):
            for i in range(at + step, end, step):
                along = (xs[i] - xs[at]) ** 2
                if along >= third:
                    break
                square = along + (ys[i] - ys[at]) ** 2 + (zs[i] - zs[at]) ** 2
                if square < third:
                    first, second, third = min(first, square), min(second, max(first, square)), max(second, square)
        for axis in range(3):
            found[1, at] += (axes[axis, at] - (middle[0, axis] + middle[-1, axis]) / 2) ** 2
        found[0, at], found[1, at] = np.sqrt(third), np.sqrt(found[1, at])
    return found


@kernel()
def quantiles(rows: Points, share: float) -> tuple[float, float]:
    """Return what `np.quantile` would for two sorted rows. That takes longer than all else in a small cloud."""
    place = (rows.shape[1] - 1) * share
    below, beyond, found = int(place), place - int(place), np.empty(2)
    for row in range(2):
        low, high = rows[row, below], rows[row, below + 1]
        found[row] = low + (high - low) * beyond if beyond < 0.5 else high - (high - low) * (1 - beyond)
    return found[0], found[1]


@kernel()
def group_sizes(axes: Points, gap: float) -> Indices:
    """Count, for each point, all the points that steps of at most `gap` connect it with, itself included."""
    xs, ys, zs = axes[0], axes[1], axes[2]
    sizes, reached, count = np.zeros(len(xs), np.int64), np.empty(len(xs), np.int64), 0
    for seed in range(len(xs)):
        if sizes[seed]:
            continue
        first = looked = count
        sizes[seed], reached[count], count = 1, seed, count + 1
        while looked < count < len(xs):
            at, looked = reached[looked], looked + 1
            for end, step in ((-1, -1), (len(xs), 1)):
                for i in range(at + step, end, step):
                    along = abs(xs[i] - xs[at])
                    if along > gap:
                        break
                    if not sizes[i] and np.sqrt(along**2 + (ys[i] - ys[at]) ** 2 + (zs[i] - zs[at]) ** 2) <= gap:
                        sizes[i], reached[count], count = 1, i, count + 1
        for member in range(first, count):
            sizes[reached[member]] = count - first
    return sizes
