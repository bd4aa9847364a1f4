"""NumPy's .npy files. Reading one never runs code."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphter.clouds.contents import Contents, table_contents
from graphter.clouds.geometry import MalformedError, axes_among, check_claim


def read(path: Path, with_fields: bool) -> Contents:
    with path.open("rb") as stream:
        values = mapped_array(stream)
    if values.dtype.names:
        axes, rows = axes_among(values.dtype.names), values.ravel()
        others = {name: rows[name] for name in values.dtype.names if name not in axes}
        return Contents(np.column_stack([rows[name] for name in axes]), others)
    if values.ndim == 3 and len(values) == 1:
        values = values[0]
    if values.ndim == 3:
        raise MalformedError(f"its shape is {values.shape}. Save one cloud (points, 3), or several in an .npz file")
    return table_contents(values)


def mapped_array(stream: Any) -> NDArray[Any]:
    """Map the array of an open .npy file, leaving it on the disk."""
    form = np.lib.format
    read_header = form.read_array_header_1_0 if form.read_magic(stream) == (1, 0) else form.read_array_header_2_0
    shape, by_column, dtype = read_header(stream)
    if dtype.hasobject:
        raise MalformedError("it holds Python objects, and loading those could run code. Save plain numbers or text")
    start, size = stream.tell(), int(np.prod(shape, dtype=object))
    room = (stream.seek(0, io.SEEK_END) - start) // max(1, dtype.itemsize)
    if size > room:
        check_claim(size, room, "values")
    if not size:
        return np.empty(shape, dtype)
    return np.asarray(np.memmap(stream, dtype, "r", start, shape, "F" if by_column else "C"))  # its rows come faster
