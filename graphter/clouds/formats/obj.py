"""OBJ files. trimesh would misplace the relative indices of one with several objects, so they are read here."""

from pathlib import Path

from graphter.clouds.formats.text import rows_of, text_of, vertices_of
from graphter.clouds.geometry import Geometry, MalformedError, mesh_of
from graphter.clouds.polygons import triangulated


def read(path: Path) -> Geometry:
    vertices, polygons = [], []
    for keyword, *values in rows_of(text_of(path).replace("\\\n", " ")):
        if keyword == "v":
            vertices.append(values)
        elif keyword == "f":
            indices = [int(value.partition("/")[0]) for value in values]
            polygons.append([len(vertices) + index if index < 0 else index - 1 for index in indices])
    if polygons and len(polygons[-1]) < 3:
        raise MalformedError("it is truncated in its last face")
    points = vertices_of(vertices)
    return mesh_of(points, triangulated(points, polygons))
