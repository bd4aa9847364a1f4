"""One order for a shape's points and faces, whatever order its file has them in."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphter.clouds.geometry import Geometry, Indices, Points

# Points are sorted along this direction, which no grid follows. Stored models rely on it.
_DIRECTION = np.array([[1.0], [0.7548776662466927], [0.5698402909980532]])

Carried = NDArray[Any] | None


def ordered(geometry: Geometry) -> Geometry:
    """Return the shape with each point and each triangle once, in an order that depends only on its coordinates."""
    order, is_first = _sorted(geometry.vertices)
    vertices = geometry.vertices.take(order[is_first], 0)
    vertices += 0.0  # which turns −0 into 0
    if geometry.triangles is None:
        return Geometry(vertices, None, *_merged(geometry.parts, geometry.attributes, order, is_first))
    places = np.empty_like(order)
    places[order] = np.cumsum(is_first) - 1
    corners = np.arange(len(geometry.triangles))[:, None], np.argsort(places[geometry.triangles], 1)
    parts, attributes = (None if each is None else each[corners] for each in (geometry.parts, geometry.attributes))
    triangles = places[geometry.triangles][corners]
    order = np.lexsort(triangles.T[::-1])
    is_first = np.append(True, (triangles[order[1:]] != triangles[order[:-1]]).any(1))
    return Geometry(vertices, triangles[order[is_first]], *_merged(parts, attributes, order, is_first))


def _merged(
    parts: Carried, attributes: Carried, order: Indices, is_first: NDArray[np.bool_]
) -> tuple[Carried, Carried]:
    """Return the lowest part and attributes of each run of equal points or triangles in `order`."""
    if parts is not None:
        unsigned = parts[order].view(np.uint16)  # so any label comes before none
        parts = np.minimum.reduceat(unsigned, np.flatnonzero(is_first)).view(np.int16)
    if attributes is not None:
        if not is_first.all():
            order = order[np.lexsort([*attributes[order].reshape(len(order), -1).T, np.cumsum(is_first)])]
        attributes = attributes.take(order[is_first], 0)
    return parts, attributes


def _sorted(points: Points) -> tuple[Indices, NDArray[np.bool_]]:
    """Return the points' order, and in that order, which of them differ from the one before."""
    # Measured from the median, so that neither survey coordinates nor a far stray use up the digits.
    middle, axes = len(points) // 2, points.T.copy()
    axes.partition(middle)
    np.subtract(points.T, axes[:, middle, None].copy(), axes)
    axes *= _DIRECTION
    along = np.add.reduce(axes)
    order, is_first = along.argsort(), np.empty(len(along), bool)
    along = along.take(order)
    is_first[0], is_first[1:] = True, along[1:] != along[:-1]
    return order, is_first
