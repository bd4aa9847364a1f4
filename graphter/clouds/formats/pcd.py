"""PCD files, as the Point Cloud Library and ROS write them."""

import io
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from pathlib import Path

import numpy as np

from graphter.clouds.formats.text import text_of
from graphter.clouds.geometry import Geometry, MalformedError, axes_among, check_claim, cloud_of

_LZF_GAIN = 100  # its compression cannot reach this
_MAX_HEADER_LINES, _MAX_VALUES = 20, 100_000  # in a point


def read(path: Path) -> Geometry:
    from pypcd4.pypcd4 import MetaData, PointCloud

    content = path.read_bytes()
    if content.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) or b"\n" not in content:  # text, but not as PCL writes it
        content = text_of(path).encode()
    stream = io.BytesIO(content.removeprefix(BOM_UTF8))
    header, axes = _header(stream)
    described, body = MetaData.parse_header(header), stream.read()
    if sum(described.count) > _MAX_VALUES:
        raise MalformedError(f"it claims more than {_MAX_VALUES:,} values for each point")
    row = described.build_dtype()
    names = row.names or ()
    if described.data.value == "ascii":  # read as text, since the declared float32 would round survey coordinates
        rows = [cells for line in body.splitlines() if (cells := line.partition(b"#")[0].split())]
        check_claim(described.points, sum(len(cells) >= len(names) for cells in rows))
        places = [names.index(name) for name in axes]
        return cloud_of(np.array([[cells[place] for place in places] for cells in rows], np.float64))
    check_claim(described.points, len(body) * (1 if described.data.value == "binary" else _LZF_GAIN) // row.itemsize)
    if described.data.value != "binary" and int.from_bytes(body[:4], "little") > len(body) - 8:
        raise MalformedError("it is truncated in its compressed points")
    records = PointCloud.from_fileobj(io.BytesIO("\n".join([*header, ""]).encode() + body)).pc_data  # type: ignore[arg-type]
    return cloud_of(np.column_stack([records[name] for name in axes]))


def _header(stream: io.BytesIO) -> tuple[list[str], list[str]]:
    """Return the header as pypcd4 needs it, with its optional lines and plain names, and the names of x, y and z."""
    given: dict[str, list[str]] = {}
    for line in stream:
        if (words := line.decode("ascii", "replace").split()) and words[0][0] != "#":
            given[words[0].upper()] = words[1:]
            if "DATA" in given or len(given) > _MAX_HEADER_LINES:
                break
    if "DATA" not in given:
        raise MalformedError("it is truncated, or not a PCD file: its header has no DATA line")
    fields = given.get("FIELDS") or given.get("COLUMNS", [])
    axes = [f"field{fields.index(axis)}" for axis in axes_among(fields)]
    points = given.get("POINTS") or [str(int(given["WIDTH"][0]) * int(given.get("HEIGHT", "1")[0]))]
    lines = {
        "FIELDS": [f"field{place}" for place in range(len(fields))],
        "SIZE": given.get("SIZE", ["4"] * len(fields)),
        "TYPE": [kind.upper() for kind in given.get("TYPE", ["F"] * len(fields))],
        "COUNT": given.get("COUNT", ["1"] * len(fields)),
        "WIDTH": points,
        "POINTS": points,
        "DATA": [given["DATA"][0].lower()],
    }
    return [" ".join([key, *values]) for key, values in lines.items()], axes
