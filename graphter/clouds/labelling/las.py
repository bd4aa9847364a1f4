"""Labels in a LAS or LAZ file: in a field that it has, or else in an extra one."""

import io
from pathlib import Path

import numpy as np

from graphter.clouds.fields import PART
from graphter.clouds.labeller import Labeller


def labelled(path: Path, labeller: Labeller) -> bytes:
    import laspy

    scan, stream = laspy.read(path), io.BytesIO()
    parts, names = labeller(scan.xyz), list(scan.point_format.dimension_names)
    name = labeller.name_among(names)
    if name in names and parts.max() > scan.point_format.dimension_by_name(name).max:
        name = next(each for each in (PART, "part", "part_id") if each not in names)
    if name not in names:
        scan.add_extra_dim(laspy.ExtraBytesParams(name, np.int32))
    scan[name] = parts
    scan.write(stream, do_compress=path.suffix.lower() == ".laz")
    return stream.getvalue()
