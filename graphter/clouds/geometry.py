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
MAX_PARTS, NO_PART = 10_000, -1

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
    """One shape as its file has it: a cloud, or a mesh.

    A cloud has `parts` (n,) and `attributes` (n, A) for each point. A mesh has them for each corner of each triangle,
    (m, 3) and (m, 3, A), since the faces that meet in a vertex may differ.
    """

    vertices: Points  # (n, 3), all finite
    triangles: Indices | None = None  # (m, 3)
    parts: NDArray[np.int16] | None = None  # NO_PART where there is no label
    attributes: NDArray[np.float32] | None = None

    def areas(self) -> NDArray[np.float64]:
        assert self.triangles is not None
        first, second, third = (self.vertices[corner] for corner in self.triangles.T)
        return np.linalg.norm(np.cross(second - first, third - first), axis=1) / 2

    def at(self, rows: NDArray[np.int64 | np.bool_]) -> "Geometry":
        """Keep some of a cloud's points, or of a mesh's triangles."""
        if rows.dtype == bool:
            return self if rows.all() else self.at(np.flatnonzero(rows))
        vertices, triangles, parts, attributes = self  # `take` gathers rows four times as fast as an index does
        return Geometry(
            vertices.take(rows, 0) if triangles is None else vertices,
            None if triangles is None else triangles.take(rows, 0),
            None if parts is None else parts.take(rows, 0),
            None if attributes is None else attributes.take(rows, 0),
        )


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


def checked_rows(values: ArrayLike) -> NDArray[Any]:
    """Return an array with a row for each point, or raise MalformedError if it cannot hold points."""
    points = as_rows(values)
    if not points.size:
        raise NoPointsError("it holds no points")
    if points.dtype.kind not in "fiu" or points.ndim != 2 or points.shape[1] < 3:
        raise MalformedError(f"it holds {points.dtype} values of the shape {points.shape}, not numbers (points, 3)")
    check_claim(len(points))
    return points


def cloud_of(values: ArrayLike, parts: NDArray[Any] | None = None, attributes: NDArray[Any] | None = None) -> Geometry:
    """Without the points that have NaN or infinity, as a depth camera gives where it saw nothing."""
    points = checked_rows(values)[:, :3].astype(np.float64, "C")
    cloud, is_finite = (
        Geometry(points, None, None if parts is None else part_ids(parts), attributes),
        np.isfinite(points),
    )
    if not len((cloud := cloud if is_finite.all() else cloud.at(np.flatnonzero(is_finite.all(1)))).vertices):
        raise MalformedError("all its points are NaN or infinite")
    return cloud


def part_ids(values: NDArray[Any]) -> NDArray[np.int16]:
    """Read labels as part ids. A negative or missing one means that there is none, as does −1 without its sign."""
    if values.dtype.kind in "iu" and values.min(initial=0) >= 0 and values.max(initial=0) < MAX_PARTS:
        return values.astype(np.int16)
    is_label = (values >= 0) & ~np.isin(values, (0xFFFF, 0xFFFFFFFF))
    if ((values[is_label] >= MAX_PARTS) | (values[is_label] % 1 != 0)).any():
        raise MalformedError(f"its part ids are not all whole numbers from 0 to {MAX_PARTS - 1:,}")
    return np.where(is_label, values, np.int16(NO_PART)).astype(np.int16)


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
