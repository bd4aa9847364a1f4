"""The treatment: from a shape in any place, size and order to the cloud that a network is given."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphter.clouds.alignment import POINTS_TO_ALIGN, Alignment, axes_of
from graphter.clouds.geometry import Geometry, MalformedError, Points
from graphter.clouds.ordering import ordered
from graphter.clouds.sampling import filled, sample, shuffled
from graphter.clouds.strays import without_no_returns, without_strays
from graphter.config.features import NORMAL, Features, place_of

Resampling = Literal["random", "farthest"]
Scaling = Literal["always", "if needed", "never"]
Up = Literal["y", "z"]
UNMOVED = np.array([0.0, 0, 0, 1])
_ENOUGH_POINTS = 1 << 18  # a larger scan is thinned first. This is four times the largest sample
_PAIRS_WORTH_A_TREE = 1 << 16


class Prepared(NamedTuple):
    """A shape as the network sees it, with what is needed to map answers back."""

    cloud: NDArray[np.floating]  # (points, 3 + attributes)
    frame: NDArray[np.float64]  # the centre's coordinates, then the radius
    parts: NDArray[np.int16] | None
    measured: int  # how many of the points are the shape's own; the others fill the gaps
    axes: NDArray[np.float64] | None = None  # the rotation that aligned it

    def place(self, points: Points) -> Points:
        """Move points of the shape to where the cloud has them."""
        return into_frame(points, self.frame) if self.axes is None else into_frame(points, self.frame) @ self.axes

    @property
    def in_place(self) -> Points:
        """The cloud's points in the shape's own coordinates."""
        return out_of_frame(self.cloud[:, :3] if self.axes is None else self.cloud[:, :3] @ self.axes.T, self.frame)


class Preprocessing(NamedTuple):
    """How shapes become clouds. A model file stores it, so that new shapes are treated as the training data was.

    Treatment 2 orders a shape, leaves out its strays, centres and scales it, and samples it or fills it up.
    Treatment 1, which files of release 0.5 have, only centres, scales, and samples or repeats.
    """

    points: int
    resample: Resampling = "random"
    # "if needed" follows training on a set that is stored in the unit sphere, so that its own clouds stay in place.
    scaling: Scaling = "always"
    treatment: int = 2
    up: Up = "z"  # the training data's
    given_up: Up | None = None  # that of the shapes at hand, if it is another
    features: Features = ()
    align: Alignment = "none"

    @property
    def unaligned(self) -> "Preprocessing":
        """The steps that come before `aligned`, which may need more points than it keeps."""
        return self if self.align == "none" else self._replace(points=max(self.points, POINTS_TO_ALIGN), align="none")

    @property
    def turns(self) -> bool:
        return self.given_up not in (None, self.up)

    def apply(self, geometry: Geometry) -> Prepared:
        return self.aligned(self.unaligned.finish(self.cleaned(self.tidied(geometry))))

    def aligned(self, prepared: Prepared) -> Prepared:
        """Turn an `unaligned` cloud as `align` says, and keep its first `points`."""
        if self.align == "none":
            return prepared
        clouds, axes = self.all_aligned(prepared.cloud[None])
        parts = None if prepared.parts is None else prepared.parts[: self.points]
        return Prepared(clouds[0], prepared.frame, parts, min(prepared.measured, self.points), axes[0])

    def all_aligned(self, clouds: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.float64]]:
        """Do that for clouds (B, N, channels). Their rotations (B, 3, 3) are returned too."""
        axes, turned = axes_of(clouds[..., :3], self.align, self.up), clouds[:, : self.points].copy()
        for place in [slice(3), *([place_of(NORMAL, self.features)] if NORMAL in self.features else [])]:
            turned[..., place] = turned[..., place] @ axes
        return turned, axes

    def tidied(self, geometry: Geometry) -> Geometry:
        """Turn the whole shape upright, and put it in an order that depends only on its coordinates."""
        geometry = geometry._replace(vertices=self.upright(geometry.vertices)) if self.turns else geometry
        if self.turns and NORMAL in self.features and geometry.attributes is not None:
            attributes, first = geometry.attributes.copy(), place_of(NORMAL, self.features).start - 3
            attributes[..., first : first + 3] = self.upright(attributes[..., first : first + 3])
            geometry = geometry._replace(attributes=attributes)
        return geometry if self.treatment == 1 else ordered(without_no_returns(geometry))

    def cleaned(self, tidy: Geometry) -> Geometry:
        """Remove from a tidied shape all that is not to be sampled."""
        if self.treatment == 1:
            return tidy
        if len(tidy.vertices) == 1:
            raise MalformedError("all its points are in one place")
        if tidy.triangles is None and len(tidy.vertices) > _ENOUGH_POINTS:
            tidy = tidy.at(shuffled(len(tidy.vertices))[:_ENOUGH_POINTS])
        return without_strays(tidy)

    def finish(self, clean: Geometry) -> Prepared:
        """Centre, scale and sample a cleaned shape."""
        is_cloud = clean.triangles is None
        stays = self.scaling == "never" or (self.scaling == "if needed" and is_cloud and is_unit(clean.vertices))
        frame = UNMOVED if stays else frame_of(clean)
        found = Geometry(into_frame(clean.vertices, frame), *clean[1:])
        if not (self.treatment == 1 and self.scaling != "always" and is_cloud and len(found.vertices) == self.points):
            found = self.sample(found)
        measured = min(len(clean.vertices), self.points) if is_cloud else self.points
        cloud = found.vertices if found.attributes is None else np.hstack([found.vertices, found.attributes])
        return Prepared(cloud.astype(np.float32), frame, found.parts, measured)

    def sample(self, geometry: Geometry) -> Geometry:
        """Bring a shape to `points` points, in its own coordinates."""
        fills = self.treatment > 1 and geometry.triangles is None and len(geometry.vertices) < self.points
        found = sample(geometry, len(geometry.vertices) if fills else self.points, self.resample == "farthest")
        return filled(found, self.points) if fills else found

    def upright(self, points: NDArray[Any]) -> Points:
        """Points of the shapes at hand, turned about x until the training data's axis is up."""
        return _turned(points, self.up) if self.turns else points

    def as_given(self, points: Points) -> Points:
        """Turn points back into the axes that they were given in, which undoes `upright`."""
        return _turned(points, self.given_up) if self.turns else points


