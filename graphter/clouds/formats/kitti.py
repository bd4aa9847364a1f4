"""KITTI's .bin files: float32 x, y, z and reflectance. They have no header, so the values must show that layout."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from graphter.clouds.contents import Contents
from graphter.clouds.formats.scenes import buffers_in
from graphter.clouds.geometry import MalformedError, NoPointsError

_OTHER_WIDTHS = (3, 5, 6, 7)  # coordinates alone, nuScenes' five values, and colours or normals
_FARTHEST = 1e8


def read(path: Path, with_fields: bool) -> Contents:
    if path in buffers_in(path.parent):
        raise NoPointsError("it is the buffer of a glTF file. Give that file")
    values = np.fromfile(path, "<f4")
    if path.stat().st_size % 16 or not _is_four_wide(values.reshape(-1, 4)):
        raise MalformedError(
            "its layout is ambiguous: a .bin file must hold float32 x, y, z and reflectance, as KITTI's do, and these "
            "values may be something else. Save the points as NPY"
        )
    return Contents(values.reshape(-1, 4)[:, :3], {"intensity": values[3::4]})


def _is_four_wide(rows: NDArray[np.float32]) -> bool:
    """Tell whether the last column looks like reflectance, and could not be coordinates that are read out of step."""
    measured = rows[np.isfinite(rows).all(1)]
    sizes = np.abs(measured[:, :3])
    if not len(measured) or sizes.max() > _FARTHEST or ((sizes > 0) & (sizes < 1e-30)).any():
        return False
    others = [width for width in _OTHER_WIDTHS if rows.size % width == 0]
    # Out of step, every column is the same mixture of the real ones; with six values, every second column is.
    rivals = [1] if 6 in others else [0, 1, 2]
    is_positive = (measured >= 0) & (measured < 1 << 16)
    for fits in (is_positive & (measured <= 1), is_positive & (measured == measured.round()), is_positive):
        if fits[:, 3].all() and (not others or fits[:, rivals].mean(0).min() < 0.9):
            return not _alternates(measured[:, :3])
    return False


def _alternates(points: NDArray[np.float32]) -> bool:
    """Tell whether every second row is of another kind, as when a point has eight values."""
    even, odd = points[::2], points[1::2]
    if len(odd) < 8:
        return False
    spreads = np.sort([even.std(0), odd.std(0)], 0)
    return bool((np.abs(even.mean(0) - odd.mean(0)) > 2 * spreads[1]).any() or (spreads[1] > 5 * spreads[0]).all())
