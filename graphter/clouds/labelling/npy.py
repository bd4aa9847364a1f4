"""Labels in a NumPy file: as a further column or field, or as an array of their own."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphter.clouds.formats import npy
from graphter.clouds.geometry import is_channels_first
from graphter.clouds.labeller import Labeller, with_fields


def labelled(path: Path, labeller: Labeller) -> bytes:
    values, parts = np.load(path), labeller(npy.read(path, False).points)
    if values.dtype.names:
        return _saved(with_fields(values, {labeller.name_among(values.dtype.names): parts.reshape(values.shape)}))
    axis = -2 if is_channels_first(*values.shape[-2:]) else -1
    column = np.expand_dims(parts.astype(np.int16), axis)
    return _saved(np.concatenate([values, column[None] if values.ndim == 3 else column], axis))


def labels(path: Path, labeller: Labeller) -> bytes:
    return _saved(labeller(npy.read(path, False).points))


def _saved(values: NDArray[Any]) -> bytes:
    np.save(stream := io.BytesIO(), values)
    return stream.getvalue()
