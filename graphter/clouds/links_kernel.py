"""Compiled searches among a small cloud's points, which take less time than building a tree of them would.

They take the coordinates (3, N) in the order of x, and look from each point to both sides until x alone is too far.
"""

import numpy as np

from graphter.clouds.geometry import Indices, Points
from graphter.runtime.compilation import kernel


@kernel()
def third_nearest(axes: Points) -> Points:
    """Return each point's distance from the third nearest of the others."""
    xs, ys, zs, found = axes[0], axes[1], axes[2], np.empty(axes.shape[1])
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
        found[at] = np.sqrt(third)
    return found


@kernel()
def groups(axes: Points, gap: float) -> Indices:
    """Give the same number to all points that steps of at most `gap` connect."""
    xs, ys, zs = axes[0], axes[1], axes[2]
    found = np.full(len(xs), -1)
    for seed in range(len(xs)):
        if found[seed] >= 0:
            continue
        found[seed], waiting = seed, [seed]
        while waiting:
            at = waiting.pop()
            for end, step in ((-1, -1), (len(xs), 1)):
                for i in range(at + step, end, step):
                    along = abs(xs[i] - xs[at])
                    if along > gap:
                        break
                    if found[i] < 0 and np.sqrt(along**2 + (ys[i] - ys[at]) ** 2 + (zs[i] - zs[at]) ** 2) <= gap:
                        found[i] = seed
                        waiting.append(i)
    return found
