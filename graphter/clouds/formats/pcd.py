"""PCD files, as the Point Cloud Library and ROS write them."""

import io
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphter.clouds.contents import Contents
from graphter.clouds.formats.text import text_of
from graphter.clouds.geometry import MalformedError, axes_among, check_claim

_LZF_GAIN = 100  # its compression cannot reach this
_MAX_HEADER_LINES, _MAX_VALUES = 20, 100_000  # in a point
_PACKED = ("rgb", "rgba")


class Pcd(NamedTuple):
    """A file's header by keyword, with its optional lines filled in, and its points."""

    header: dict[str, list[str]]
    rows: Any  # the words of each point if it is text, and otherwise an array of records

    @property
    def is_text(self) -> bool:
        return self.header["DATA"] == ["ascii"]

    @property
    def points(self) -> NDArray[Any]:
        return np.column_stack([self.values(axis)[:, :1] for axis in axes_among(self.header["FIELDS"])])

    def places(self, name: str) -> range:
        """Return where a field's values are among those of a point."""
        at, counts = self.header["FIELDS"].index(name), list(map(int, self.header["COUNT"]))
        return range(sum(counts[:at]), sum(counts[: at + 1]))

    def values(self, name: str) -> NDArray[Any]:
        """Return a field's values (points, count). Text is read as float64, so that survey coordinates stay whole."""
        places = self.places(name)
        if self.is_text:
            return np.array([cells[places.start : places.stop] for cells in self.rows], np.float64, ndmin=2)
        return np.column_stack([self.rows[self.rows.dtype.names[place]] for place in places])


def read(path: Path, with_fields: bool) -> Contents:
    file = parsed(path)
    axes = axes_among(file.header["FIELDS"])
    fields = {name: file.values(name) for name in file.header["FIELDS"] if with_fields and name not in (*axes, "_")}
    fields |= {name: _unpacked(own) for name, own in fields.items() if name.lower() in _PACKED and own.shape[1] == 1}
    return Contents(file.points, fields)


def parsed(path: Path) -> Pcd:
    from pypcd4.pypcd4 import MetaData, PointCloud

    content = path.read_bytes()
    if content.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) or b"\n" not in content:  # text, but not as PCL writes it
        content = text_of(path).encode()
    stream = io.BytesIO(content.removeprefix(BOM_UTF8))
    header = _header(stream)
    # pypcd4 needs plain names, and one row of points.
    plain = {key: header[key] for key in ("FIELDS", "SIZE", "TYPE", "COUNT", "WIDTH", "POINTS", "DATA")}
    plain |= {"FIELDS": [f"field{place}" for place in range(len(header["FIELDS"]))], "WIDTH": header["POINTS"]}
    lines = [" ".join([key, *values]) for key, values in plain.items()]
    described, body = MetaData.parse_header(lines), stream.read()
    if sum(described.count) > _MAX_VALUES:
        raise MalformedError(f"it claims more than {_MAX_VALUES:,} values for each point")
    row = described.build_dtype()
    if described.data.value == "ascii":
        rows = [cells for line in body.splitlines() if (cells := line.partition(b"#")[0].split())]
        check_claim(described.points, sum(len(cells) >= len(row.names or ()) for cells in rows))
        return Pcd(header, rows)
    check_claim(described.points, len(body) * (1 if described.data.value == "binary" else _LZF_GAIN) // row.itemsize)
    if described.data.value != "binary" and int.from_bytes(body[:4], "little") > len(body) - 8:
        raise MalformedError("it is truncated in its compressed points")
    return Pcd(header, PointCloud.from_fileobj(io.BytesIO("\n".join([*lines, ""]).encode() + body)).pc_data)  # type: ignore[arg-type]


def _unpacked(values: NDArray[Any]) -> NDArray[np.uint8]:
    """Take red, green and blue out of one number, which is written as an integer or as the float with its bits."""
    is_integer = values.dtype != np.float32 and (values % 1 == 0) & (np.abs(values) < 1 << 32)
    bits = np.where(is_integer, values.astype(np.int64), values.astype(np.float32).view(np.uint32))
    return (bits >> [16, 8, 0]).astype(np.uint8)


def _header(stream: io.BytesIO) -> dict[str, list[str]]:
    given: dict[str, list[str]] = {}
    for line in stream:
        if (words := line.decode("ascii", "replace").split()) and words[0][0] != "#":
            given[words[0].upper()] = words[1:]
            if "DATA" in given or len(given) > _MAX_HEADER_LINES:
                break
    if "DATA" not in given:
        raise MalformedError("it is truncated, or not a PCD file: its header has no DATA line")
    fields = given.get("FIELDS") or given.get("COLUMNS", [])
    axes_among(fields)
    points = given.get("POINTS") or [str(int(given["WIDTH"][0]) * int(given.get("HEIGHT", "1")[0]))]
    return {
        "VERSION": ["0.7"],
        "FIELDS": fields,
        "SIZE": given.get("SIZE", ["4"] * len(fields)),
        "TYPE": [kind.upper() for kind in given.get("TYPE", ["F"] * len(fields))],
        "COUNT": given.get("COUNT", ["1"] * len(fields)),
        "WIDTH": given.get("WIDTH", points),
        "HEIGHT": given.get("HEIGHT", ["1"]),
        "VIEWPOINT": given.get("VIEWPOINT", list("0001000")),
        "POINTS": points,
        "DATA": [given["DATA"][0].lower()],
    }
