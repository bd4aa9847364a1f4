"""OFF files. trimesh would accept one that is cut off among its faces, so they are read here."""

import re
from pathlib import Path

from graphter.clouds.contents import Contents
from graphter.clouds.formats.text import further_columns, rows_of, text_of, vertices_of
from graphter.clouds.geometry import MalformedError, check_claim
from graphter.clouds.polygons import faces_of_triangles, triangulated

Rows = list[list[str]]


def read(path: Path, with_fields: bool) -> Contents:
    rows = rows_of(text_of(path))
    if not rows or not (keyword := re.fullmatch(r"(ST)?(C)?(N)?OFF(\d*)", rows[0][0], re.I)):
        raise MalformedError("it does not start with OFF")
    counts, rows = [*filter(None, [keyword[4]]), *rows[0][1:]], rows[1:]  # ModelNet glues them to the keyword
    while len(counts) < 2 or (len(counts) == 2 and len(rows[0]) == 1):
        counts += rows.pop(0)
    vertices, faces = int(counts[0]), int(counts[1])
    rows = [counts[3:], *rows] if counts[3:] else rows
    if len(rows) != vertices + faces or any(len(row) < 3 for row in rows):
        plain = 3 + 2 * bool(keyword[1]) + 3 * bool(keyword[3])
        layouts = (_one_to_a_row(rows, vertices, faces, plain + colour) for colour in ((4, 3) if keyword[2] else (0,)))
        rows = next(filter(None, layouts), rows)
    check_claim(vertices, len(rows), "vertices")
    check_claim(faces, len(rows) - vertices, "faces")
    listed = rows[vertices : vertices + faces]
    if short := next((number for number, row in enumerate(listed, 1) if len(row) <= int(row[0])), None):
        raise MalformedError(f"it is truncated in face {short:,}")
    points, polygons = vertices_of(rows[:vertices]), [list(map(int, row[1 : 1 + int(row[0])])) for row in listed]
    if not with_fields:
        return Contents(points, {}, triangulated(points, polygons))
    further, fields = further_columns(rows[:vertices]), {}
    if keyword[3]:
        fields["normal"], further = further[:, :3], further[:, 3:]
    if further.shape[1] >= 3:
        fields["color"] = further[:, :3]
    colours = [row[1 + int(row[0]) :][:3] for row in listed]
    of_faces = {"color": vertices_of(colours)} if colours and min(map(len, colours)) == 3 else {}
    return Contents(points, fields, triangulated(points, polygons), faces_of_triangles(polygons), of_faces)


def _one_to_a_row(rows: Rows, vertices: int, faces: int, width: int) -> Rows | None:
    """Return the records, wherever the lines break. None unless they use up exactly the file's numbers."""
    words, at = [word for row in rows for word in row], vertices * width
    if at > len(words):
        return None
    records = [words[first : first + width] for first in range(0, at, width)]
    while at < len(words) and words[at].isdecimal():
        records.append(words[at : (at := at + 1 + int(words[at]))])
    return records if at == len(words) and len(records) == vertices + faces else None