def _turned(points: Points, up: Up | None) -> Points:
    return points[..., [0, 2, 1]] * ([1, -1, 1] if up == "z" else [1, 1, -1])


def frame_of(geometry: Geometry) -> NDArray[np.float64]:
    """Return a shape's centre (the mean of its points or surface), and the farthest point's distance from it."""
    origin = geometry.vertices[0]
    offsets = geometry.vertices - origin
    if geometry.triangles is None:
        centre = np.add.reduce(offsets) / len(offsets)
    else:
        centre = np.average(sum(offsets[corner] for corner in geometry.triangles.T) / 3, 0, geometry.areas())
    radius = math.sqrt(np.add.reduce(np.square(offsets - centre), 1).max())
    if not 0 < radius < np.inf:
        raise MalformedError("all its points are in one place" if radius == 0 else "its coordinates are too large")
    return np.array([*(origin + centre).tolist(), radius])


def into_frame(points: Points, frame: NDArray[np.float64]) -> Points:
    return (points - frame[:3]) / frame[3]


def out_of_frame(cloud: NDArray[np.floating], frame: NDArray[np.float64]) -> Points:
    return cloud.astype(np.float64) * frame[3] + frame[:3]


def is_unit(points: NDArray[np.floating]) -> bool:
    """Tell whether clouds are centred and scaled, as far as a sample of such a shape would be."""
    return bool(np.linalg.norm(points.mean(0)) < 0.1 and 0.95 < np.linalg.norm(points, axis=1).max() < 1.01)


def nearest_of(cloud: NDArray[np.floating], points: Points) -> NDArray[np.int64]:
    """Return, for each of `points`, the index of the nearest in `cloud`."""
    from scipy.spatial import KDTree, distance

    if len(cloud) * len(points) <= _PAIRS_WORTH_A_TREE:
        return distance.cdist(points, cloud, "sqeuclidean").argmin(1)
    return KDTree(cloud).query(points)[1].astype(np.int64)
