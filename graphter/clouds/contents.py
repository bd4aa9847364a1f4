"""What a reader finds in a file, and how that becomes a shape with the labels and attributes that are wanted."""

from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from graphter.clouds import fields
from graphter.clouds.fields import Fields
from graphter.clouds.geometry import Geometry, Indices, MalformedError, checked_rows, cloud_of, mesh_of, part_ids
from graphter.config.features import NORMAL, Features, channels_of, place_of


class Wanted(NamedTuple):
    """What is to be read beside the coordinates."""

    features: Features = ()
    parts: bool = False
    part_field: str | None = None  # without one, parts are taken if a field has a usual name

    @property
    def anything(self) -> bool:
        return bool(self.features or self.parts)


COORDINATES = Wanted()
NO_FIELDS: Fields = MappingProxyType({})


class Contents(NamedTuple):
    """A file's rows, all of them and in its own order. A reader gives the fields only if it is asked to."""

    points: NDArray[Any]  # (n, 3), perhaps with NaN
    fields: Fields = NO_FIELDS
    triangles: Indices | None = None
    faces: Indices | None = None  # which of the file's faces each triangle is a piece of
    face_fields: Fields = NO_FIELDS

    @property
    def is_mesh(self) -> bool:
        return self.triangles is not None and len(self.triangles) > 0

    def part_field(self, wanted: Wanted) -> str | None:
        """Return the name of the field that the parts are read from. One of the faces comes first."""
        found = (fields.part_field(wanted.part_field, each) for each in self._tables() if wanted.parts)
        return next(filter(None, found), None)

    def geometry(self, wanted: Wanted = COORDINATES) -> Geometry:
        """Return the shape. Raises MalformedError if it lacks a field that was named."""
        mesh = mesh_of(self.points, self.triangles) if self.triangles is not None and self.is_mesh else None
        parts, columns = self._parts(wanted), [self._attribute(name) for name in wanted.features]
        attributes = np.concatenate(columns, -1) if columns else None
        if mesh is None:
            return cloud_of(self.points, parts, attributes)
        return mesh._replace(parts=None if parts is None else part_ids(parts), attributes=attributes)

    def _parts(self, wanted: Wanted) -> NDArray[Any] | None:
        if (name := self.part_field(wanted)) is None:
            if wanted.parts and wanted.part_field:
                raise fields.missing(wanted.part_field, "data.part_field", [*self.fields, *self.face_fields])
            return None
        table = next(each for each in self._tables() if name in each)
        if table[name].size != len(table[name]):
            raise MalformedError(f"its {name} has several values for each point, so it holds no part ids")
        return self._carried(table[name].ravel(), table)

    def _attribute(self, name: str) -> NDArray[np.float32]:
        if name == NORMAL and self.is_mesh:
            first, second, third = np.asarray(self.points, np.float64)[self.triangles].swapaxes(0, 1)
            return fields.unit(np.cross(second - first, third - first))[:, None].repeat(3, 1)
        for table in self._tables():
            if (values := fields.attribute(name, table)) is not None:
                return self._carried(values, table)
        raise fields.missing(name, "data.features", [*self.fields, *self.face_fields])

    def _tables(self) -> list[Fields]:
        return [self.face_fields, self.fields] if self.is_mesh else [self.fields]

    def _carried(self, values: NDArray[Any], table: Fields) -> NDArray[Any]:
        """Give a field's values to a cloud's points, or to a mesh's corners."""
        if not self.is_mesh:
            return values
        return values[self.triangles] if table is self.fields else values[self.faces][:, None].repeat(3, 1)


def table_contents(values: ArrayLike, named: Fields = NO_FIELDS) -> Contents:
    """Return the contents of an array with a row for each point, whose further columns have no names."""
    table = checked_rows(values)
    return Contents(table[:, :3], {**fields.numbered(table[:, 3:]), **named})


def given_cloud(values: ArrayLike, features: Features) -> Geometry:
    """Make a shape of an array that a program gives. If it has a column for each channel, they are in that order."""
    if not features:
        return cloud_of(values)
    table = checked_rows(values)
    named = {name: table[:, place_of(name, features)] for name in features if table.shape[1] == channels_of(features)}
    return table_contents(table, named).geometry(Wanted(features))
