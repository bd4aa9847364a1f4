"""Bringing a shape to a number of points. A smaller sample is the start of a larger one, so that a prepared set can
be cut short. Stored models rely on these very samples."""

import threading

import numpy as np
from numpy.typing import NDArray

from graphter.clouds.farthest import farthest as farthest_points
from graphter.clouds.geometry import Geometry, Indices, Points

_SEED = 0
_FILL_NEIGHBOURS = 12
_CANDIDATES = 8192  # for farthest-point sampling, or four times the sample
# Steps of a sequence that fills the unit cube evenly: the golden ratio picks a triangle, the plastic number a place.
_STEPS = np.array([0.6180339887498949, 0.7548776662466927, 0.5698402909980532])
_own = threading.local()


def sample(geometry: Geometry, count: int, farthest: bool = False) -> Geometry:
    """Sample a cloud's points or a mesh's surface. Too few points are repeated."""
    wanted = max(_CANDIDATES, 4 * count) if farthest else count
    if geometry.triangles is None:
        chosen = shuffled(len(geometry.vertices))[:wanted]
        chosen = chosen[farthest_points(geometry.vertices[chosen], count)] if farthest else chosen
        return geometry.at(chosen if len(chosen) == count else np.resize(chosen, count))
    cloud = _on_surface(geometry, wanted)
    return cloud.at(farthest_points(cloud.vertices, count)) if farthest else cloud


def shuffled(count: int) -> Indices:
    """Return a permutation that is the same in every release."""
    return _seeded().permutation(count)


def _seeded() -> np.random.RandomState:
    """Return this thread's generator at its start. Making a new one would take longer than treating a small cloud."""
    if not hasattr(_own, "generator"):
        _own.generator = np.random.RandomState()
    _own.generator.seed(_SEED)
    return _own.generator


def filled(cloud: Geometry, count: int) -> Geometry:
    """Add points between neighbours until a cloud has `count`. The widest holes are filled first.

    Repeated points would crowd a point's real neighbours out of its neighbourhood.
    """
    from scipy.spatial import KDTree

    points, tree, random = cloud.vertices, KDTree(cloud.vertices), _seeded()
    neighbours = tree.query(points, min(_FILL_NEIGHBOURS + 1, len(points)))[1][:, 1:]
    starts, ends = points.repeat(neighbours.shape[1], 0), points[neighbours.ravel()]
    pieces, nearest = [points], [np.arange(len(points))]
    for _ in range(len(points), count, len(starts)):
        between = starts + random.uniform(0.25, 0.75, (len(starts), 1)) * (ends - starts)
        holes, closest = tree.query(between)
        order = np.argsort(-np.square(holes) / random.exponential(size=len(starts)), kind="stable")
        pieces.append(between[order])
        nearest.append(closest[order])
    return cloud.at(np.concatenate(nearest)[:count])._replace(vertices=np.concatenate(pieces)[:count])


def _on_surface(mesh: Geometry, count: int) -> Geometry:
    assert mesh.triangles is not None
    share, along, across = ((_seeded().uniform(size=3) + np.arange(count)[:, None] * _STEPS) % 1).T
    covered = np.cumsum(mesh.areas())
    chosen = np.searchsorted(covered, share * covered[-1])
    beyond = along + across > 1  # the other half of the parallelogram folds back
    along, across = (np.where(beyond, 1 - each, each)[:, None] for each in (along, across))

    def within(corners: NDArray[np.floating]) -> Points:
        first, second, third = corners.swapaxes(0, 1)
        return first + along * (second - first) + across * (third - first)

    parts = mesh.parts
    if parts is not None:
        parts = parts[chosen, np.hstack([1 - along - across, along, across]).argmax(1)]
    attributes = None if mesh.attributes is None else within(mesh.attributes[chosen]).astype(np.float32)
    return Geometry(within(mesh.vertices[mesh.triangles[chosen]]), None, parts, attributes)
