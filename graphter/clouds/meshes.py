"""OFF, OBJ, PLY and STL files, which hold a mesh or only its vertices.

trimesh would accept an OFF file that is cut off among its faces, and misplace the relative indices of an OBJ file
with several objects, so those two are read here.
"""

import io
import re
from codecs import BOM_UTF8
from pathlib import Path
from typing import Any

import numpy as np

from graphter.clouds.geometry import Geometry, MalformedError, Points, check_claim, mesh_of
from graphter.clouds.polygons import triangulated
from graphter.clouds.tables import text_of


def read_off(path: Path) -> Geometry:
    rows = _rows(text_of(path))
    if not rows or not (keyword := re.fullmatch(r"(?:ST)?C?N?OFF(\d*)", rows[0][0], re.I)):
        raise MalformedError("it does not start with OFF")
    counts = [*filter(None, [keyword[1]]), *rows[0][1:]]  # ModelNet glues them to the keyword
    counts, rows = (counts, rows[1:]) if counts else (rows[1], rows[2:])
    vertices, faces = int(counts[0]), int(counts[1])
    check_claim(vertices, len(rows), "vertices")
    check_claim(faces, len(rows) - vertices, "faces")
    polygons = [[int(index) for index in row[1 : 1 + int(row[0])]] for row in rows[vertices : vertices + faces]]
    if polygons and len(polygons[-1]) < int(rows[vertices + faces - 1][0]):
        raise MalformedError("it is truncated in its last face")
    points = _vertices(rows[:vertices])
    return mesh_of(points, triangulated(points, polygons))


def read_obj(path: Path) -> Geometry:
    vertices, polygons = [], []
    for keyword, *values in _rows(text_of(path).replace("\\\n", " ")):
        if keyword == "v":
            vertices.append(values)
        elif keyword == "f":
            indices = [int(value.partition("/")[0]) for value in values]
            polygons.append([len(vertices) + index if index < 0 else index - 1 for index in indices])
    if polygons and len(polygons[-1]) < 3:
        raise MalformedError("it is truncated in its last face")
    points = _vertices(vertices)
    return mesh_of(points, triangulated(points, polygons))


def read_ply(path: Path) -> Geometry:
    from trimesh.exchange.ply import load_ply

    content = path.read_bytes().removeprefix(BOM_UTF8).lstrip()
    if not content.lower().startswith(b"ply"):
        raise MalformedError("it does not start with ply")
    if not (end := re.search(rb"end_header[ \t]*(\r\n|\n|\r)", content)):
        raise MalformedError("it is truncated in its header")
    header = [line for line in map(bytes.strip, content[: end.end()].splitlines()) if line]
    header = [line for line in header if not line.startswith((b"comment", b"obj_info", b"#"))]
    body, elements = content[end.end() :], [line.split()[1:] for line in header if line.startswith(b"element")]
    is_text = b"ascii" in header[1]
    if is_text:
        header = [re.sub(rb"^property\s+float(32)?\s", b"property double ", line) for line in header]  # all digits
        lines = [line for line in body.splitlines() if line.strip() and not line.lstrip().startswith(b"#")]
        body = b"\n".join(lines)
    room = len(lines) if is_text else len(body) // 3
    for name, count in elements:
        check_claim(int(count), room, f"{name.decode()} elements")
        room -= int(count)
    if is_text and int(elements[-1][1]) > 1 and not _is_whole_row(lines, elements[-1][0]):
        raise MalformedError("it is truncated in its last line")
    try:
        loaded = load_ply(io.BytesIO(b"\n".join([*header, body])), fix_texture=False, skip_materials=True)
    except ValueError as error:
        if "unexpected length" not in str(error):
            raise
        raise MalformedError(
            "its length does not match its header. Either it is truncated, or it mixes faces with different numbers "
            "of corners: export those as triangles, or as ASCII"
        ) from None
    points = np.asarray(loaded.get("vertices", []), np.float64)
    stored = loaded["metadata"]["_ply_raw"].get("face", {}).get("data", {})
    names = stored if isinstance(stored, dict) else stored.dtype.names
    faces: Any = next((stored[name] for name in ("vertex_indices", "vertex_index") if name in names), [])
    return mesh_of(points, triangulated(points, faces if is_text or not len(faces) else faces["f1"]))


def read_stl(path: Path) -> Geometry:
    from trimesh.exchange.stl import load_stl_ascii, load_stl_binary

    content = path.read_bytes()
    claimed, room = int.from_bytes(content[80:84], "little"), max(0, len(content) - 84) // 50
    if b"\0" in content[:1024] or len(content) == 84 + 50 * claimed:  # a binary one too may start with "solid"
        check_claim(max(1, claimed), room, "triangles")
        loaded = load_stl_binary(io.BytesIO(content[: 84 + 50 * claimed]))
    elif (text := text_of(path).lower()).rfind("endsolid") <= text.rfind("vertex"):
        raise MalformedError("it is truncated, or not an STL file: it does not end with endsolid")
    else:
        loaded = load_stl_ascii(io.StringIO(text))
    solids = loaded["geometry"].values() if "geometry" in loaded else [loaded]
    corners = np.concatenate([np.empty((0, 3)), *(solid["vertices"] for solid in solids)])
    return mesh_of(corners, np.arange(len(corners)).reshape(-1, 3))


def _rows(text: str) -> list[list[str]]:
    return [row for line in text.splitlines() if (row := line.partition("#")[0].split())]


def _vertices(rows: list[list[str]]) -> Points:
    if short := next((number for number, row in enumerate(rows, 1) if len(row) < 3), None):
        raise MalformedError(f"it is truncated: vertex {short:,} has fewer than three coordinates")
    return np.array([row[:3] for row in rows], np.float64)


def _is_whole_row(lines: list[bytes], element: bytes) -> bool:
    last = lines[-1].split()
    return len(last) > int(last[0]) if element == b"face" else len(last) >= len(lines[-2].split())
