"""Bringing a shape to a number of points. A smaller sample is the start of a larger one, so that a prepared set can
be cut short. Stored models rely on these very samples."""

import numpy as np

from graphter.clouds.geometry import Geometry, Indices, Points

_SEED = 0
_CANDIDATES = 8192  # for farthest-point sampling, or four times the sample
# Steps of a sequence that fills the unit cube evenly: the golden ratio picks a triangle, the plastic number a place.
_STEPS = np.array([0.6180339887498949, 0.7548776662466927, 0.5698402909980532])


def sample(geometry: Geometry, count: int, farthest: bool = False) -> tuple[Points, Indices | None]:
    """The points, and unless they lie on a mesh, which of the vertices they are. Too few vertices are repeated."""
    wanted = max(_CANDIDATES, 4 * count) if farthest else count
    if geometry.triangles is None:
        chosen = np.random.RandomState(_SEED).permutation(len(geometry.vertices))[:wanted]  # frozen across releases
        chosen = np.resize(chosen[_farthest(geometry.vertices[chosen], count)] if farthest else chosen, count)
        return geometry.vertices[chosen], chosen
    points = _on_surface(geometry, wanted)
    return points[_farthest(points, count)] if farthest else points, None


def _on_surface(mesh: Geometry, count: int) -> Points:
    assert mesh.triangles is not None
    share, along, across = ((np.random.RandomState(_SEED).uniform(size=3) + np.arange(count)[:, None] * _STEPS) % 1).T
    covered = np.cumsum(mesh.areas())
    first, second, third = mesh.vertices[mesh.triangles[np.searchsorted(covered, share * covered[-1])].T]
    beyond = along + across > 1  # the other half of the parallelogram folds back
    along, across = (np.where(beyond, 1 - each, each)[:, None] for each in (along, across))
    return first + along * (second - first) + across * (third - first)


def _farthest(points: Points, count: int) -> Indices:
    """Each next point is the one farthest from all before it."""
    axes = np.ascontiguousarray((points - points[0]).T)
    chosen, distances = np.zeros(min(count, len(points)), np.int64), np.full(len(points), np.inf)
    for at in range(1, len(chosen)):
        offsets = axes - axes[:, chosen[at - 1], None]
        np.minimum(distances, np.einsum("ij,ij->j", offsets, offsets), out=distances)
        distances[chosen[at - 1]] = -1
        chosen[at] = distances.argmax()
    return chosen
