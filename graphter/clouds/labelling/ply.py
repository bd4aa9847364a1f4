"""Labels in a binary PLY file: on its vertices and its faces, with a colour for each part unless it has colours."""

import colorsys
from pathlib import Path
from typing import Any

import numpy as np

from graphter.clouds.fields import names_of
from graphter.clouds.formats import ply
from graphter.clouds.formats.ply import Element, Ply, Property
from graphter.clouds.geometry import Geometry, axes_among
from graphter.clouds.labeller import Labeller
from graphter.config.features import COLOR

_MARK = b"comment parts predicted by graphter"
_COLOURED = b"comment coloured by part"


def labelled(path: Path, labeller: Labeller) -> bytes:
    return _written(_with_labels(ply.parsed(path), labeller))


def of_geometry(shape: Geometry, labeller: Labeller) -> bytes:
    """Write a shape of any format."""
    elements = [Element("vertex", len(shape.vertices), [Property(axis, "double", None) for axis in "xyz"])]
    columns: dict[str, Any] = {"vertex": dict(zip("xyz", shape.vertices.T, strict=True))}
    if shape.triangles is not None:
        elements.append(Element("face", len(shape.triangles), [Property("vertex_indices", "int", "uchar")]))
        columns["face"] = {"vertex_indices": shape.triangles}
    return _written(_with_labels(Ply("", [], elements, columns), labeller))


def _with_labels(file: Ply, labeller: Labeller) -> Ply:
    elements, vertex, comments = {each.name: each for each in file.elements}, file.columns["vertex"], [_MARK]

    def put(element: str, name: str, kind: str, values: Any) -> None:
        properties = {each.name: each for each in elements[element].properties} | {name: Property(name, kind, None)}
        elements[element] = elements[element]._replace(properties=list(properties.values()))
        file.columns[element][name] = values

    points = np.column_stack([vertex[axis] for axis in axes_among(vertex)]).astype(np.float64)
    parts, face = labeller(points), file.columns.get("face", {})
    has_colours = any(names_of(COLOR, each) for each in (vertex, face)) or b"texture" in b"".join(file.comments).lower()
    if _COLOURED in file.comments or not has_colours:
        hues = np.arange(parts.max() + 1) * 0.618034 % 1  # a category's ids are consecutive, and these lie far apart
        colours = (255 * np.array([colorsys.hsv_to_rgb(hue, 0.75, 0.9) for hue in hues]))[parts]
        for name, values in zip(("red", "green", "blue"), colours.T, strict=True):
            put("vertex", name, "uchar", values)
        comments.append(_COLOURED)
    put("vertex", labeller.name_among(vertex), "int", parts)
    if face:
        corners = ply.corners_of(face)
        is_even = isinstance(corners, np.ndarray) and corners.ndim == 2
        centres = points[corners].mean(1) if is_even else [points[list(own)].mean(0) for own in corners]
        put("face", labeller.name_among(face), "int", labeller(centres))
    return file._replace(comments=list(dict.fromkeys([*comments, *file.comments])), elements=list(elements.values()))


def _written(file: Ply) -> bytes:
    header, bodies = [b"ply", b"format binary_little_endian 1.0", *file.comments], []
    for name, rows, properties in file.elements:
        header.append(f"element {name} {rows}".encode())
        columns = []
        for each in properties:
            kind, values = each.kind, file.columns[name][each.name]
            if file.encoding == "ascii" and each.name.lower() in "xyz" and _would_round(values):
                kind = "double"  # text may have more digits than its header says
            listed = f"list {each.length_kind} " if each.length_kind else ""
            header.append(f"property {listed}{kind} {each.name}".encode())
            columns.append(_as_bytes(values, rows, kind, each.length_kind))
        if all(isinstance(each, np.ndarray) for each in columns):
            bodies.append(np.hstack(columns).tobytes())
        else:
            bodies += [bytes(cell) for row in zip(*columns, strict=True) for cell in row]
    return b"\n".join([*header, b"end_header", b""]) + b"".join(bodies)


def _would_round(coordinates: Any) -> bool:
    return bool(np.nanmax(np.abs(coordinates)) > 100 * (np.nanmax(coordinates) - np.nanmin(coordinates)))


def _as_bytes(values: Any, rows: int, kind: str, length_kind: str | None) -> Any:
    """Return the bytes of a property in each row: as an array (rows, bytes), unless its lists differ in length."""
    if length_kind and not (isinstance(values, np.ndarray) and values.dtype != object):
        return [_as_bytes(np.array([own]), 1, kind, length_kind)[0] for own in values]
    table = np.ascontiguousarray(np.reshape(values, (rows, -1)), ply.dtype_of(kind))
    lengths = [np.full((rows, 1), table.shape[1], ply.dtype_of(length_kind))] if length_kind else []
    return np.concatenate([each.view(np.uint8) for each in (*lengths, table)], 1)
