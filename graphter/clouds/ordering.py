"""One order for a shape's points and faces, whatever order its file has them in."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphter.clouds.geometry import Geometry, Indices, Points

# Points are sorted along this direction, which no grid follows. Stored models rely on it.
_DIRECTION = (1.0, 0.7548776662466927, 0.5698402909980532)


def ordered(geometry: Geometry) -> Geometry:
    """Return the shape with each point and each triangle once, in an order that depends only on its coordinates."""
    order, is_first = _sorted(geometry.vertices)
    vertices = geometry.vertices[order[is_first]] + 0.0  # adding zero turns −0 into 0
    if geometry.triangles is None:
        return _merged(geometry, order, is_first)._replace(vertices=vertices)
    places = np.empty_like(order)
    places[order] = np.cumsum(is_first) - 1
    corners = np.arange(len(geometry.triangles))[:, None], np.argsort(places[geometry.triangles], 1)
    carried: Any = [None if each is None else each[corners] for each in (geometry.parts, geometry.attributes)]
    triangles = places[geometry.triangles][corners]
    order = np.lexsort(triangles.T[::-1])
    is_first = np.append(True, (triangles[order[1:]] != triangles[order[:-1]]).any(1))
    return _merged(Geometry(vertices, triangles, *carried), order, is_first)


def _merged(geometry: Geometry, order: Indices, is_first: NDArray[np.bool_]) -> Geometry:
    """Keep one of each run of equal points or triangles in `order`, with the lowest part and attributes of the run."""
    starts, attributes = np.flatnonzero(is_first), geometry.attributes
    if attributes is not None and len(starts) < len(order):
        order = order[np.lexsort([*attributes[order].reshape(len(order), -1).T, np.cumsum(is_first)])]
    merged = geometry.at(order[starts])
    if geometry.parts is None:
        return merged
    unsigned = geometry.parts[order].view(np.uint16)  # so any label comes before none
    return merged._replace(parts=np.minimum.reduceat(unsigned, starts).view(np.int16))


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
