"""PLY files, which hold a mesh or only its vertices.

trimesh reads text. Binary records are numpy's: trimesh needs all faces to have as many corners, miniply rounds survey
coordinates to float32, and plyfile's licence does not suit this project.
"""

import io
import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphter.clouds.contents import Contents
from graphter.clouds.formats.text import text_of
from graphter.clouds.geometry import MalformedError, axes_among, check_claim
from graphter.clouds.polygons import faces_of_triangles, triangulated, triangulated_strips

_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4", "float": "f4"}
_TYPES |= {"double": "f8"}  # the other names, such as uint8, are numpy's too

Columns = dict[str, Any]  # an element's values, by property


class Property(NamedTuple):
    name: str
    kind: str
    length_kind: str | None  # if it is a list


class Element(NamedTuple):
    name: str
    rows: int
    properties: list[Property]


class Ply(NamedTuple):
    """All that a file holds."""

    encoding: str
    comments: list[bytes]
    elements: list[Element]  # those that hold something
    columns: dict[str, Columns]  # by element


def read(path: Path, with_fields: bool) -> Contents:
    file = parsed(path)
    found, vertex = file.columns, file.columns.get("vertex", {})
    axes = axes_among(vertex) if vertex else []
    points = np.column_stack([vertex[axis] for axis in axes]).astype(np.float64) if vertex else np.empty(0)

    def fields_of(name: str) -> dict[str, Any]:
        properties = (each for element in file.elements if element.name == name for each in element.properties)
        names = (each.name for each in properties if with_fields and not each.length_kind and each.name not in axes)
        return {each: np.ravel(found[name][each]) for each in names}

    if "tristrips" in found:
        return Contents(points, fields_of("vertex"), triangulated_strips(points, corners_of(found["tristrips"])))
    faces = corners_of(found["face"]) if "face" in found else []
    pieces = faces_of_triangles(faces) if with_fields else None
    return Contents(points, fields_of("vertex"), triangulated(points, faces), pieces, fields_of("face"))


def dtype_of(kind: str, order: str = "<") -> np.dtype[Any]:
    return np.dtype(_TYPES.get(kind, kind)).newbyteorder(order)  # type: ignore[arg-type]


def parsed(path: Path) -> Ply:
    content = path.read_bytes()
    if content.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        content = text_of(path).encode()
    content = content.removeprefix(BOM_UTF8).lstrip()
    if not content[:3].lower() == b"ply":
        raise MalformedError("it does not start with ply")
    if not (end := re.search(rb"[\r\n][ \t]*end_header[ \t]*(\r\n|\n|\r)", content)):
        raise MalformedError("it is truncated in its header")
    (encoding, elements), body = _header(content[: end.start()]), content[end.end() :]
    found = _from_text(elements, body) if encoding == "ascii" else _from_binary(elements, body, "big" in encoding)
    comments = re.findall(rb"(?im)^[ \t]*((?:comment|obj_info)\b[^\r\n]*)", content[: end.start()])
    return Ply(encoding, comments, elements, found)


def _header(header: bytes) -> tuple[str, list[Element]]:
    """Return the encoding, and the elements that hold something."""
    encoding, elements = "", list[Element]()
    for line in header.splitlines():
        words = line.decode("ascii", "replace").split()  # a property's name keeps its letter case
        match [word.lower() for word in words]:
            case ["format", name, *_]:
                encoding = name
            case ["element", name, rows]:
                elements.append(Element(name, int(rows), []))
            case ["property", "list", length_kind, kind, _]:
                elements[-1].properties.append(Property(words[4], kind, length_kind))
            case ["property", kind, _, *_]:
                elements[-1].properties.append(Property(words[2], kind, None))
    if not encoding:
        raise MalformedError("its header has no format line")
    return encoding, [element for element in elements if element.rows and element.properties]


def corners_of(element: Columns) -> Any:
    if not (name := next((name for name in element if re.fullmatch(r"(?i)vertex_?(ind|list).*|indices", name)), None)):
        raise MalformedError(f"its faces have no list vertex_indices, only {', '.join(element)}")
    return element[name]


def _from_text(elements: list[Element], body: bytes) -> dict[str, Columns]:
    from trimesh.exchange.ply import load_ply

    lines = [line for line in body.splitlines() if line.strip() and not line.lstrip().startswith(b"#")]
    header, room = ["ply", "format ascii 1.0"], len(lines)
    for name, rows, properties in elements:
        check_claim(rows, room, f"{name} elements")
        room -= rows
        header.append(f"element _{name} {rows}")  # under other names, trimesh only reads them
        header += [f"property {_as_list(each) if each.length_kind else 'double'} {each.name}" for each in properties]
    if elements and not _is_whole_row(lines[-1 - room].split(), elements[-1]):
        raise MalformedError("it is truncated in its last line")
    loaded = load_ply(io.BytesIO(b"\n".join([*map(str.encode, header), b"end_header", *lines])), skip_materials=True)
    return {name[1:]: element["data"] for name, element in loaded["metadata"]["_ply_raw"].items()}


def _as_list(listed: Property) -> str:
    return "list int double" if listed.kind.startswith(("float", "double")) else "list int int"


def _is_whole_row(words: list[bytes], element: Element) -> bool:
    at = 0
    for each in element.properties:
        at += 1 + (int(words[at]) if each.length_kind and at < len(words) else 0)
    return at <= len(words)


def _from_binary(elements: list[Element], body: bytes, is_big_endian: bool) -> dict[str, Columns]:
    def dtype(kind: str) -> np.dtype[Any]:
        return dtype_of(kind, ">" if is_big_endian else "<")

    def record_at(start: int, element: Element) -> np.dtype[Any]:
        """Work out the layout of one row, which depends on the lengths of its lists."""
        fields: list[Any] = []
        for place, (_, kind, length_kind) in enumerate(element.properties):
            length: tuple[int, ...] = ()
            if length_kind:
                length = (int(np.frombuffer(body, dtype(length_kind), 1, start + np.dtype(fields).itemsize)[0]),)
                fields.append((f"length {place}", dtype(length_kind)))
            fields.append((str(place), dtype(kind), length))
        return np.dtype(fields)

    found, at = {}, 0
    for element in elements:
        least = sum(dtype(each.length_kind or each.kind).itemsize for each in element.properties)
        check_claim(element.rows, (len(body) - at) // least, f"{element.name} elements")
        runs, left, ahead = [], element.rows, element.rows
        while left:  # each turn takes the rows that are laid out like the next one
            record = record_at(at, element)
            rows = np.frombuffer(body, record, min(left, ahead, (len(body) - at) // record.itemsize), at)
            if not len(rows):
                raise MalformedError(f"it is truncated among its {element.name} elements")
            for name in (name for name in record.names or () if name.startswith("length")):
                rows = rows[: (rows[name] != rows[name][0]).argmax() or None]
            runs.append(rows)
            at, left, ahead = at + rows.nbytes, left - len(rows), 2 * len(rows) + 16
        found[element.name] = {
            each.name: runs[0][str(place)]
            if len(runs) == 1
            else [row for run in runs for row in run[str(place)].tolist()]
            for place, each in reversed(list(enumerate(element.properties)))
        }
    if len(rest := body[at:].strip(b"\0\x1a\r\n\t ")):
        raise MalformedError(f"it is damaged: it has {len(rest):,} bytes more than its header describes")
    return found
