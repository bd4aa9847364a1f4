"""PCD, LAS and NPY files."""

import io
from codecs import BOM_UTF8
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphter.clouds.geometry import Geometry, MalformedError, check_claim, cloud_of

_LZF_GAIN = 100  # its compression cannot reach this


def read_pcd(path: Path) -> Geometry:
    from pypcd4.pypcd4 import MetaData, PointCloud

    stream, header = io.BytesIO(path.read_bytes().removeprefix(BOM_UTF8)), []
    for line in stream:
        if (words := line.decode(errors="replace").split()) and words[0][0] != "#":
            header.append(" ".join(words))
            if words[0].upper() == "DATA" or len(header) > 10:
                break
    if not header or not header[-1].upper().startswith("DATA"):
        raise MalformedError("it is truncated, or not a PCD file: its header has no DATA line")
    header = [line for line in header if not line.upper().startswith("VERSION")]  # pypcd4 knows only the newest
    described, body = MetaData.parse_header(header), stream.read()
    row = described.build_dtype()
    if described.data.value == "ascii":  # read as text, since the declared float32 would round survey coordinates
        rows = [cells for line in body.splitlines() if (cells := line.partition(b"#")[0].split())]
        check_claim(described.points, sum(len(cells) >= len(row.names or ()) for cells in rows))
        places = [(row.names or ()).index(name) for name in _axes(row)]
        return cloud_of(np.array([[cells[place] for place in places] for cells in rows], np.float64))
    check_claim(described.points, len(body) * (1 if described.data.value == "binary" else _LZF_GAIN) // row.itemsize)
    if described.data.value != "binary" and int.from_bytes(body[:4], "little") > len(body) - 8:
        raise MalformedError("it is truncated in its compressed points")
    return _from_fields(PointCloud.from_fileobj(io.BytesIO("\n".join([*header, ""]).encode() + body)).pc_data)  # type: ignore[arg-type]


def read_las(path: Path) -> Geometry:
    import laspy

    with laspy.open(path, read_evlrs=False) as reader:
        header = reader.header
        if header.are_points_compressed:
            raise MalformedError("it is compressed (LAZ). Save it as plain LAS")
        check_claim(header.point_count, (path.stat().st_size - header.offset_to_point_data) // header.point_format.size)
        points = reader.read_points(header.point_count)
    return cloud_of(np.column_stack([points.x, points.y, points.z]))


def read_npy(path: Path) -> Geometry:
    with path.open("rb") as stream:
        values = mapped_array(stream)
    if values.dtype.names:
        return _from_fields(values.ravel())
    if values.ndim == 3 and len(values) == 1:
        values = values[0]
    if values.ndim == 3:
        raise MalformedError(f"its shape is {values.shape}. Save one cloud (points, 3), or several in an .npz file")
    return cloud_of(values.T if values.ndim == 2 and len(values) == 3 and values.shape[1] > 12 else values)


def mapped_array(stream: Any) -> NDArray[Any]:
    """The array in an open .npy file, left on the disk."""
    form = np.lib.format
    read_header = form.read_array_header_1_0 if form.read_magic(stream) == (1, 0) else form.read_array_header_2_0
    shape, by_column, dtype = read_header(stream)
    if dtype.hasobject:
        raise MalformedError("it holds Python objects, and loading those could run code. Save plain numbers or text")
    start, size = stream.tell(), int(np.prod(shape, dtype=object))
    room = (stream.seek(0, io.SEEK_END) - start) // max(1, dtype.itemsize)
    if size > room:
        check_claim(size, room, "values")
    return np.memmap(stream, dtype, "r", start, shape, "F" if by_column else "C") if size else np.empty(shape, dtype)


def _from_fields(records: NDArray[Any]) -> Geometry:
    return cloud_of(np.column_stack([records[name] for name in _axes(records.dtype)]))


def _axes(row: np.dtype[Any]) -> list[str]:
    names = {name.lower(): name for name in row.names or ()}
    if not names.keys() >= set("xyz"):
        raise MalformedError(f"it has no fields x, y and z, only {', '.join(names.values())}")
    return [names[axis] for axis in "xyz"]
