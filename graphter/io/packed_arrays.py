"""An array as one text, for JSON: its .npy file in base64. Writing each number out takes longer than the network."""

import base64
import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphter.errors import InputError


def packed(array: NDArray[Any]) -> str:
    np.save(file := io.BytesIO(), array)
    return base64.b64encode(file.getbuffer()).decode()


def unpacked(text: str) -> NDArray[Any]:
    """Return the array that was packed. This never runs code."""
    try:
        return np.lib.format.read_array(io.BytesIO(base64.b64decode(text)), allow_pickle=False)
    except Exception as error:  # numpy's parser of headers raises many kinds
        raise InputError(f"A text must be an .npy file of numbers, in base64: {error}") from None
