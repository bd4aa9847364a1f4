"""LAS files, and their compressed form LAZ."""

from pathlib import Path

import numpy as np

from graphter.clouds.geometry import Geometry, check_claim, cloud_of

_POINTS_AT_ONCE = 1 << 20  # a compressed file's size does not show whether its header's count is true


def read(path: Path) -> Geometry:
    import laspy

    with laspy.open(path, read_evlrs=False) as reader:
        header = reader.header
        room = (path.stat().st_size - header.offset_to_point_data) // header.point_format.size
        check_claim(header.point_count, None if header.are_points_compressed else room)
        pieces = [np.column_stack([piece.x, piece.y, piece.z]) for piece in reader.chunk_iterator(_POINTS_AT_ONCE)]
    return cloud_of(np.concatenate([np.empty((0, 3)), *pieces]))
