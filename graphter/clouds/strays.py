"""Leaving out what a scanner saw beside the object. A single far point would otherwise set a shape's scale."""

import numpy as np
from numpy.typing import NDArray

from graphter.clouds.geometry import Geometry, Indices, Points
from graphter.clouds.sampling import shuffled

_SAMPLE = 1024  # points that show how a cloud is spaced
_FEWEST = 24  # with fewer, no point can be called far from the rest
_GAP_IN_SPACINGS, _GAP_IN_RADII = 2.0, 0.15
_CLUMP_SHARE, _CLUMP_POINTS = 0.02, 8  # anything larger is a part of the object
_MOST_STRAYS = 0.05
_PIECE_RADII = 1.5

Mask = NDArray[np.bool_]


def returned(points: Points) -> Mask:
    """Mark all points but the repeated 0 0 0 that scanners write for a lost beam, and that arrays are padded with."""
    is_point = np.ones(len(points), bool)
    on_plane = np.flatnonzero(points[:, 0] == 0)
    zeros = on_plane[~points[on_plane].any(1)]
    is_point[zeros] = not 1 < len(zeros) < len(points)
    return is_point


def without_no_returns(geometry: Geometry) -> Geometry:
    """Keep only the points of a cloud that were measured. A mesh keeps every vertex."""
    if geometry.triangles is not None or np.count_nonzero(geometry.vertices) == geometry.vertices.size:
        return geometry
    return geometry.at(returned(geometry.vertices))


def without_strays(geometry: Geometry) -> Geometry:
    """Drop the points, small clumps and small pieces of surface that a wide gap parts from the rest of a shape.

    A thin or sparse part stays as long as a chain of its points leads to the object.
    """
    if geometry.triangles is not None:
        return _without_far_pieces(geometry)
    return geometry if len(geometry.vertices) < _FEWEST else geometry.at(_attached(geometry.vertices))


def _attached(points: Points) -> Mask:
    if len(points) <= _SAMPLE:
        return _body(points)[0]
    from scipy.spatial import KDTree

    in_body, gap = _body(sample := points[shuffled(len(points))[:_SAMPLE]])
    attached = KDTree(sample[in_body]).query(points, distance_upper_bound=gap)[0] < np.inf
    newest = attached
    while newest.any() and not attached.all():  # the sample may have missed the links of a thin part
        loose, tree = np.flatnonzero(~attached), KDTree(points[newest], balanced_tree=False)
        newest = np.zeros_like(attached)
        newest[loose] = tree.query(points[loose], distance_upper_bound=gap)[0] < np.inf
        attached |= newest
    return attached


def _body(points: Points) -> tuple[Mask, float]:
    """Find the points that are linked into more than a clump, and the widest gap that a link may cross."""
    from graphter.clouds import links_kernel  # numba would slow down every start that needs none

    clump = max(int(_CLUMP_SHARE * len(points)), min(_CLUMP_POINTS, len(points) // 16))
    order, middle = points[:, 0].argsort(), np.sort(points, 0)[(len(points) - 1) // 2 : len(points) // 2 + 1]
    axes = points.take(order, 0).T.copy()
    distances = links_kernel.spacings_and_radii(axes, middle)
    distances.sort()
    spacing, radius = links_kernel.quantiles(distances, 0.95)
    gap, in_body = max(_GAP_IN_SPACINGS * spacing, _GAP_IN_RADII * radius), np.empty(len(points), bool)
    if not 0 < gap < np.inf:
        return np.ones(len(points), bool), gap
    while True:
        in_body[order] = links_kernel.group_sizes(axes, gap) > clump
        if len(points) - np.count_nonzero(in_body) <= max(clump, _MOST_STRAYS * len(points)):
            return in_body, gap
        gap *= 2  # the object itself comes in pieces, such as a scanner's lines


def _without_far_pieces(mesh: Geometry) -> Geometry:
    assert mesh.triangles is not None
    by_area = {"weights": mesh.areas(), "method": "inverted_cdf", "axis": 0}
    centre = np.quantile(mesh.vertices[mesh.triangles].mean(1), 0.5, **by_area)  # type: ignore[call-overload]
    distances = np.linalg.norm(mesh.vertices - centre, axis=1)
    radius = np.quantile(distances[mesh.triangles].max(1), 1 - _CLUMP_SHARE, **by_area)  # type: ignore[call-overload]
    if (is_near := distances <= _PIECE_RADII * radius).all():
        return mesh
    pieces = _groups(mesh.triangles[:, :2].ravel(), mesh.triangles[:, 1:].ravel(), len(distances))
    kept = np.isin(pieces, pieces[is_near])
    renumbered = mesh._replace(vertices=mesh.vertices[kept], triangles=(np.cumsum(kept) - 1)[mesh.triangles])
    return renumbered.at(kept[mesh.triangles[:, 0]])


def _groups(starts: Indices, ends: Indices, count: int) -> Indices:
    """Return the connected component of each of `count` points, given the links between them."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    return connected_components(
        coo_array((np.ones(len(starts), bool), (starts, ends)), (count, count)), directed=False
    )[1]
