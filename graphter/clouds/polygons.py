"""Cutting a mesh's faces into triangles. A fan would cover more than a concave face."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from graphter.clouds.geometry import Indices, MalformedError, Points


def triangulated(vertices: Points, faces: Iterable[Sequence[int]] | Indices) -> Indices:
    by_size: dict[int, Any] = defaultdict(list)
    if isinstance(faces, np.ndarray) and faces.ndim == 2:
        by_size[faces.shape[1]] = faces
    else:
        for face in faces:
            by_size[len(face)].append(face)
    triangles = [np.empty((0, 3), np.int64)]
    for size, alike in sorted(by_size.items()):
        polygons = np.asarray(alike, np.int64)
        if size < 3:
            continue
        if polygons.min() < 0 or polygons.max() >= len(vertices):
            raise MalformedError(f"a face refers to a vertex that is not among its {len(vertices):,}")
        triangles += [polygons] if size == 3 else _cut(vertices, polygons)
    return np.concatenate(triangles)


def faces_of_triangles(faces: Sequence[Sequence[int]] | Indices) -> Indices:
    """Return, for each triangle that `triangulated` gives, the face that it is a piece of."""
    sizes = np.fromiter(map(len, faces), np.int64)
    order = np.argsort(sizes, kind="stable")
    return order.repeat((sizes[order] - 2).clip(min=0))


def triangulated_strips(vertices: Points, strips: Iterable[Sequence[int]]) -> Indices:
    """Turn strips into triangles. Each vertex makes one with the two before it, and −1 starts a new strip."""
    joined = np.concatenate([np.append(strip, -1) for strip in strips]).astype(np.int64)
    triangles = np.column_stack([joined[:-2], joined[1:-1], joined[2:]])
    is_real = (triangles != -1).all(1) & (triangles != np.roll(triangles, 1, 1)).all(1)
    return triangulated(vertices, triangles[is_real]) if is_real.any() else triangles[:0]


def _cut(vertices: Points, polygons: Indices) -> list[Indices]:
    fans = np.stack(np.broadcast_arrays(polygons[:, :1], polygons[:, 1:-1], polygons[:, 2:]), 2)
    spokes = vertices[polygons[:, 1:]] - vertices[polygons[:, :1]]
    normals = np.cross(spokes[:, :-1], spokes[:, 1:])
    facing = normals.sum(1)
    folded = ((normals * facing[:, None]).sum(2) < -1e-9 * np.square(facing).sum(1, keepdims=True)).any(1)
    for at in np.flatnonzero(folded):
        fans[at] = polygons[at][_ears(vertices[polygons[at]], facing[at])]
    return [fans.reshape(-1, 3)]


def _ears(corners: Points, facing: Points) -> Indices:
    """Cut off one convex corner after another, each time one whose triangle holds no other corner."""
    left, ears = list(range(len(corners))), []

    def is_ear(triangle: list[int]) -> bool:
        own = corners[triangle]
        edges = np.roll(own, -1, 0) - own
        others = corners[left]
        others = others[(others[:, None] != own).any(2).all(1)]
        inside = (np.cross(edges, others[:, None] - own) @ facing >= 0).all(1)
        return bool(np.cross(edges[0], edges[1]) @ facing >= 0 and not inside.any())

    while len(left) > 2:
        candidates = ([left[at - 2], left[at - 1], left[at]] for at in range(len(left)))
        ears.append(next(filter(is_ear, candidates), left[:3]))  # a face that crosses itself may have none
        left.remove(ears[-1][1])
    return np.array(ears)
