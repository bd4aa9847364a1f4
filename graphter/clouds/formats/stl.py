"""STL files, binary or text."""

import io
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from pathlib import Path

import numpy as np

from graphter.clouds.contents import Contents
from graphter.clouds.formats.text import text_of
from graphter.clouds.geometry import MalformedError, check_claim

_HEADER, _RECORD = 84, 50  # bytes


def read(path: Path, with_fields: bool) -> Contents:
    from trimesh.exchange.stl import load_stl_ascii, load_stl_binary

    content = path.read_bytes()
    claimed = int.from_bytes(content[_HEADER - 4 : _HEADER], "little")
    has_zeros = b"\0" in content[:1024] and not content.startswith((BOM_UTF16_LE, BOM_UTF16_BE))
    if has_zeros or len(content) == _HEADER + _RECORD * claimed:  # a binary one too may start with "solid"
        count = _triangles_in(content, claimed)
        records = content[_HEADER : _HEADER + _RECORD * count]
        loaded = load_stl_binary(io.BytesIO(bytes(_HEADER - 4) + count.to_bytes(4, "little") + records))
    elif (text := text_of(path).lower()).rfind("endsolid") <= text.rfind("vertex"):
        raise MalformedError("it is truncated, or not an STL file: it does not end with endsolid")
    else:
        loaded = load_stl_ascii(io.StringIO(text))
    solids = loaded["geometry"].values() if "geometry" in loaded else [loaded]
    corners = np.concatenate([np.empty((0, 3)), *(solid["vertices"] for solid in solids)])
    return Contents(corners, {}, np.arange(len(corners)).reshape(-1, 3), np.arange(len(corners) // 3))


def _triangles_in(content: bytes, claimed: int) -> int:
    """Programs that write triangles as they come leave the header's count too low. Others add padding or a remark."""
    room = max(0, len(content) - _HEADER) // _RECORD
    check_claim(max(1, claimed), room, "triangles")
    rest = content[_HEADER + _RECORD * claimed :].rstrip(b"\0\x1a\r\n\t ")
    if room == claimed or (rest.isascii() and b"\0" not in rest):
        return claimed
    count = claimed + -(-len(rest) // _RECORD)
    if count > room:
        raise MalformedError(f"it has more than the {claimed:,} triangles that it claims, and is truncated in the last")
    check_claim(count, what="triangles")
    return count
