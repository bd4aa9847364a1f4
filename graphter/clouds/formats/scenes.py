"""GLB, glTF and 3MF files. All their meshes together are one shape, each where the scene places it."""

import json
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from graphter.clouds.contents import Contents
from graphter.clouds.geometry import MAX_FILE_BYTES, MalformedError, check_claim
from graphter.clouds.polygons import triangulated

_COMPRESSIONS = ("KHR_draco_mesh_compression", "EXT_meshopt_compression", "KHR_meshopt_compression")


def read(path: Path, with_fields: bool) -> Contents:
    import trimesh

    kind = path.suffix.lower()[1:]
    if kind == "3mf":
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_FILE_BYTES:
                raise MalformedError(f"unpacked, it is over the limit of {MAX_FILE_BYTES >> 30} GiB. Thin it out")
    elif packed := set(_description(path).get("extensionsRequired", [])).intersection(_COMPRESSIONS):
        raise MalformedError(f"its meshes are compressed ({min(packed)}). Export it without compression")
    options: dict[str, Any] = {} if kind == "3mf" else {"skip_materials": not with_fields}
    scene = trimesh.load_scene(path, kind, process=False, **options)
    placed = [(pose, scene.geometry[name]) for pose, name in map(scene.graph.__getitem__, scene.graph.nodes_geometry)]
    meshes = [(pose, each) for pose, each in placed if isinstance(each, trimesh.Trimesh) and len(each.faces)]
    placed = meshes or [(pose, each) for pose, each in placed if isinstance(each, trimesh.PointCloud)]
    check_claim(sum(len(each.vertices) for _, each in placed), what="vertices")
    check_claim(sum(len(each.faces) for _, each in meshes), what="faces")
    vertices = [np.empty((0, 3)), *(each.vertices @ pose[:3, :3].T + pose[:3, 3] for pose, each in placed)]
    starts = np.cumsum([len(own) for own in vertices])
    faces = [triangulated(each.vertices, each.faces) + start for (_, each), start in zip(meshes, starts, strict=False)]
    # A pose that mirrors a mesh would turn its normals inwards.
    faces = [own[:, ::-1] if np.linalg.det(pose) < 0 else own for own, (pose, _) in zip(faces, meshes, strict=True)]
    colours = [_colours(each) for _, each in placed] if with_fields else []
    fields = {"color": np.concatenate(colours)} if colours and all(map(len, colours)) else {}
    triangles = np.concatenate([np.empty((0, 3), np.int64), *faces])
    return Contents(np.concatenate(vertices), fields, triangles, np.arange(len(triangles)))


def _colours(piece: Any) -> NDArray[Any]:
    """Return the colour of each vertex: its own, or that of its texture or material. Without one, it is empty."""
    from trimesh.visual.color import to_rgba

    visual = piece.visual
    if visual.kind != "texture":
        return np.asarray(visual.vertex_colors) if visual.kind else np.empty(0)
    if (own := visual.vertex_attributes.get("color")) is not None:
        return to_rgba(own if own.dtype != np.uint16 else own / 0xFFFF)
    textured = visual.material.to_color(visual.uv) if visual.uv is not None else None
    return np.broadcast_to(visual.material.main_color if textured is None else textured, (len(piece.vertices), 4))


def buffers_of(path: Path) -> list[Path]:
    """Return the files in which a glTF file keeps its numbers.

    A damaged one has none; reading it says what is wrong.
    """
    with suppress(OSError, ValueError, TypeError, AttributeError, RecursionError):
        addresses = (buffer.get("uri", "data:") for buffer in _description(path).get("buffers", []))
        return [path.parent / unquote(address) for address in addresses if not address.startswith("data:")]
    return []


def buffers_in(folder: Path) -> set[Path]:
    return {buffer for path in folder.glob("*.[gG][lL][tT][fF]") for buffer in buffers_of(path)}


def _description(path: Path) -> dict[str, Any]:
    with path.open("rb") as stream:
        if path.suffix.lower() == ".gltf":
            return json.load(stream)
        length = int.from_bytes(stream.read(20)[12:16], "little")  # a GLB file's first chunk
        return json.loads(stream.read(min(length, path.stat().st_size)))
