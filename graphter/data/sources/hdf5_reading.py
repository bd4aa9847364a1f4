"""Opening an HDF5 file and reading its arrays, for the standard sets and for prepared files."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from graphter.data.source import Indices
from graphter.errors import InputError


@contextmanager
def opened(path: Path) -> Iterator[h5py.File]:
    try:
        with h5py.File(path, "r", locking=False) as stored:  # locks fail on some shared file systems
            yield stored
    except OSError as error:
        raise InputError(f"{path} cannot be read as HDF5: {error}. Copy or download it again.") from None


def read_rows(array: h5py.Dataset, rows: Indices, points: int) -> NDArray[Any]:
    """Read the first `points` of each of the rising `rows`, in one piece if they lie close together."""
    if len(rows) and rows[-1] - rows[0] < 16 * len(rows):
        return array[rows[0] : rows[-1] + 1, :points][rows - rows[0]]
    return np.array([array[row, :points] for row in rows], array.dtype).reshape(len(rows), points, *array.shape[2:])


def is_whole(array: h5py.Dataset) -> bool:
    """Tell whether an array was really written. What was not would read as zeros, however much a header claims."""
    if array.chunks:
        return array.id.get_num_chunks() == math.prod(
            -(-size // step) for size, step in zip(array.shape, array.chunks, strict=True)
        )
    return array.is_virtual or array.id.get_storage_size() >= array.nbytes
