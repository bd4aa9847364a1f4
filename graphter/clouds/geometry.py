"""A shape as its file has it: points, or a mesh of triangles."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from graphter.errors import InputError

MAX_POINTS = 100_000_000
MAX_FILE_BYTES = 8 << 30
MAX_CHANNELS = 16  # coordinates, normals, colours and the like

Points = NDArray[np.float64]
Indices = NDArray[np.int64]


class MalformedError(ValueError):
    """Says what is wrong with a shape, and the fix. Whoever knows the shape's name adds it."""


class NoPointsError(MalformedError):
    """A file holds no shape at all, as opposed to a damaged one."""


@contextmanager
def naming(shape: object) -> Iterator[None]:
    try:
        yield
    except MalformedError as error:
        raise InputError(f"{shape}: {error}.") from None


class Geometry(NamedTuple):
    """One shape as its file has it: a cloud, or a mesh."""

    vertices: Points  # (n, 3), all finite
    triangles: Indices | None = None  # (m, 3)
    parts: NDArray[np.int16] | None = None  # (n,)

    def areas(self) -> NDArray[np.float64]:
        assert self.triangles is not None
        first, second, third = (self.vertices[corner] for corner in self.triangles.T)
        return np.linalg.norm(np.cross(second - first, third - first), axis=1) / 2

    def at(self, rows: NDArray[np.int64 | np.bool_]) -> "Geometry":
        """Some of a cloud's points."""
        return Geometry(self.vertices[rows], None, None if self.parts is None else self.parts[rows])


def is_channels_first(rows: int, columns: int) -> bool:
    """Tell whether an array holds a point in each column, as torch's convolutions want it."""
    if rows == 3 and columns > 12:
        return True
    if 3 <= rows < columns <= MAX_CHANNELS:
        raise MalformedError(f"its {rows} rows and {columns} columns could each be its points. Give more points")
    return 3 <= rows <= MAX_CHANNELS < columns


def as_rows(values: ArrayLike) -> NDArray[Any]:
    """An array with a row for each point."""
    points = np.asarray(values)
    return points.T if points.ndim == 2 and is_channels_first(*points.shape) else points


def cloud_of(values: ArrayLike, parts: NDArray[Any] | None = None) -> Geometry:
    """Without the points that have NaN or infinity, as a depth camera gives where it saw nothing."""
    points = as_rows(values)
    if not points.size:
        raise NoPointsError("it holds no points")
    if points.dtype.kind not in "fiu" or points.ndim != 2 or points.shape[1] < 3:
        raise MalformedError(f"it holds {points.dtype} values of the shape {points.shape}, not numbers (points, 3)")
    check_claim(len(points))
    points = points[:, :3].astype(np.float64)
    finite = np.isfinite(points).all(1)
    if not finite.any():
        raise MalformedError("all its points are NaN or infinite")
    if parts is not None and not ((parts >= 0) & (parts < 10_000) & (parts == np.round(parts))).all():
        raise MalformedError("its part ids are not all whole numbers from 0 to 9,999")
    return Geometry(points[finite], None, None if parts is None else parts[finite].astype(np.int16))


def mesh_of(vertices: ArrayLike, triangles: Indices) -> Geometry:
    """Make a mesh with only the vertices that its faces use. Without faces, it is a cloud."""
    if not len(triangles):
        return cloud_of(vertices)
    used, corners = np.unique(triangles, return_inverse=True)
    mesh = Geometry(np.asarray(vertices, np.float64)[used], corners.reshape(-1, 3))
    if not np.isfinite(mesh.vertices).all():
        raise MalformedError("its faces have corners that are NaN or infinite")
    if not mesh.areas().sum() > 1e-12 * np.square(np.ptp(mesh.vertices, axis=0)).sum():
        raise MalformedError("it is a mesh without area, so it has no surface to sample")
    return mesh


def axes_among(fields: Iterable[str]) -> list[str]:
    """Return the names of the fields x, y and z, in any letter case."""
    names = {name.lower(): name for name in reversed(list(fields))}
    if not names.keys() >= set("xyz"):
        raise MalformedError(f"it has no fields x, y and z, only {', '.join(reversed(names.values()))}")
    return [names[axis] for axis in "xyz"]


def check_claim(count: int, found: int | None = None, what: str = "points") -> None:
    """Refuse a header that claims more items than `found`, the number that the file has or has room for."""
    if found is not None and not 0 <= count <= found:
        raise MalformedError(f"it is truncated: its header claims {count:,} {what}, but it holds at most {found:,}")
    if count > MAX_POINTS:
        raise MalformedError(f"it claims {count:,} {what}, over the limit of {MAX_POINTS:,}. Thin it out")
