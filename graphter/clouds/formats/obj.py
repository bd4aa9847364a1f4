"""OBJ files. trimesh would misplace the relative indices of one with several objects, so they are read here."""

from pathlib import Path

from graphter.clouds.contents import Contents
from graphter.clouds.formats.text import further_columns, rows_of, text_of, vertices_of
from graphter.clouds.geometry import MalformedError
from graphter.clouds.polygons import faces_of_triangles, triangulated


def read(path: Path, with_fields: bool) -> Contents:
    vertices, normals, polygons = [], [], []
    for keyword, *values in rows_of(text_of(path).replace("\\\n", " ")):
        if keyword == "v":
            vertices.append(values)
        elif keyword == "vn" and with_fields:
            normals.append(values)
        elif keyword == "f":
            indices = [int(value.partition("/")[0]) for value in values]
            polygons.append([len(vertices) + index if index < 0 else index - 1 for index in indices])
    if polygons and len(polygons[-1]) < 3:
        raise MalformedError("it is truncated in its last face")
    points = vertices_of(vertices)
    if not with_fields:
        return Contents(points, {}, triangulated(points, polygons))
    fields = {"color": colours} if (colours := further_columns(vertices)).shape[1] >= 3 else {}
    fields |= {"normal": vertices_of(normals)} if len(normals) == len(points) else {}
    return Contents(points, fields, triangulated(points, polygons), faces_of_triangles(polygons))
