"""From a shape in any place and size to the cloud that a network is given."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphter.clouds.geometry import Geometry, MalformedError, Points
from graphter.clouds.sampling import sample

Resampling = Literal["random", "farthest"]
Scaling = Literal["always", "if needed", "never"]
UNMOVED = np.array([0.0, 0, 0, 1])


class Prepared(NamedTuple):
    cloud: NDArray[np.floating]  # (points, 3)
    frame: NDArray[np.float64]  # the centre's coordinates, then the radius
    parts: NDArray[np.int16] | None


class Preprocessing(NamedTuple):
    """`scaling` says when a shape is centred and scaled into the unit sphere. It is "if needed" after training on
    a set whose clouds were stored that way, so that those very clouds pass unchanged."""

    points: int
    resample: Resampling = "random"
    scaling: Scaling = "always"

    def apply(self, geometry: Geometry) -> Prepared:
        is_cloud = geometry.triangles is None
        stays = self.scaling == "never" or (self.scaling == "if needed" and is_cloud and is_unit(geometry.vertices))
        frame = UNMOVED if stays else frame_of(geometry)
        geometry = geometry._replace(vertices=into_frame(geometry.vertices, frame))
        if self.scaling != "always" and is_cloud and len(geometry.vertices) == self.points:
            return Prepared(geometry.vertices.astype(np.float32), frame, geometry.parts)
        points, chosen = sample(geometry, self.points, self.resample == "farthest")
        return Prepared(points.astype(np.float32), frame, None if geometry.parts is None else geometry.parts[chosen])


def frame_of(geometry: Geometry) -> NDArray[np.float64]:
    """The mean of all points, or of the whole surface, and the farthest point's distance from it."""
    origin = geometry.vertices[0]
    offsets = geometry.vertices - origin
    if geometry.triangles is None:
        centre = offsets.mean(0)
    else:
        centre = np.average(sum(offsets[corner] for corner in geometry.triangles.T) / 3, 0, geometry.areas())
    radius = np.linalg.norm(offsets - centre, axis=1).max()
    if not 0 < radius < np.inf:
        raise MalformedError("all its points are in one place" if radius == 0 else "its coordinates are too large")
    return np.append(origin + centre, radius)


def into_frame(points: Points, frame: NDArray[np.float64]) -> Points:
    return (points - frame[:3]) / frame[3]


def out_of_frame(cloud: NDArray[np.floating], frame: NDArray[np.float64]) -> Points:
    return cloud.astype(np.float64) * frame[3] + frame[:3]


def is_unit(points: NDArray[np.floating]) -> bool:
    """Whether they are centred and scaled, as far as a sample of such a shape would be."""
    return bool(np.linalg.norm(points.mean(0)) < 0.1 and 0.95 < np.linalg.norm(points, axis=1).max() < 1.01)


def nearest_of(cloud: NDArray[np.floating], points: Points) -> NDArray[np.int64]:
    """For each of `points`, the index of the nearest in `cloud`."""
    from scipy.spatial import KDTree

    return KDTree(cloud).query(points)[1].astype(np.int64)
