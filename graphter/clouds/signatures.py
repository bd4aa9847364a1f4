"""Recognising copies of a shape, whatever their place, size, file format and order of points."""

import numpy as np
from numpy.typing import NDArray

from graphter.clouds.geometry import Indices, Points

SIZE = 12
_TOLERANCE = 1e-4
_BLOCK = 1 << 16
_WAVES = np.random.RandomState(0).normal(scale=2.5, size=(4, SIZE))  # prepared files store what these give

Signatures = NDArray[np.float64]


def signature(points: Points) -> Signatures:
    """The means of a few fixed waves over the distinct points, once centred and scaled."""
    points = points - points[0]
    points = points[np.unique(sum(points[:, axis] * _WAVES[axis, 0] for axis in range(3)), return_index=True)[1]]
    points -= points.mean(0)
    points /= np.linalg.norm(points, axis=1).max() or 1
    blocks = (points[first : first + _BLOCK] for first in range(0, len(points), _BLOCK))
    return np.sum([np.cos(block @ _WAVES[:3] + _WAVES[3]).sum(0) for block in blocks], 0) / len(points)


def originals(signatures: Signatures) -> Indices:
    """For each shape, the index of the first that it is a copy of, or else its own."""
    from scipy.spatial import KDTree

    first = np.arange(len(signatures))
    if len(signatures) > 1:
        tree = KDTree(signatures)
        gaps = tree.query(signatures, 2, p=np.inf, distance_upper_bound=2 * _TOLERANCE)[0][:, 1]
        for index in np.flatnonzero(gaps <= _TOLERANCE):
            if first[index] == index:  # asking for all pairs would be quadratic in a shape's copies
                copies = tree.query_ball_point(signatures[index], _TOLERANCE, p=np.inf)
                first[copies] = first[copies].min()
    return first


def are_among(signatures: Signatures, others: Signatures) -> NDArray[np.bool_]:
    return originals(np.concatenate([others, signatures]))[len(others) :] < len(others)
