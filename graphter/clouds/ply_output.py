"""A shape with each point's part, as a PLY file that viewers show in colour."""

import colorsys
from pathlib import Path

import numpy as np

from graphter.clouds.geometry import Geometry, Indices
from graphter.io.storage import write_atomically

_START = "ply\nformat binary_little_endian 1.0\ncomment parts predicted by graphter\n"
_FIELDS = [*((axis, "double", "<f8") for axis in "xyz"), *((name, "uchar", "u1") for name in ("red", "green", "blue"))]
_FIELDS += [("label", "int", "<i4")]


def write_parts(path: Path, geometry: Geometry, parts: Indices) -> None:
    hues = np.arange(parts.max() + 1) * 0.618034 % 1  # a category's ids are consecutive, and these lie far apart
    colours = (255 * np.array([colorsys.hsv_to_rgb(hue, 0.75, 0.9) for hue in hues]))[parts]
    vertices = np.rec.fromarrays([*geometry.vertices.T, *colours.T, parts], [(name, code) for name, _, code in _FIELDS])
    header = [f"element vertex {len(vertices)}", *(f"property {kind} {name}" for name, kind, _ in _FIELDS)]
    faces = b""
    if geometry.triangles is not None:
        header += [f"element face {len(geometry.triangles)}", "property list uchar int vertex_indices"]
        rows = np.empty(len(geometry.triangles), [("count", "u1"), ("corners", "<i4", 3)])
        rows["count"], rows["corners"] = 3, geometry.triangles
        faces = rows.tobytes()
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, (_START + "\n".join([*header, "end_header", ""])).encode() + vertices.tobytes() + faces)


def is_prediction(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(len(_START)) == _START.encode()
