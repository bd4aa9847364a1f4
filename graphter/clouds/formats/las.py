"""LAS files, and their compressed form LAZ."""

from pathlib import Path

import numpy as np

from graphter.clouds.contents import Contents
from graphter.clouds.geometry import check_claim

# Such a piece fits in a cache. Besides, a compressed file's size does not show whether its header's count is true.
_POINTS_AT_ONCE = 1 << 17


def read(path: Path, with_fields: bool) -> Contents:
    import laspy

    with laspy.open(path, read_evlrs=False) as reader:
        header = reader.header
        room = (path.stat().st_size - header.offset_to_point_data) // header.point_format.size
        check_claim(header.point_count, None if header.are_points_compressed else room)
        pieces, names = [np.empty((0, 3))], list(header.point_format.dimension_names)[3:] if with_fields else []
        fields: dict[str, list[np.ndarray]] = {name: [] for name in names}
        for piece in reader.chunk_iterator(_POINTS_AT_ONCE):
            pieces.append(np.column_stack([piece.x, piece.y, piece.z]))
            for name in names:
                fields[name].append(np.array(piece[name]))
    return Contents(np.concatenate(pieces), {name: np.concatenate(own) for name, own in fields.items() if own})
