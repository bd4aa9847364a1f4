"""One order for a shape's points and faces, whatever order its file has them in."""

import numpy as np
from numpy.typing import NDArray

from graphter.clouds.geometry import Geometry, Indices, Points

# Points are sorted along this direction, which no grid follows. Stored models rely on it.
_DIRECTION = (1.0, 0.7548776662466927, 0.5698402909980532)


def ordered(geometry: Geometry) -> Geometry:
    """Return the shape with each point and each triangle once, in an order that depends only on its coordinates."""
    vertices, triangles, parts = geometry
    order, is_first = _sorted(vertices)
    if triangles is not None:
        places = np.empty_like(order)
        places[order] = np.cumsum(is_first) - 1
        triangles = np.sort(places[triangles], 1)
        triangles = triangles[np.lexsort(triangles.T[::-1])]
        triangles = triangles[np.append(True, (triangles[1:] != triangles[:-1]).any(1))]
    if parts is not None:  # a point that is listed with two parts keeps the lower
        parts = np.minimum.reduceat(parts[order], np.flatnonzero(is_first))
    return Geometry(vertices[order[is_first]] + 0.0, triangles, parts)  # adding zero turns −0 into 0


def _sorted(points: Points) -> tuple[Indices, NDArray[np.bool_]]:
    """Return the points' order, and in that order, which of them differ from the one before."""
    # Measured from the median, so that neither survey coordinates nor a far stray use up the digits.
    middle = len(points) // 2
    along = sum(
        (axis - np.partition(axis, middle)[middle]) * step for axis, step in zip(points.T, _DIRECTION, strict=True)
    )
    order = np.argsort(along)
    along = np.take(along, order)
    return order, np.append(True, along[1:] != along[:-1])
